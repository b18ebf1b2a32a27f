#!/bin/sh
# usage: facts.sh INCLUDE_DIRECTORY
# Prints what built programs and components depend on, a line each: members by position, values of
# constants, and prototypes. A later release may add lines, but must keep them all.
set -eu
export LC_ALL=C
parse() {
    find "$1/weft" -name '*.h' ! -name mpi.h | sort | sed 's/.*/#include "&"/' | clang -I"$1" -x c "$2" "$3" "$4" -
}

{
    parse "$1" -fsyntax-only -Xclang -ast-dump | awk -F "'" '
        function name(    words, count) { count = split($1, words, " "); return words[count] }
        function settle() { if (constant ~ /^WEFT_/ && constant != "WEFT_NUM_COLLECTIVES") print constant, value; constant = "" }
        /^.-/ { settle(); value = -1 }
        /-RecordDecl .* definition/ { count = split($0, words, " "); record = words[count - 1] ~ /^weft_/ ? words[count - 1] : ""; members = ""; position = 0 }
        /-FieldDecl / { member = position++ " " name() " " $2; if (record) print record, member; else members = members member "\n" }
        /-TypedefDecl / && name() ~ /^weft_/ { gsub(/\n/, "\n" name() " ", members); print name(), $2 "\n" name(), members; members = "" }
        /-EnumConstantDecl / { settle(); constant = name(); value++ }
        /-value: Int / && constant { count = split($0, words, " "); value = words[count] }
        /^.-FunctionDecl / && name() ~ /^weft_/ { print name(), $2 }
        END { settle() }'
    parse "$1" -E -dM -w | grep '^#define WEFT_' | grep -v 'WEFT_\(MAJOR\|MINOR\|PATCH\|CONFIG_INITIALIZER\) '
} | sed 's/\b_Bool\b/bool/g' | sort -u # clang spells it by whichever header came first
