#!/bin/sh
# usage: depends.sh TREE   prints the Debian packages, with versions, that the tree's files need
# Open MPI's component is left out, since only Open MPI loads it.
set -eu
tree=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir debian
: >debian/control # dpkg-shlibdeps runs only in a source package

# A library that came from elsewhere, such as a site's own hwloc, has no package to name.
find "$tree/usr/bin" "$tree/usr/lib" -type f \( -name weft -o -name '*.so*' \) ! -path '*/weft-ompi/*' \
    -exec dpkg-shlibdeps -O --warnings=0 --ignore-missing-info -l"$tree/usr/lib" {} + >found
sed -n 's/^shlibs:Depends=//p' found
