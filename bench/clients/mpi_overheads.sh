#!/usr/bin/env bash
# usage: mpi_overheads.sh WEFT MPI-OVERHEADS RANKS [ROUNDS]
# Runs mpi_overheads.c without and with Weft, in turn, and compares each row's best round.
set -euo pipefail
weft=$1 program=$2 ranks=$3 rounds=${4:-5}
# With osc pt2pt, each update needs the window's owner to poll. Open MPI 5 lacks it.
osc=^ucx
[[ $(ompi_info --mca osc "$osc") != *"osc: pt2pt"* ]] || osc=pt2pt
job=(mpirun --allow-run-as-root -n "$ranks" --bind-to core --mca btl "self,vader" --mca oob_tcp_if_include lo
    --mca osc "$osc" "$program")

for ((round = 0; round < rounds; round++)); do
    "${job[@]}" | sed 's/^/stock /'
    WEFT_SOCKET_IFNAME=lo "$weft" run --mpi -- "${job[@]}" | sed 's/^/weft /'
done | awk '
    !($2 in seen) { rows[seen[$2] = ++count] = $2 }
    !best[$1, $2] || $3 < best[$1, $2] { best[$1, $2] = $3 }
    END {
        printf "%-26s%12s%12s%8s\n", "", "weft us", "stock us", "ratio"
        for (i = 1; i <= count; i++)
            printf "%-26s%12.2f%12.2f%8.2f\n", rows[i], best["weft", rows[i]], best["stock", rows[i]],
                best["stock", rows[i]] / best["weft", rows[i]]
    }'
