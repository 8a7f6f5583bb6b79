#!/bin/busybox sh
# The first stage: puts a tmpfs over the shared tree, so that the guest can write anywhere and keeps nothing.
set -e
/bin/busybox --install -s /bin
for module in /modules/*; do insmod "$module"; done

share=trans=virtio,version=9p2000.L,msize=512000
mkdir -p /lower /scratch /root
mount -t 9p -o "$share,ro,cache=loose" root /lower
mount -t tmpfs scratch /scratch
mkdir /scratch/upper /scratch/work
mount -t overlay -o lowerdir=/lower,upperdir=/scratch/upper,workdir=/scratch/work overlay /root

mkdir -p /root/opt/patchbay /root/var/log/lab
mount -t 9p -o "$share,ro,cache=loose" app /root/opt/patchbay
mount -t 9p -o "$share" logs /root/var/log/lab
cp -r /lab /root/
exec switch_root /root /bin/bash /lab/init.sh
