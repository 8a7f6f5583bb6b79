#!/bin/bash
# PID 1 of a worker, in its own network, mount, PID, IPC and UTS namespaces.
# Usage: worker-init.sh ROOT LOGS. ROOT/lab holds the lists `cgroups` and `shared`.
set -eu
[ $$ = 1 ] || exit 1
root=$1 logs=$2

# A cgroup namespace is rooted where its maker stands.
if [ $# = 2 ]; then
  while read -r cgroup; do echo 0 >"$cgroup/cgroup.procs"; done <"$root/lab/cgroups"
  exec unshare --cgroup bash "$0" "$root" "$logs" joined
fi

mount_devices() {
  mount -t tmpfs -o mode=755 tmpfs dev
  mkdir dev/{pts,shm,net}
  cp -a /dev/{null,zero,full,random,urandom,tty} dev/
  mknod -m 666 dev/net/tun c 10 200
  mknod -m 644 dev/kmsg c 1 11
  mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
  mount -t tmpfs tmpfs dev/shm
  ln -s pts/ptmx /proc/self/fd dev/
  ln -s fd/0 dev/stdin
  ln -s fd/1 dev/stdout
  ln -s fd/2 dev/stderr
}

mount_cgroup_v1() {
  mount -t tmpfs tmpfs sys/fs/cgroup
  while IFS=: read -r _ controllers _; do
    local name=${controllers#name=}
    [ -n "$name" ] && [ -d "/sys/fs/cgroup/$name" ] || continue
    [ "$name" = "$controllers" ] || controllers=none,$controllers
    mkdir "sys/fs/cgroup/$name"
    mount -t cgroup -o "$controllers" cgroup "sys/fs/cgroup/$name"
    [[ $name != *,* ]] || for alias in ${name//,/ }; do ln -s "$name" "sys/fs/cgroup/$alias"; done
  done </proc/self/cgroup
}

# Only a cgroup without processes can pass its controllers down.
mount_cgroup_v2() {
  mount -t cgroup2 cgroup2 sys/fs/cgroup
  mkdir sys/fs/cgroup/init
  echo 0 >sys/fs/cgroup/init/cgroup.procs
  for controller in $(<sys/fs/cgroup/cgroup.controllers); do
    echo "+$controller" >sys/fs/cgroup/cgroup.subtree_control
  done
}

# The kubelet sets these, and they belong to the whole machine: it is shown private files instead.
mask_sysctls() {
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    local key=${setting%=*}
    [ -e "proc/sys/$key" ] || continue
    echo "${setting#*=}" >"run/sysctl/${key##*/}"
    mount --bind "run/sysctl/${key##*/}" "proc/sys/$key"
  done
}

mount --bind "$root" "$root"
cd "$root"
while read -r folder; do
  mkdir -p ".$folder"
  mount --bind -o ro "$folder" ".$folder"
done <lab/shared
mount --bind "$logs" var/log
mount -t tmpfs -o mode=755 tmpfs run
mkdir run/{netns,sysctl,lock}
mount -t proc proc proc
mount -t sysfs sysfs sys
mount_devices
if [ -e /sys/fs/cgroup/cgroup.controllers ]; then mount_cgroup_v2; else mount_cgroup_v1; fi
mask_sysctls
echo "${root##*/}" >proc/sys/kernel/hostname
echo 1 >proc/sys/net/ipv4/ip_forward

mkdir -p old
pivot_root . old
cd /
umount --lazy /old
mount --make-rshared /
export PATH=/lab/bin:$PATH

# Like a service manager, starts a program again when it ends.
supervise() {
  while :; do
    "$@" >>"/var/log/$1.log" 2>&1 || sleep 0.2
  done &
}

supervise containerd --config /etc/containerd/config.toml
# Started before the API server and the images are there, the kubelet would back off for seconds.
until [ -e /lab/join ] && [ -S /run/containerd/containerd.sock ]; do sleep 0.05; done
supervise kubelet --config /etc/kubernetes/kubelet.json --kubeconfig /etc/kubernetes/kubelet.kubeconfig \
  --node-ip "$(</lab/address)"
supervise kube-proxy --config /etc/kubernetes/kube-proxy.json
wait
