# shellcheck shell=bash
# What the runs on other platforms share. Each sets `platform` first.
set -euo pipefail
export WEFT_SOCKET_IFNAME=lo MAKEFLAGS=''
: "${platform:?}"
mkdir -p "$1/$platform"
build=$(realpath "$1/$platform")

skip() {
    echo "skip $platform: $1"
    exit 0
}

# usage: build_for_platform MAKE_ARGUMENT...
# The native build has tested the optimizer and the GPU kernels, which would take most of the time.
build_for_platform() {
    make --no-print-directory -k -s -j"$(nproc)" BUILD="$build" CFLAGS=-O0 GPU_CC=none MPICC=false \
        "$@" all "$build/tests/weft-tests" >/dev/null
}

# usage: run_main_job COMMAND...
run_main_job() {
    local net collective
    for net in shm tcp; do
        for collective in all_to_all all_reduce; do
            WEFT_NET=$net WEFT_COLL=$([[ $net == tcp ]] && echo plan) \
                "$@" perf $collective -n 3 -b 64 -e 1M -f 128 -d half >"$build/log" 2>&1 ||
                { cat "$build/log" && return 1; }
            grep -q 'values : 0 OK' "$build/log"
            echo "ok   $platform.${collective}_over_$net"
        done
    done
}
