#!/usr/bin/env bash
# usage: run.sh BUILD NCCL_LIBRARY
# Times dispatch and combine across pretended hosts of 8 ranks in all. When decoding, it also gives
# the sum of NCCL's best times for an all-gather and a reduce-scatter of the same tokens.
# LAYOUTS picks some.
set -euo pipefail
build=$1 nccl=$2
decoding=(1 16 128) prefill=4096 bytes_of_token=$((8 * 7168 * 2))
sizes=$(for tokens in "${decoding[@]}"; do echo $((tokens * bytes_of_token / 1024))K; done | paste -sd,)

for layout in ${LAYOUTS:-8x1 4x2 2x4}; do
    LAYOUTS=$layout CONTENDERS=${CONTENDERS:-nccl nccl_ll128 nccl_simple} \
        "$(dirname "$0")/../../cluster/run.sh" "$build" "$nccl" -t 3 -c 12 \
        -p all_gather,reduce_scatter_bf16 -s "$sizes"
    NCCL_MAX_CTAS=12 timeout 120 "$build/bin/moe-cluster-bench" "$layout" "${decoding[@]}" $prefill
done | awk -v bytes_of_token=$bytes_of_token '
    BEGIN { print "layout tokens        us   NCCL us  NIC rate crossings" }
    $NF != "right" { print "wrong result:", $0; failed = 1 }
    $2 ~ /^[a-z]/ {
        cell = $1 " " $3 / bytes_of_token " " $2
        if (!(cell in best) || $5 < best[cell])
            best[cell] = $5
        next
    }
    {
        peer = best[$1 " " $2 " all_gather"] + best[$1 " " $2 " reduce_scatter_bf16"]
        printf "%-6s %6d %9.1f %9s %9.2f %9.3f\n", $1, $2, $3, peer ? peer : "", $4, $5
    }
    END { exit failed }'
