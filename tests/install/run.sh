#!/usr/bin/env bash
# Installs the last commit from a git URL and from its package, and uses both as a vendor would,
# with every checkout out of reach.
set -euo pipefail
export WEFT_SOCKET_IFNAME=lo

if [ $# = 0 ]; then
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    git clone -q "file://$PWD" "$work/clone"
    make -s -C "$work/clone" -j"$(nproc)" CFLAGS=-O0 GPU_CC=none install deb PREFIX="$work/from-git" >/dev/null
    mkdir -p "$work/from-package/var/lib/dpkg"
    PATH=$PATH:/usr/sbin:/sbin dpkg --root="$work/from-package" --log=/dev/null --force-not-root,depends \
        -i "$work"/clone/build/weft_*.deb >/dev/null 2>&1
    cp -r examples "$0" "$work"
    rm -rf "$work/clone"
    unshare --map-root-user --mount "$work/run.sh" "$PWD" "$work"
    exit
fi

mount -t tmpfs none "$1"
cd "$2"
cat >choice.json <<END
{ "component_dirs": ["$PWD/examples/net_simple", "$PWD/examples/coll_star"],
  "net": { "select": "simple" }, "coll": { "star": { "priority": 99 } } }
END
cat >CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.16)
project(vendor C)
find_package(Weft 0.1 REQUIRED)
add_library(coll_star MODULE examples/coll_star/coll_star.c)
target_link_libraries(coll_star Weft::weft)
END
cat >program.c <<'END'
#include <weft/weft.h>
int main(void) { return weft_group_start() || weft_group_end(); }
END
for prefix in "$PWD/from-git" "$PWD/from-package/usr"; do
    weft=$prefix/bin/weft
    "$weft" perf all_to_all -b 64 -e 1M -f 128 | grep 'values : 0 OK'
    for example in net_simple coll_star; do
        PKG_CONFIG_PATH=$prefix/lib/pkgconfig make -s -B -C examples/$example
        "$weft" verify examples/$example/$example.so | grep -v '^ok\|^n/a'
    done
    WEFT_CONFIG=choice.json NCCL_DEBUG=INFO "$weft" perf all_reduce -b 4K -e 4K >log 2>&1
    grep '# star/star' log
    read -ra flags < <(PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config --cflags --libs weft)
    cc program.c "${flags[@]}" -o program
    ./program
    grep -m 1 'sends to rank . over simple' log
    cmake -S . -B "$prefix/vendor" -DCMAKE_PREFIX_PATH="$prefix" >/dev/null
    cmake --build "$prefix/vendor" >/dev/null
    grep -q 'weft doctor' "$prefix/share/man/man1/weft.1"
    echo "ok   install.${prefix#"$PWD"/}"
done
echo "2 passed, 0 failed, 0 skipped"
