#!/usr/bin/env bash
# usage: unshare --net over_tcp.sh [NAME=VALUE...] COMMAND...
# Runs a rank in each of two network namespaces, which WIRES veth pairs join. Each has half the cores.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
unshare --net sleep 3600 &
hosts=($$ $!)
trap 'kill "${hosts[1]}"' EXIT
while [[ $(readlink "/proc/${hosts[1]}/ns/net") == "$(readlink /proc/self/ns/net)" ]]; do sleep 0.01; done
for ((wire = 0; wire < ${WIRES:-1}; wire++)); do
    ip link add "wire$wire" type veth peer name "wire$wire" netns "${hosts[1]}"
    for host in 0 1; do
        nsenter -t "${hosts[host]}" -n sh -ec "ip link set lo up; ip link set wire$wire up
            ip address add 10.77.$wire.$((host + 1))/24 dev wire$wire"
    done
done

half=$(($(nproc) / 2))
started=()
for rank in 0 1; do
    RANK=$rank MASTER_ADDR=10.77.0.1 MASTER_PORT=7000 NCCL_HOSTID=host$rank WEFT_SOCKET_IFNAME=wire \
        nsenter -t "${hosts[rank]}" -n taskset -c "$((rank * half))-$((rank * half + half - 1))" env "$@" &
    started+=($!)
done
for rank in "${started[@]}"; do wait "$rank"; done
