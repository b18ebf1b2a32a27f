#!/usr/bin/env bash
# usage: run.sh MOE_BENCH NCCL_LIBRARY [with_ep]
# Prints each contender's best time in each cell. RANKS picks some counts of ranks, and SHAPE has more
# options for MOE_BENCH.
set -euo pipefail
bench=$1 nccl=$2 with_ep=${3:-}
read -ra shape <<<"${SHAPE:-}"

run() {
    timeout 600 "$bench" -n "$ranks" "${shape[@]}" -l "$nccl" cuda "$@"
}

for ranks in ${RANKS:-8 4}; do
    cells=(weft_in_place:{1,16,128,4096} weft_{by_rank,by_expert}:{1,16,128} {nccl,nccl_window}:{1,16,128,4096})
    [[ ! $with_ep ]] || cells+=(ep_{by_rank,by_expert}:{1,16,128} ep_throughput:4096)
    run "${cells[@]}"
    # These help NCCL in some cells, and hurt it in others.
    NCCL_SYM_CTAS=16 NCCL_MIN_CTAS=16 run {nccl,nccl_window}:{1,16,128,4096}
done | awk '
    $5 == "wrong" { print "wrong result:", $0; failed = 1 }
    $5 == "right" {
        cell = sprintf("%d ranks %5d tokens  %-15s", $2, $3, $1 == "nccl_window" ? "nccl" : $1)
        if (!(cell in best) || $4 < best[cell])
            best[cell] = $4
    }
    END {
        for (cell in best)
            printf "%s %8.1f us\n", cell, best[cell] | "sort"
        exit failed
    }'
