#!/busybox sh
# A guest's first process. It makes the network and enters the host's files.
# shellcheck shell=dash disable=SC2154 # the kernel's command line sets $guest
set -e
/busybox mkdir -p /bin /host
/busybox --install -s /bin
while read -r module; do insmod "/modules/$module"; done </modules/order

mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,cache=loose,ro host /host
mount -t proc proc /host/proc
mount -t sysfs sys /host/sys
mount -t devtmpfs dev /host/dev
mkdir /host/dev/shm /host/dev/lab /host/dev/pts
ln -s /proc/self/fd /host/dev/fd
mount -t devpts pts /host/dev/pts
mount -t tmpfs shm /host/dev/shm
mount -t 9p -o trans=virtio,version=9p2000.L run /host/dev/lab

export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/dev/shm TMPDIR=/dev/shm
hostname "guest$guest"
ulimit -l unlimited
ulimit -n 4096

# rxe0 and rxe1 are the two rails. fab0 to fab2 share the third wire, as ports of one switch would.
chroot /host sh -e <<END
echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore
echo 2 >/proc/sys/net/ipv4/conf/all/arp_announce
echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6
ip link set lo up
for wire in 0 1 2; do
    ip link set eth\$wire mtu 4200 up
    ip address add 10.0.\$wire.$guest/24 dev eth\$wire
    ip link add link eth2 name port\$wire type macvlan mode bridge
done
for rail in 0 1; do
    rdma link add rxe\$rail type rxe netdev eth\$rail
done
for port in 0 1 2; do
    ip link set port\$port mtu 4200 up
    ip address add 10.1.0.$guest\$port/24 dev port\$port
    rdma link add fab\$port type rxe netdev port\$port
done
END

if [ "$guest" = 2 ]; then
    touch /host/dev/lab/ready
    exec nc -ll -p 7000 -e chroot /host bash
fi
while [ ! -e /host/dev/lab/ready ]; do sleep 0.2; done
set +e
chroot /host bash /dev/lab/job >>/host/dev/lab/output 2>&1
echo $? >/host/dev/lab/status
reboot -f
