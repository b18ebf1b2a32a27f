#!/usr/bin/env bash
# usage: run.sh BUILD [host | crowded | tcp | shaped | links | costs | model | figures]...
# JSON goes to BUILD/bench. MPI_HOMES lists more installs, of Open MPI 5 with UCC or of MPICH.
set -euo pipefail
bench=$(dirname "$(realpath "$0")")
build=$(realpath "$1")
shift
out=$build/bench
mkdir -p "$out"
read -ra flags <<<"${BENCH_FLAGS:---factor 4}"
export WEFT_SOCKET_IFNAME=lo
open_mpi=(--allow-run-as-root --mca oob_tcp_if_include lo)

host() {
    local ranks home name
    for ranks in $(printf '%s\n' 2 "${RANKS:-2}" | sort -nu); do
        rm -f "$out/host-$ranks"-*.json
        mpirun "${open_mpi[@]}" -n "$ranks" --bind-to core --mca btl self,vader \
            "$build/bin/versus-mpi" "${flags[@]}" --json "$out/host-$ranks-system.json" >/dev/null
        for home in ${MPI_HOMES:-}; do
            name=$(basename "$home")
            cc -O3 -D_GNU_SOURCE -I"$bench/../include" -I"$home/include" "$bench"/*.c -o "$out/$name" \
                -L"$home/lib" -L"$build/lib" -Wl,-rpath,"$home/lib:$build/lib" -lmpi -lweft -lm
            local launch=("$home/bin/mpiexec" -bind-to core -iface lo)
            # Open MPI 5 will not start on loopback alone; on one host its launcher has no peer.
            [ ! -e "$home/bin/ompi_info" ] || launch=("$home/bin/mpirun" --allow-run-as-root --bind-to core
                --mca btl 'self,sm' --mca osc sm --mca coll_ucc_enable 1 --mca coll_ucc_priority 100)
            UCX_TLS=sm,self "${launch[@]}" -n "$ranks" "$out/$name" "${flags[@]}" \
                --json "$out/host-$ranks-$name.json" >/dev/null
        done
        awk -f "$bench/report.awk" -v svg="$out/host-$ranks.svg" \
            -v title="$ranks ranks on as many cores, against the fastest MPI" "$out/host-$ranks"-*.json
    done
}

crowded() {
    taskset -c 0,1 mpirun "${open_mpi[@]}" -n 8 --oversubscribe --bind-to none --mca btl self,vader \
        --mca mpi_yield_when_idle 1 "$build/bin/versus-mpi" --yield --factor 16 --max 4194304 \
        --json "$out/crowded.json" >/dev/null
    awk -f "$bench/report.awk" -v title="8 ranks on 2 cores, against Open MPI" "$out/crowded.json"
}

tcp() {
    # shellcheck disable=SC2016 # each rank's shell expands it
    mpirun "${open_mpi[@]}" -n 2 --bind-to core --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo \
        sh -c 'NCCL_HOSTID=$OMPI_COMM_WORLD_RANK exec "$@"' - "$build/bin/versus-mpi" "${flags[@]}" \
        --json "$out/tcp.json" >/dev/null
    awk -f "$bench/report.awk" -v title="2 ranks over TCP, against Open MPI" "$out/tcp.json"
}

shaped() {
    unshare --map-root-user --net "$bench/shaped.sh" "$build/bin/weft"
}

links() {
    unshare --map-root-user --net "$bench/links.sh" "$build/bin/weft"
}

# The median of 15 runs of `weft perf ARGUMENTS` under each of two values of a variable, in turn.
compare() {
    local variable=$1 value
    shift
    for _ in $(seq 15); do
        for value in false true; do
            env "$variable=$value" "$build/bin/weft" perf all_reduce "$@" | awk -v value=$value '!/^#/ && NF { print value, $6 }'
        done
    done | sort -k1,1 -k2g | awk -v what="$variable, $*" 'NR == 8 { off = $2 } NR == 23 {
        printf "%s: %.2f us off, %.2f us on, %+.1f%%\n", what, off, $2, 100 * ($2 / off - 1) }'
}

costs() {
    compare WEFT_DIAGNOSE -n "${RANKS:-2}" -b 64 -e 64 --iters 50000 -w 2000
    export WEFT_COLL=plan WEFT_COLL_PLAN_DIRECT_MAX_RANKS=0
    compare WEFT_DETERMINISTIC -n "${RANKS:-2}" -b 64 -e 64 --iters 2000
    compare WEFT_DETERMINISTIC -n "${RANKS:-2}" -b 4M -e 4M --iters 10
    unset WEFT_COLL WEFT_COLL_PLAN_DIRECT_MAX_RANKS
}

model() {
    local hosts
    for hosts in $(printf '%s\n' 1 2 "${RANKS:-2}" | sort -nu); do
        "$bench/model.sh" "$build/bin/weft" "${RANKS:-2}" "$hosts" | tee "$out/model-$hosts.txt" | tail -n 1
    done
}

figures() {
    "$build/tests/weft-tests" figures.
}

(($#)) || set -- host crowded tcp shaped links costs model figures
for part in "$@"; do
    case $part in
    host | crowded | tcp | shaped | links | costs | model | figures) "$part" ;;
    *) echo "bench: there is no part \"$part\"; see the head of $0" >&2 && exit 2 ;;
    esac
done
