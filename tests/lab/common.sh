# shellcheck shell=bash
# For scripts that run in the first guest.

# shellcheck disable=SC2034
weft=$BUILD/bin/weft
export WEFT_SOCKET_IFNAME=eth2 WEFT_ACCEL=host

on_second() {
    tests/lab/remote.sh 10.0.2.2 "$@"
}

# usage: across RANKS [NAME=VALUE...] COMMAND...   Ranks alternate between the guests.
across() {
    local ranks=$1
    shift
    mpirun --allow-run-as-root --oversubscribe --bind-to none --map-by node -n "$ranks" \
        --host 10.0.2.1,10.0.2.2 --mca plm_rsh_agent "$PWD/tests/lab/remote.sh" \
        --mca oob_tcp_if_include eth2 --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include eth2 \
        --mca mpi_yield_when_idle 1 -x WEFT_SOCKET_IFNAME -x WEFT_ACCEL env "$@" </dev/null
}

# usage: pair [NAME=VALUE...] COMMAND...   Two ranks, started as torchrun would, which is quicker.
pair() {
    local launch=(env WORLD_SIZE=2 MASTER_ADDR=10.0.2.1 "MASTER_PORT=$((20000 + RANDOM % 10000))"
        WEFT_SOCKET_IFNAME=eth2 WEFT_ACCEL=host) status=0
    on_second "$(printf '%q ' "${launch[@]}" RANK=1 "$@")" &
    "${launch[@]}" RANK=0 "$@" || status=$?
    wait $!
    return $status
}
