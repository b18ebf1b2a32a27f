#!/usr/bin/env bash
# usage: all.sh BUILD
# Runs the tests that need no GPU and are not long, and ends with one count.
set -uo pipefail
export TEST_JOBS=${TEST_JOBS:-2}
log=$1/tests/all.log

part() {
    "$@" || echo "FAIL $* ended with status $?"
}

{
    part "$1/tests/weft-tests"
    part tests/lab/boot.sh "$1" tests/lab/suite.sh
    part tests/compat/pytorch.sh "$1"
} 2>&1 | tee "$log"
awk '/^[0-9]+ passed, / { passed += $1; failed += $3; skipped += $5 } /^FAIL .* with status/ { broken++ }
    END { failed = failed ? failed : broken
          printf "\n%d passed, %d failed, %d skipped\n", passed, failed, skipped; exit failed > 0 }' "$log"
