#!/usr/bin/env bash
# Refuses a test or benchmark target that would not work on a fresh tree: one whose commands, or the
# scripts that they start, use a file of the build that the target does not make. Nothing is built.
set -euo pipefail
build=$(mktemp -d)
trap 'rm -rf "$build"' EXIT
export MAKEFLAGS=''

# Prints the programs and libraries of the build that its input names.
files_in() {
    sed -E "s#\\\$(BUILD|build|1)\"?/#$build/#g" |
        grep -oE "$build/(bin|lib|tests)/[-A-Za-z0-9_./\$]*" | grep -v '/$\|\$\|\.log$' || true
}

check() {
    local commands scripts file
    commands=$(make -n --trace BUILD="$build" "$1")
    mapfile -t scripts < <(grep -oE '(tests|bench)/[a-z_/]+\.sh' <<<"$commands" | grep -v /platforms/) # those build for themselves
    {
        sed -n "/ target '$1' /,\$p" <<<"$commands" | cat - "${scripts[@]}" | files_in
        # The test program finds its components through this link.
        [[ $commands != *"$build/tests/weft-tests"* ]] || echo "$build/tests/weft"
    } | sort -u | while read -r file; do
        [[ $commands == *"target '$file"[/\']* ]] || echo "make $1 uses ${file#"$build"/}, and does not make it"
    done
}

export -f check files_in
export build
make -n BUILD="$build" clean >/dev/null # finds the compilers once
git grep -ohE '^((test|bench)[a-z-]* ?)+:' -- '*.mk' | tr -s ' :' '\n' | sort -u |
    xargs -P "$(nproc)" -n 1 bash -c 'check "$@"' - | awk '{ print } END { exit NR > 0 }' >&2
