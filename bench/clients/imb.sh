#!/usr/bin/env bash
# usage: imb.sh WEFT IMB-MPI1 RANKS [ROUNDS [BENCHMARK...]]
# Runs the Intel MPI Benchmarks without and with Weft, in turn, and compares each size's best round.
# IMB_OPTIONS and MPIRUN_OPTIONS are passed on.
set -euo pipefail
weft=$1 imb=$2 ranks=$3 rounds=${4:-3}
shift $(($# < 4 ? $# : 4))
(($#)) || set -- Allreduce Allgather Reduce_scatter Alltoall Bcast
read -ra imb_options <<<"${IMB_OPTIONS:--msglog 2:22 -iter 1000,16}"
read -ra mpirun_options <<<"${MPIRUN_OPTIONS:-}"
job=(mpirun --allow-run-as-root -n "$ranks" --bind-to core --mca btl "self,vader" --mca oob_tcp_if_include lo
    "${mpirun_options[@]}" "$imb" -npmin "$ranks" "${imb_options[@]}" "$@")

for ((round = 0; round < rounds; round++)); do
    "${job[@]}" | sed 's/^/stock /'
    WEFT_SOCKET_IFNAME=lo "$weft" run --mpi -- "${job[@]}" | sed 's/^/weft /'
done | awk '
    $3 == "Benchmarking" { name = $4 }
    $2 ~ /^[0-9]+$/ && $2 && NF >= 6 {
        row = name " " $2
        if (!(row in seen)) rows[seen[row] = ++count] = row
        if (!best[$1, row] || $5 < best[$1, row]) best[$1, row] = $5 # the slowest rank
    }
    END {
        printf "%-22s%10s%12s%12s%8s\n", "benchmark", "bytes", "weft us", "stock us", "ratio"
        for (i = 1; i <= count; i++) {
            split(rows[i], this); split(rows[i + 1], following)
            ratio = best["stock", rows[i]] / best["weft", rows[i]]
            printf "%-22s%10d%12.2f%12.2f%8.2f\n", this[1], this[2], best["weft", rows[i]], best["stock", rows[i]], ratio
            logs += log(ratio); sizes++
            if (sizes == 1 || ratio < worst) worst = ratio
            if (this[1] == following[1]) continue
            printf "# %s: geometric mean %.2f, worst %.2f\n", this[1], exp(logs / sizes), worst
            logs = sizes = 0
        }
    }'
