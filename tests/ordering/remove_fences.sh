#!/usr/bin/env bash
# usage: remove_fences.sh BUILD [WORD...]
# Takes each fence, poll and acquire out of the kernels in turn, and requires that a test then fails
# on the double that checks ordering. The words pick sites, which are named FILE:LINE.
set -euo pipefail
cd "$(dirname "$0")/../.."
tests=$1/tests/weft-tests
shift
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export TEST_ORDERING=1

mapfile -t sites < <(
    grep -nE 'weft_(fence_[a-z_]+|acquire_polled|poll|poll_line)\(' include/weft/device/*.h \
        components/*/kernels/*.[ch] examples/*/kernel.c |
        grep -vE '^include/weft/device/platform.h|^[^ ]+ +(/\*|\*) ' | cut -d: -f1,2 |
        grep -F "$(printf '%s\n' "${@:-:}")"
)
mapfile -t workloads < <(grep -v '^#' tests/ordering/workloads)

# Runs a workload as it is, once, and says whether it comes to the site.
reaches() {
    local reached=$work/$1
    if [[ ! -e $reached ]]; then
        : >"$reached"
        GPU_DOUBLE_SITES=$reached "$tests" "$1" >"$work/log" ||
            { cat "$work/log" && echo "$1 fails with every fence in place" && exit 1; }
    fi
    grep -qxF "$2" "$reached"
}

missed=0
for site in "${sites[@]}"; do
    verdict="MISSED $site: no workload comes to it"
    for workload in "${workloads[@]}"; do
        reaches "$workload" "$site" || continue
        verdict="MISSED $site: all pass without it"
        if ! GPU_DOUBLE_OMITS=$site "$tests" "$workload" >"$work/log"; then
            verdict="caught $site by $workload"
            break
        fi
    done
    echo "$verdict"
    [[ $verdict == caught* ]] || missed=$((missed + 1))
done
echo "$((${#sites[@]} - missed)) caught, $missed missed"
[[ $missed == 0 && ${#sites[@]} != 0 ]]
