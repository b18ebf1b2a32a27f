#!/usr/bin/env bash
# Runs in the lab, from `make bench-rdma`: net_ib against ib_write_bw, and net_ibcast on unequal rails.
set -euo pipefail
# shellcheck source=tests/lab/common.sh
. tests/lab/common.sh

if ! command -v ib_write_bw >/dev/null; then
    echo "rails.sh: ib_write_bw is not installed; it is in the package perftest" >&2
    exit 1
fi

# The rails' sum in Mbit/s. A slow machine's emulator cannot fill 100.
sum=${1:-100}
fast=$((sum * 4 / 5)) slow=$((sum / 5))

# tc stays running in both guests: on a busy emulator it takes seconds to start, which would blur a swap.
exec {here}> >(tc -batch -) {there}> >({ echo 'exec tc -batch -' && cat; } | busybox nc 10.0.2.2 7000)

# usage: shape MBITS MBITS   The rates of the two rails, in both directions.
shape() {
    local guest
    for guest in "$here" "$there"; do
        printf 'qdisc replace dev eth%d root tbf rate %dmbit burst 32k limit 8m\n' 0 "$1" 1 "$2" >&"$guest"
    done
}

stream() {
    pair NCCL_IB_HCA=rxe "$weft" perf net "$@"
}

# The mean of the reports from the second given on. The last, which has the drain, is left out.
mean_after() {
    awk -v from="$1" '$2 == "at" { if (start >= from) { bits += rate * span; time += span }
        start = now; span = $3 - now; now = $3; rate = $5 } END { printf "%.1f", bits / time }'
}

weft_rate() {
    stream --ms 6000 --interval_ms 400 "$@" | mean_after 1.5
}

perftest_rate() {
    local flags="-d rxe0 -x $gid -s $1 -D 5 -f 1 -t 32 --report_gbits -F"
    # shellcheck disable=SC2086
    {
        ib_write_bw $flags >/dev/null 2>&1 &
        sleep 1
        on_second ib_write_bw $flags 10.0.2.1 | awk -v size="$1" '$1 == size { printf "%.1f", $2 * size * 8e-6 / 3 }'
        wait $!
    }
}

against_perftest() {
    local size theirs ours
    for size in 65536 1048576; do
        theirs=$(perftest_rate $size)
        ours=$(weft_rate --net ib --device rxe0 -b $size -e $size)
        awk "BEGIN { printf \"%-28s %8d %10.1f %10.1f %7.0f%%\n\", \"$1\", $size, $theirs, $ours, 100 * $ours / $theirs }"
    done
}

# Swaps the rates after the sixth report, and takes the reports that start 2 s later.
after_a_swap() {
    local line reports=0 swapped
    shape $fast $slow
    stream --ms 11000 --interval_ms 400 --net ibcast --device rxe0+rxe1 -b "$1" -e "$1" | while read -r line; do
        echo "$line"
        if [[ $line == '# at'* ]] && ((++reports == 6)); then
            cut -d' ' -f3 <<<"$line" >"$TMPDIR/swapped"
            shape $slow $fast
        fi
    done >"$TMPDIR/reports"
    swapped=$(cat "$TMPDIR/swapped")
    mean_after "$(awk "BEGIN { print $swapped + 2 }")" <"$TMPDIR/reports"
}

gid=$(grep -l ffff /sys/class/infiniband/rxe0/ports/1/gids/[0-3] | head -n 1)
gid=${gid##*/}
printf '%-28s %8s %10s %10s\n' 'Mbit/s on one rail' bytes ib_write_bw net_ib
against_perftest unshaped
shape $fast $slow
against_perftest "shaped to $fast"

printf '\n%-28s %8s %10s %10s\n' 'Mbit/s on two rails' bytes even net_ibcast
for rates in "$fast $slow" "$((sum / 2)) $((sum / 2))"; do
    # shellcheck disable=SC2086
    shape $rates
    for size in 32768 1048576; do
        printf '%-28s %8d %10s %10s\n' "shaped to ${rates/ / and }" $size \
            "$(weft_rate --net ib --device rxe0+rxe1 -b $size -e $size --depth 8)" \
            "$(weft_rate --net ibcast --device rxe0+rxe1 -b $size -e $size)"
    done
done
for size in 32768 1048576; do
    printf '%-28s %8d %10s %10s\n' 'from 2 s after a swap' $size - "$(after_a_swap $size)"
done
