#!/bin/sh
# usage: check.sh DIRECTORY
# Reads the machine code of every kernel image in a build's gpu directory. It prints a line for each
# fault, and then how many images it has read.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
cd "$1"
images=0

for image in *.gfx*; do
    [ -f "$image" ] || continue
    compiler=$(awk -v name="GPU_COMPILE_${image##*.}" '$1 == name { print $3 }' compilers.mk)
    [ -n "$compiler" ] || continue # left over from another compiler
    llvm=$(dirname "$("$compiler" -print-prog-name=llvm-objdump)")/llvm
    { "$llvm-readelf" --file-header --notes "$image" && "$llvm-objdump" -d "$image"; } |
        awk -v image="$image" -f "$here/amd.awk"
    images=$((images + 1))
done
for image in *.sm_*[0-9]; do
    [ -f "$image" ] || continue
    awk -v image="$image" -f "$here/ptx.awk" "$image"
    images=$((images + 1))
done
echo "$images images"
