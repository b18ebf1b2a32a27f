#!/usr/bin/env bash
# usage: suite.sh [--all | WORD]
# The tests on real verbs: a short selection, all of them, or those whose name holds the word.
set -uo pipefail
# shellcheck source=tests/lab/common.sh
. tests/lab/common.sh

only=${1:-}
short='^(ibcast\.(all_reduce|f5_a_rail|plugin_for_rccl_v11)|ib\.(all_to_all|plugin_for_nccl_v12|sample))'
passed=0 failed=0
log=$TMPDIR/log
fused='"topo": {"fuse": ["rxe0+rxe1"]}'

is_wanted() {
    case $only in
    '') [[ $1 =~ $short ]] ;;
    --all) [[ $1 != *.sample ]] ;;
    *) [[ $1 == *$only* ]] ;;
    esac
}

check() {
    local name=$1 start=$SECONDS
    shift
    is_wanted "$name" || return 0
    if "$@" >"$log" 2>&1; then
        echo "ok   lab.$name ($((SECONDS - start)) s)"
        passed=$((passed + 1))
    else
        echo "FAIL lab.$name"
        tail -n 30 "$log" | sed 's/^/     /'
        failed=$((failed + 1))
    fi
}

# Each case of `weft verify` counts as a test.
conform() {
    local name=$1 start=$SECONDS status=0
    shift
    is_wanted "$name" || return 0
    "$@" 2>&1 | tee "$log" | sed -un "s/^\(ok  \|FAIL\|skip\) /\1 lab.$name./p; /^     /p" || status=$?
    echo "     $name took $((SECONDS - start)) s"
    passed=$((passed + $(grep -c '^ok ' "$log")))
    failed=$((failed + $(grep -c '^FAIL\|^skip' "$log")))
    if ((status)) && ! grep -q '^FAIL' "$log"; then
        check "$name" sh -c "cat >&2; false" <<<"$(cat "$log")"
    fi
}

settings() {
    echo "{$1}" >/dev/lab/settings.json
    echo WEFT_CONFIG=/dev/lab/settings.json
}

# shellcheck disable=SC2317 # these are called through check
{
    collective_by_json() {
        local net=$1 collective=$2 output
        output=$(pair "$(settings "\"net\": {\"select\": [\"$net\"], \"$net\": {\"hca\": [\"rxe\"]}}, $3")" \
            "$weft" perf "$collective" -b 4 -e 4M -f 16 --iters 1 -w 0 --counters) || return
        echo "$output"
        [[ $output == *"nets: $net "* && $output == *"values : 0 OK"* &&
            $output == *rxe0:1/sent_pkts* && $output == *rxe1:1/sent_pkts* ]]
    }

    # With two ranks on each guest, tokens are forwarded by relays.
    dispatches_and_combines() {
        local options
        for options in '--routing skewed --format to_fp8' '--routing ragged --layout by_rank'; do
            # shellcheck disable=SC2086 # they are several words
            across 4 WEFT_NET=ib NCCL_IB_HCA=rxe "$weft" perf moe --hidden 1000 --experts 10 --top_k 3 \
                -e 64 -f 8 --iters 2 $options || return
        done
    }

    # No switch joins the lab's two rails, and each of a guest's two ranks has its own.
    on_separate_rails() {
        across 4 WEFT_NET=ib,shm NCCL_IB_HCA=rxe NCCL_NETDEVS_POLICY=MAX:1 NCCL_ALGO=alltoall:pairwise \
            NCCL_IB_TIMEOUT=18 NCCL_IB_RETRY_CNT=1 "$@" 2>&1
    }

    # usage: runs_on_separate_rails SETTING
    runs_on_separate_rails() {
        local collective output
        for collective in all_to_all send_recv; do
            output=$(on_separate_rails "WEFT_SEPARATE_RAILS=$1" "$weft" perf $collective -b 1K -e 1M -f 32 --iters 1 -w 0 --counters)
            echo "$output"
            [[ $output == *"values : 0 OK"* && $output == *rxe0:1/sent_pkts* && $output == *rxe1:1/sent_pkts* ]] || return
            (($1 == 0)) || [[ $output != *'has failed'* ]] || return
        done
    }

    asks_for_separate_rails() {
        local output status=0
        output=$(on_separate_rails WEFT_TOPO_STANDBY_NICS=0 "$weft" perf all_to_all -b 1K -e 1K --iters 1 -w 0) || status=$?
        echo "$output"
        ((status)) && [[ $output == *WEFT_SEPARATE_RAILS=1* ]]
    }

    packets_on_rail() {
        cat "/sys/class/infiniband/rxe$1/ports/1/hw_counters/sent_pkts"
    }

    # Rows of results are the measure of progress, since an emulator's speed is unknown.
    await_rows() {
        local wanted=$(($(grep -c float "$TMPDIR/rows") + $1)) until=$((SECONDS + 60))
        until (($(grep -c float "$TMPDIR/rows") >= wanted)); do
            kill -0 "$job" && ((SECONDS < until)) || return
            sleep 0.2
        done
    }

    # usage: start_all_reduces [NAME=VALUE...]
    start_all_reduces() {
        : >"$TMPDIR/rows"
        pair NCCL_IB_HCA=rxe NCCL_IB_TIMEOUT=18 NCCL_IB_RETRY_CNT=1 "$@" \
            "$weft" perf all_reduce -b 1M -e 1M --iters 1 -w 0 -N 0 >"$TMPDIR/rows" 2>&1 &
        job=$!
        await_rows 2
    }

    within_a_minute() {
        local until=$((SECONDS + 60))
        until "$@"; do
            ((SECONDS < until)) || return
            sleep 0.5
        done
    }

    rail_has_sent_over() {
        (($(packets_on_rail "$1") > $2))
    }

    # usage: finish_all_reduces RAIL RESULT   The rail is in use again, and no result was wrong.
    finish_all_reduces() {
        local rows result=$2
        await_rows 2 || result=1
        within_a_minute rail_has_sent_over "$1" $(($(packets_on_rail "$1") + 500)) || result=1
        await_rows 2 || result=1
        rows=$(cat "$TMPDIR/rows")
        pkill -P "$job" -x weft
        wait "$job"
        echo "$rows"
        ((result == 0)) && [[ $rows == *'has failed, '* && $rows != *'weft error'* ]] &&
            awk '/float/ && ($9 || $13) { exit 1 }' <<<"$rows"
    }

    # usage: survives_a_rail_flap RAIL [NAME=VALUE...]
    survives_a_rail_flap() {
        local result=0
        start_all_reduces "${@:2}" || result=1
        ip link set "eth$1" down
        await_rows 4 || result=1
        ip link set "eth$1" up
        finish_all_reduces "$1" $result
    }

    # usage: survives_a_new_address [NAME=VALUE...]   A RoCE port's GID is its interface's address.
    survives_a_new_address() {
        local result=0
        start_all_reduces "$@" || result=1
        ip address delete 10.0.1.1/24 dev eth1
        ip address add 10.0.1.11/24 dev eth1
        finish_all_reduces 1 $result || result=1
        ip address delete 10.0.1.11/24 dev eth1
        ip address add 10.0.1.1/24 dev eth1
        return $result
    }

    both_report_an_error() {
        (($(grep -c 'weft error' "$TMPDIR/rows") >= 2))
    }

    # Soft-RoCE frees no queue pair while a dead wire holds its packets, so the exit may come later.
    fails_with_no_rail_left() {
        local result=0
        start_all_reduces WEFT_NET=ibcast WEFT_WAIT_HOST_TIMEOUT=10 || return
        ip link set eth0 down
        ip link set eth1 down
        within_a_minute both_report_an_error || result=1
        ip link set eth0 up
        ip link set eth1 up
        cat "$TMPDIR/rows"
        ((result == 0)) && ! wait "$job" && grep -q 'no rail is left.*rxe.:1' "$TMPDIR/rows"
    }

    # A wrong MAC address loses all that this guest sends on the second rail, with no port event.
    counts_retransmits() {
        local output status=0
        ip neighbour replace 10.0.1.2 lladdr 52:54:00:00:09:09 dev eth1
        output=$(pair NCCL_IB_HCA=rxe NCCL_IB_TIMEOUT=18 NCCL_IB_RETRY_CNT=1 "$weft" perf net --net ib \
            --device rxe0+rxe1 -b 64K -e 64K --ms 4000 --counters 2>&1) || status=1
        ip neighbour delete 10.0.1.2 dev eth1
        echo "$output"
        ((status == 0)) && [[ $output == *'from rxe1:1 '*'has failed, so the others'* ]] &&
            grep -q 'rxe1:1/completer_retry_err .*<- retransmits' <<<"$output"
    }

    maps_the_rails() {
        local output status=0
        ip neighbour replace 10.0.1.2 lladdr 52:54:00:00:09:09 dev eth1
        output=$(pair NCCL_IB_HCA=rxe "$weft" perf links --net ib -b 16K --slow 0 2>&1) || status=$?
        ip neighbour delete 10.0.1.2 dev eth1
        echo "$output"
        ((status == 1)) && grep -q '^rxe0  *2  *0  *0 ' <<<"$output" && grep -q '^dead .* rxe1 -> ' <<<"$output"
    }

    # usage: plugin_passes_the_suite NET HOST VERSION
    plugin_passes_the_suite() {
        conform "$1.suite_through_$2_v$3" pair NCCL_IB_HCA=fab "NCCL_NET_PLUGIN=$BUILD/lib/lib$2-net-weft-$1.so" \
            "WEFT_NET_NCCL_MAX_VERSION=$3" "$weft" verify net/nccl
    }

    plugin_table_carries_a_job() {
        local output
        output=$(pair "NCCL_NET_PLUGIN=$BUILD/lib/$1" "WEFT_NET_NCCL_MAX_VERSION=$2" WEFT_NET=nccl \
            NCCL_IB_HCA=rxe NCCL_NET_MERGE_LEVEL=SYS NCCL_DEBUG=INFO \
            "$weft" perf all_to_all -b 8 -e 512K -f 256 --iters 1 -w 0 2>&1) || return
        echo "$output"
        [[ $output == *"through ABI v$2"* && $output == *"over nccl, device rxe"* && $output == *"values : 0 OK"* ]]
    }
}

conform ib.sample pair NCCL_IB_HCA=fab "$weft" verify net/ib --only _receive
conform ib across 2 NCCL_IB_HCA=fab "$weft" verify net/ib
conform ibcast across 2 NCCL_IB_HCA=fab "$weft" verify "$BUILD/tests/fixtures/faults/net_ibcast.so"
for net in ib ibcast; do
    conform "${net}_on_4" across 4 NCCL_IB_HCA=fab "$weft" verify "net/$net" --only four_ranks
    topology=$([[ $net == ib ]] && echo '"topo": {"netdevs_policy": "ALL"}' || echo "$fused")
    for collective in all_reduce all_to_all; do
        check "$net.$collective.is_right" collective_by_json "$net" "$collective" "$topology"
    done
    for version in 8 9 10 11 12; do
        host=$( ((version % 2)) && echo rccl || echo nccl)
        check "$net.plugin_for_${host}_v$version" plugin_table_carries_a_job "lib$host-net-weft-$net.so" "$version"
    done
    check "$net.f5_a_rail_that_flaps_costs_no_byte_and_no_error" survives_a_rail_flap 1 \
        "WEFT_NET=$net" NCCL_NET_FORCE_MERGE=rxe0,rxe1
    for policy in ALL MAX:1; do
        check "$net.a_rail_flaps_under_policy_$policy" survives_a_rail_flap 0 "WEFT_NET=$net" "NCCL_NETDEVS_POLICY=$policy"
    done
done
for profile in config/profiles/*.json; do
    if grep -q '"select": .*"ib' "$profile"; then
        check "a_rail_flaps_under_profile_$(basename "$profile" .json)" survives_a_rail_flap 0 "WEFT_CONFIG=$PWD/$profile"
    fi
done
check ib.the_only_rail_gets_a_new_address survives_a_new_address WEFT_NET=ib NCCL_IB_HCA=rxe1
check ibcast.one_of_two_rails_gets_a_new_address survives_a_new_address WEFT_NET=ibcast NCCL_NET_FORCE_MERGE=rxe0,rxe1
check ib.lost_packets_show_in_the_retransmit_counters counts_retransmits
plugin_passes_the_suite ib nccl 12
plugin_passes_the_suite ibcast rccl 11
plugin_passes_the_suite ib rccl 12
plugin_passes_the_suite ibcast nccl 10
check ib.perf_links_names_the_dead_rail maps_the_rails
check ib.dispatch_and_combine_are_right dispatches_and_combines
check plans_across_hosts env TEST_VERBS=fab0 "$BUILD/tests/weft-tests" on_soft_roce
check separate_rails.calls_are_right_by_default runs_on_separate_rails 0
check separate_rails.with_the_setting_no_rail_fails runs_on_separate_rails 1
check separate_rails.a_job_without_standbys_is_told_of_the_setting asks_for_separate_rails
check one_sided env TEST_VERBS=rxe "$BUILD/tests/weft-tests" on_real_verbs
check ibcast.f5_with_no_rail_left_the_job_fails_and_says_so fails_with_no_rail_left

echo "$passed passed, $failed failed, 0 skipped"
((passed && !failed))
