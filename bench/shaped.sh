#!/usr/bin/env bash
# Two hosts on a link of 1 Gbit/s each way. Run it in a new network namespace, which is the first.
set -euo pipefail
weft=$1
PATH=$PATH:/usr/sbin:/sbin
unshare --net sleep 600 &
second=$!
trap 'kill $second' EXIT
while [ "$(readlink /proc/$second/ns/net)" = "$(readlink /proc/self/ns/net)" ]; do sleep 0.01; done
hosts=($$ "$second")
ip link add wire type veth peer name wire netns "$second"
for host in 0 1; do
    nsenter -t "${hosts[host]}" -n sh -ec "ip link set lo up; ip address add 10.77.0.$((host + 1))/24 dev wire
        ip link set wire up; tc qdisc add dev wire root tbf rate 1gbit burst 128kb latency 20ms"
done

# Prints bytes, microseconds and Mbit/s of an all-reduce on $1 ranks, with the algorithm $2.
measure() {
    local rank started=()
    for ((rank = 0; rank < $1; rank++)); do
        RANK=$rank WORLD_SIZE=$1 WEFT_SOCKET_IFNAME=wire WEFT_CONFIG=$config nsenter -t "${hosts[2 * rank / $1]}" -n \
            "$weft" perf all_reduce --rendezvous 10.77.0.1:7000 -b 1M -e 16M -f 4 --iters 5 &
        started+=($!)
    done
    for rank in "${started[@]}"; do wait "$rank"; done
}

config=$(mktemp)
trap 'kill $second; rm -f "$config"' EXIT
for row in 2: 4: 4:plan/ring; do
    use=${row#*:}
    echo "{${use:+\"tuning\": {\"flat\": {\"use\": \"$use\"\}\}}}" >"$config"
    measure "${row%:*}" | awk -v ranks="${row%:*}" '/^# plan\// { used = $2 } !/^#/ && NF {
        printf "shaped, %d ranks, %-14s %9d B %10.0f us %6.0f Mbit/s\n", ranks, used, $1, $6, 8 * $1 / $6 }'
done
