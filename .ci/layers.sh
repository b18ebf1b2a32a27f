#!/usr/bin/env bash
# usage: layers.sh OBJECT_DIRECTORY
# Run at the top of a built tree. Refuses an include that goes against the layering, files of a
# folder that include or call each other in a circle, and a core that names what components bring.
set -euo pipefail
objects=$1
export LC_ALL=C

# Each uses only those before it.
layers='base config loader wireup comm select memory transfer diagnosis exec api'

sources() {
    find "$@" -name '*.[ch]' | sort
}

# Prints "FILE LINE HEADER" for each include that names a file of this tree.
includes() {
    find . -name '*.[ch]' -not -path './build*' -printf '%P\n' | awk '
        function tidy(path) {
            while (sub(/\/\.\//, "/", path) || sub(/[^\/.][^\/]*\/\.\.\//, "", path)) continue
            return path
        }
        BEGIN { split("include/ framework/ components/ compat/ tools/ tests/", roots) }
        FILENAME == "-" { exists[$0]; next }
        /^[ \t]*#[ \t]*include[ \t]*["<]/ {
            split($0, words, /["<>]/)
            roots[0] = FILENAME
            sub(/[^\/]*$/, "", roots[0])
            for (i = /include[ \t]*</ ? 1 : 0; i in roots; i++)
                if ((header = tidy(roots[i] words[2])) in exists) { print FILENAME, FNR, header; break }
        }' - "${files[@]}"
}

against_the_layering() {
    awk -v order="$layers" '
        BEGIN { for (i = split(order, names); i; i--) level[names[i]] = i }
        {
            split($1, from, "/"); split($3, to, "/")
            if (to[1] == "include") next
            if (from[1] == "include") rule = "a public header includes only public headers"
            else if (from[1] == "components") {
                if (to[1] == "components" && (to[2] == from[2] || to[2] == "common" ||
                                              (from[2] == "net_ibcast" && to[2] == "net_ib"))) next
                rule = "a component includes only public headers, its own folder and common/"
            } else if (to[1] != "framework") rule = "the framework includes nothing outside it but public headers"
            else if (!(from[2] in level && to[2] in level)) rule = "give the new folder its place in .ci/layers.sh"
            else if (level[to[2]] <= level[from[2]]) next
            else rule = from[2] "/ may use only the folders before it in: " order
            print $1 ":" $2 ": includes " $3 "; " rule
        }'
}

# Prints "USER DEFINER SYMBOL" for the built files of one folder.
calls_within() {
    local source
    for source in $(sources "$1"); do
        # A vendor's folder is a component of its own, which plugs its table into the shared layer.
        [[ ${source%/*} == "$1" || ! -e ${source%/*}/component.mk ]] || continue
        [[ $source != *.c || ! -e $objects/${source%.c}.o ]] || echo "$objects/${source%.c}.o"
    done | xargs -r nm -A -P -g | awk -v skip=${#objects} '
        { file = substr($1, skip + 2); sub(/o:$/, "c", file) }
        $3 ~ /^[Uw]$/ { used[file " " $2]; next }
        { definer[$2] = file }
        END { for (use in used) { split(use, part); if (part[2] in definer) print part[1], definer[part[2]], part[2] } }'
}

# usage: circles VERB   Reads "FROM TO WHAT", and prints each edge from whose end its start is reached.
circles() {
    sort -u | awk -v verb="$1" '
        { from[NR] = $1; to[NR] = $2; what[NR] = $3; reaches[$1, $2]; files[$1] }
        END {
            for (via in files) for (a in files) if ((a, via) in reaches)
                for (b in files) if ((via, b) in reaches) reaches[a, b]
            for (i = 1; i <= NR; i++) if ((to[i], from[i]) in reaches)
                print from[i] ": " verb " " (what[i] ? what[i] " of " : "") to[i] " in a circle; move what both need to a file below them"
        }'
}

# Prints "KIND NAME" for each component's name and alias, and "algorithm NAME" for each row of a coll's table.
names_of_components() {
    find components -name component.c -exec awk -F'"' '
        FNR == 1 { kind = "" }
        /struct weft_component weft_component_/ { kind = $0; sub(/.*weft_component_/, "", kind); sub(/_.*/, "", kind) }
        /_COMPONENT\("/ { print "accel", $2 }
        kind && /^ *\.(name|alias) = "/ { print kind, $2 }
        FILENAME ~ /\/(dda|coll_[a-z]*)\// && /^ *(\{ WEFT_|\[[A-Z_]*\] = )/ && $2 ~ /^[a-z_]+$/ { print "algorithm", $2 }' {} +
}

# "host" and "topo" are also the core's own words. nccl_conf.c reads NCCL's files, and so has NCCL's.
names_in_the_core() {
    local patterns
    patterns=$(names_of_components | awk '
        BEGIN { print "gfx[0-9]|\\bsm_?[0-9]|\"sm_\"" }
        $2 != "host" && $2 != "topo" { print "\"" $2 "[\"/]" }
        $1 != "algorithm" { print "\\b" $1 "_" $2 "\\b|\"[^\"]*\\b" $1 "\\." $2 "\\b" }')
    grep -rnoE --exclude=nccl_conf.c -e "$patterns" framework |
        sed 's/$/ names a component, an algorithm or a GPU architecture; let the component say it/' || true
}

violations() {
    local folder
    includes | against_the_layering
    names_in_the_core
    includes | awk '$1 ~ /\.h$/ { print $1, $3 }' | circles includes
    for folder in framework/*/ components/*/; do
        calls_within "${folder%/}" | circles uses
    done
}

if [ ! -d "$objects/framework" ]; then
    echo "layers.sh: $objects has no objects of the framework; run make first" >&2
    exit 2
fi
mapfile -t files < <(sources include framework components)
violations | awk '{ print } END { exit NR > 0 }' >&2
