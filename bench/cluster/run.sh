#!/usr/bin/env bash
# Times Weft and NCCL across pretended hosts on one GPU, and prints cluster-bench's rows.
# usage: bench/cluster/run.sh BUILD NCCL_LIBRARY [OPTION OF cluster-bench...]
# LAYOUTS and CONTENDERS pick some. A run that fails or outlasts LIMIT seconds costs only its own rows.
set -euo pipefail

build=$1 nccl=$2
shift 2
layouts=${LAYOUTS:-8x1 4x2 2x4 3+3+2}
contenders=${CONTENDERS:-weft nccl nccl_ll128 nccl_simple}
copies=$(mktemp -d)
trap 'rm -rf "$copies"' EXIT
status=0

# run CONTENDER LAYOUT OPTION...
run() {
    local contender=$1 layout=$2 hosts ranks host blocks nic_blocks libraries=() settings=()
    shift 2
    ranks=$((${layout/x/*}))
    hosts=${layout%x*}
    [[ $layout == *x* ]] || hosts=$(wc -w <<<"${layout//+/ }")
    # All ranks' and NICs' blocks must fit on the 132 units of an H100 at once.
    blocks=$((ranks <= 8 ? 12 : ranks <= 12 ? 8 : 6))
    nic_blocks=$((ranks <= 8 ? 3 : 2))

    if [[ $contender == weft ]]; then
        libraries=("$build/lib/weft-compat/libnccl.so.2")
    else
        # NCCL keeps its host's name in a static.
        for ((host = 0; host < hosts; host++)); do
            libraries+=("$copies/$host.so")
            [[ -e $copies/$host.so ]] || cp -L "$nccl" "$copies/$host.so"
        done
        set -- -g "$blocks" "$@"
        settings=(NCCL_MULTI_RANK_GPU_ENABLE=1 NCCL_NVLS_ENABLE=0 NCCL_CGA_CLUSTER_SIZE=0
            NCCL_MIN_CTAS="$blocks" NCCL_NCHANNELS_PER_NET_PEER=4 NCCL_PXN_DISABLE=1
            NCCL_RAS_ENABLE=0 NCCL_IB_DISABLE=1)
    fi
    # NCCL's own choice is not its best in every cell, and its sends want longer messages here.
    case $contender in
    nccl_ll128)
        settings+=(NCCL_PROTO=LL128 NCCL_MAX_P2P_NCHANNELS=8 NCCL_P2P_NET_CHUNKSIZE=524288)
        ;;
    nccl_simple)
        settings+=(NCCL_PROTO=Simple NCCL_ALGO=Ring NCCL_BUFFSIZE=16777216 NCCL_MAX_P2P_NCHANNELS=8
            NCCL_P2P_NET_CHUNKSIZE=2097152)
        ;;
    esac
    env NCCL_MAX_CTAS="$blocks" NCCL_GRAPH_MIXING_SUPPORT=0 "${settings[@]}" timeout -k 5 "${LIMIT:-120}" \
        "$build/bin/cluster-bench" -b "$nic_blocks" "$@" "$contender" "$layout" "${libraries[@]}"
}

echo "layout  pattern                  bytes library             us calls   rate  KiB/msg busiest" >&2
for layout in $layouts; do
    for contender in $contenders; do
        run "$contender" "$layout" "$@" || {
            echo "$contender has failed on $layout" >&2
            status=1
        }
    done
done
exit $status
