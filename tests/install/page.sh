#!/usr/bin/env bash
# usage: page.sh PAGE [ATTRIBUTE]
# Types the commands of a page's `console` blocks into one shell, in the working directory, and holds their output
# to what the page shows: numbers and spacing may differ, and "..." stands for any lines, or the rest of one.
# A block that has an attribute, such as needs=gpu, runs only if that is given. One with file=NAME is written there.
# At the end, the shell's variables go to $PAGE_EXPORTS if that is set.
output=$(mktemp)
trap 'rm -f "$output"; jobs -p | xargs -r kill' EXIT
commands=0 command='' shown='' block=''

plain() {
    sed -E 's/[0-9]+(\.[0-9]+)?/0/g; s/[[:space:]]+/ /g; s/^ //; s/ $//'
}

fail() {
    printf 'FAIL docs.%s\n     $ %s\n     %s\n' "${page##*/}" "$command" "$1"
    tail -n 30 "$output"
    exit 1
}

run_command() {
    local wanted
    [[ -n $command ]] || return 0
    eval "$command" >"$output" 2>&1 </dev/null 3<&- || fail "it ended with status $?"
    while IFS= read -r wanted; do
        plain <"$output" | wanted=$wanted awk 'BEGIN { wanted = ENVIRON["wanted"]; is_start = sub(/ ?\.\.\.$/, "", wanted) }
            wanted == "" || (is_start ? index($0, wanted) == 1 : $0 == wanted) { found = 1 }
            END { exit !found && wanted != "" }' || fail "the page shows \"$wanted\", which it does not print"
    done <<<"$(plain <<<"$shown")"
    commands=$((commands + 1)) command='' shown=''
}

page=$1
while IFS= read -r line <&3; do
    if [[ $line == '```'* ]]; then
        run_command
        block=${line#'```'}
        [[ $block != *file=* ]] || : >"${block#*file=}"
    elif [[ $block == *file=* ]]; then
        printf '%s\n' "$line" >>"${block#*file=}"
    elif [[ $block == "console${2:+ $2}" && $line == '$ '* ]]; then
        run_command
        command=${line#'$ '}
    elif [[ -n $command ]]; then
        shown+=$line$'\n'
    fi
done 3<"$page"
((commands)) || fail "the page has no command to run"
[[ -z ${PAGE_EXPORTS:-} ]] || export -p >"$PAGE_EXPORTS"
echo "ok   docs.${page##*/} ($commands commands${2:+, $2})"
