#!/usr/bin/env bash
# usage: unshare --net two_hosts.sh RANKS [ARGUMENT...]
# Runs versus_gloo.py with half the ranks in each of two network namespaces, joined by a veth pair.
set -euo pipefail
ranks=$1
shift
PATH=$PATH:/usr/sbin:/sbin
scratch=$(mktemp -d)
unshare --net sleep 3600 &
hosts=($$ $!)
trap 'kill "${hosts[1]}"; rm -r "$scratch"' EXIT
while [[ $(readlink "/proc/${hosts[1]}/ns/net") == "$(readlink /proc/self/ns/net)" ]]; do sleep 0.01; done
ip link add wire type veth peer name wire netns "${hosts[1]}"
for host in 0 1; do
    nsenter -t "${hosts[host]}" -n sh -ec "ip link set lo up; ip address add 10.77.0.$((host + 1))/24 dev wire; ip link set wire up"
done

started=()
for ((rank = 0; rank < ranks; rank++)); do
    host=$((2 * rank / ranks))
    RANK=$rank WORLD_SIZE=$ranks NCCL_HOSTID=host$host WEFT_SOCKET_IFNAME=wire GLOO_SOCKET_IFNAME=wire \
        nsenter -t "${hosts[host]}" -n "${PYTHON:-python3}" "$(dirname "$0")/versus_gloo.py" --store "$scratch/store" "$@" &
    started+=($!)
done
for rank in "${started[@]}"; do wait "$rank"; done
