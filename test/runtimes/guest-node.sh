#!/bin/bash
# Runs in the guest, and starts containerd and a kubelet there. What they need is in the folder beside this file.
set -eu
cd "${0%/*}"
export PATH=/usr/local/bin:/usr/sbin:/usr/bin

modprobe -a bridge veth macvlan nft_chain_nat nft_nat
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mkdir -p /dev/pts /dev/shm /var/lib/containerd /var/lib/kubelet
mount -t devpts devpts /dev/pts
# The root is an overlay, which can neither hold containerd's overlays nor tell the kubelet its size.
for folder in /dev/shm /var/lib/containerd /var/lib/kubelet; do mount -t tmpfs tmpfs "$folder"; done
mount --make-rshared /
rm -r /var/run
ln -s ../run /var/run
cp -r etc /
cp bin/* /usr/local/bin/
cp -a store/. /var/lib/containerd/

# In place of kube-proxy: the agent needs only the API server's Service.
nft -f service.nft

setsid containerd --config /etc/containerd/config.toml >/var/log/lab/containerd.log 2>&1 &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.5; done
ctr -n k8s.io images import --snapshotter "$1" patchbay.tar

mkdir -p /var/log/pods /var/log/lab/pods
mount --bind /var/log/lab/pods /var/log/pods
setsid kubelet --config /etc/kubernetes/kubelet.json --kubeconfig /etc/kubernetes/kubelet.kubeconfig \
  >/var/log/lab/kubelet.log 2>&1 &
