#!/bin/sh
# usage: calls.sh header|table HEADER...
# Writes the C that binding.h describes, for the calls that the public headers declare.
set -eu
kind=$1
shift

calls() {
    sed -n 's/^WEFT_EXPORT \(.*[ *]\)\(weft_[a-z0-9_]*\)(.*/\2 \1/p' "$@"
}

printf '#include <%s>\n' "$@" | sed 's|<include/|<|'
if [ "$kind" = header ]; then
    calls "$@" | awk '{
        print "extern __attribute__((visibility(\"hidden\"))) __typeof__(" $1 ") *bound_" $1 ";"
        print "#define " $1 " (*bound_" $1 ")" }'
else
    echo '#include "binding/binding.h"'
    calls "$@" | awk '
        { print "__typeof__(" $1 ") *bound_" $1 ";"
          rows = rows "    { \"" $1 "\", &bound_" $1 ", " (/char/ ? "true" : "false") " },\n" }
        END { print "const struct bound_call bound_calls[] = {\n" rows "    { 0 }\n};" }'
fi
