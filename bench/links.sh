#!/usr/bin/env bash
# usage: unshare --map-root-user --net links.sh WEFT
# TCP between two hosts with two shaped links: balance, a swap of rates, and outages.
set -euo pipefail
weft=$1
PATH=$PATH:/usr/sbin:/sbin
rows=$(mktemp)
hosts=()
trap 'kill "${hosts[@]}"; rm -f "$rows"' EXIT

on() {
    nsenter -t "${hosts[$1]}" -n "${@:2}"
}

# This namespace holds a switch for each rail.
for rail in 0 1; do
    ip link add "rail$rail" up type bridge
done
for host in 0 1; do
    unshare --net sleep 600 &
    hosts+=($!)
    while [ "$(readlink "/proc/$!/ns/net")" = "$(readlink /proc/self/ns/net)" ]; do sleep 0.01; done
    on $host ip link set lo up
    for rail in 0 1; do
        ip link add "port$host$rail" up master "rail$rail" type veth peer name "eth$rail" netns $!
        on $host sh -ec "ip address add 10.77.$rail.$((host + 1))/24 dev eth$rail; ip link set eth$rail up"
    done
done
until [ "$(bridge link | grep -c forwarding)" = 4 ]; do sleep 0.05; done

# usage: shape MBIT MBIT
shape() {
    local host rail rates=("$@")
    for host in 0 1; do
        for rail in 0 1; do
            on $host tc qdisc replace dev "eth$rail" root tbf rate "${rates[rail]}mbit" burst 128kb latency 50ms
        done
    done
}

# usage: all_reduces CYCLES [NAME=VALUE...]
# Writes the time of day and the microseconds of each 4 MiB all-reduce, which moves 4 MiB each way.
all_reduces() {
    local rank
    for rank in 1 0; do
        on $rank env RANK=$rank WORLD_SIZE=2 "${@:2}" "$weft" perf all_reduce \
            --rendezvous 10.77.0.1:7000 -b 4M -e 4M --iters 1 -w 0 -c 0 -N "$1" &
    done | while read -r size _ _ _ _ first _ _ _ second _; do
        [ "$size" != 4194304 ] || printf '%s %s\n' "$EPOCHREALTIME" "$first" "$EPOCHREALTIME" "$second"
    done >"$rows"
}

# The mean rate of the calls that ended between two times of day.
mbit() {
    awk -v from="${1:-0}" -v to="${2:-1e30}" 'NR > 4 && $1 > from && $1 <= to { calls++; us += $2 }
        END { printf "%.0f", 8 * 4194304 * calls / us }' "$rows"
}

later() {
    awk -v time="$1" -v more="$2" 'BEGIN { printf "%.3f", time + more }'
}

unset WEFT_SOCKET_IFNAME
shape 400 100
all_reduces 12 WEFT_SOCKET_IFNAME=eth0
echo "400 Mbit/s alone:                 $(mbit) Mbit/s"
all_reduces 8 WEFT_NET_TCP_BALANCE=false
echo "400 and 100, split evenly:        $(mbit) Mbit/s"
all_reduces 20
echo "400 and 100:                      $(mbit) Mbit/s"

all_reduces 50 &
sleep 2
shape 100 400
swapped=$EPOCHREALTIME
wait $!
echo "from 1 to 2 s after a swap:       $(mbit "$(later "$swapped" 1)" "$(later "$swapped" 2)") Mbit/s"
echo "from 2 s on:                      $(mbit "$(later "$swapped" 2)") Mbit/s"

shape 250 250
all_reduces 20 WEFT_NET_TCP_BALANCE=false
echo "250 and 250, split evenly:        $(mbit) Mbit/s"
all_reduces 20
echo "250 and 250:                      $(mbit) Mbit/s"

for fault in down nomaster; do
    all_reduces 35 &
    sleep 1
    ip link set port11 $fault
    sleep 2.5
    ip link set port11 up master rail1
    restored=$EPOCHREALTIME
    wait $!
    awk -v what="$([ $fault = down ] && echo cut || echo black hole)" -v after="$(mbit "$(later "$restored" 2)")" \
        'NR > 4 && $1 - last > longest { longest = $1 - last } { last = $1 } END {
        printf "%-33s longest two calls %.2f s; %d Mbit/s from 2 s after its end\n", what ":", longest, after }' "$rows"
done
