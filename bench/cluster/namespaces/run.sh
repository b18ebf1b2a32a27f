#!/usr/bin/env bash
# usage: unshare --map-root-user --net run.sh BUILD [MICROSECONDS...]
# Times an all-reduce of 1 MiB on CPUs beside Open MPI over TCP. Each rank has a network namespace,
# and each packet the one-way delay. HOSTS (16) is their number, and TUNINGS picks some of Open MPI's.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
build=$(realpath "$1")
shift
(($#)) || set -- 100 1000 5000
count=${HOSTS:-16}

started=()
trap 'kill "${started[@]}" 2>/dev/null' EXIT
hosts=($$)
ip link set lo up
for ((host = 1; host < count; host++)); do
    unshare --net sleep 3600 &
    hosts+=($!) started+=($!)
    while [[ $(readlink "/proc/$!/ns/net") == "$(readlink /proc/self/ns/net)" ]]; do sleep 0.01; done
done

wire_up() {
    local host
    "$build/bin/delay-switch" "$count" "$1" &
    switch=$! started+=($!)
    until ip link show "wire$((count - 1))" &>/dev/null; do
        kill -0 "$switch"
        sleep 0.01
    done
    for ((host = 0; host < count; host++)); do
        ip link set "wire$host" netns "${hosts[host]}"
        nsenter -t "${hosts[host]}" -n sh -ec "ip link set lo up; ip link set wire$host name wire mtu 9000
            ip address add 10.78.0.$((host + 1))/24 dev wire; ip link set wire up
            echo 0 >/proc/sys/net/ipv4/tcp_slow_start_after_idle"
    done
}

# usage: measure DELAY TUNING
measure() {
    local options=(--mca btl_tcp_eager_limit 1100000 --mca btl_tcp_max_send_size 1100000
        --mca coll_tuned_use_dynamic_rules 1 --mca coll_tuned_allreduce_algorithm "$2")
    [[ $2 != default ]] || options=()
    # shellcheck disable=SC2016 # each rank's shell expands it
    WEFT_SOCKET_IFNAME=wire WEFT_ACCEL=host PMIX_MCA_ptl_tcp_remote_connections=1 PMIX_MCA_ptl_tcp_if_include=wire \
        timeout "${LIMIT:-200}" mpirun --allow-run-as-root --oversubscribe --bind-to none -n "$count" \
        --mca oob_tcp_if_include wire --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include wire \
        --mca osc sm --mca mpi_yield_when_idle 1 "${options[@]}" \
        bash -c 'hosts=($0); exec nsenter -t "${hosts[OMPI_COMM_WORLD_RANK]}" -n "$@"' "${hosts[*]}" \
        "$build/bin/versus-mpi" --yield --only all_reduce --min 1048576 --max 1048576 --calls 4 </dev/null |
        awk -v delay="$1" -v tuning="$2" '$1 == 1048576 { print "| " delay " | " tuning " | " $2 " | " $3 " | " $4 " |" }'
}

echo "| Delay, us | Open MPI's algorithm | Open MPI, us | Weft, us | Speed-up |"
echo "|---|---|---|---|---|"
for delay in "$@"; do
    wire_up "$delay"
    # All but the default also send without a rendezvous, which would cost each message a round trip.
    for tuning in ${TUNINGS:-default rabenseifner recursive_doubling ring}; do
        measure "$delay" "$tuning"
    done
    kill "$switch"
    wait "$switch" || true
    unset 'started[-1]'
done
