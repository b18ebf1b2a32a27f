#!/usr/bin/env bash
# Installs the last commit from a git URL and from its two packages, and uses each as a vendor would,
# with every checkout out of reach. Then it follows the README and the walk-throughs.
set -euo pipefail
export WEFT_SOCKET_IFNAME=lo

# Each names what its files link to, and neither demands Open MPI or poses as NCCL.
check_dependencies() {
    local depends requires provides library
    depends=$(dpkg-deb -f "$1" Depends)
    requires=$(rpm --dbpath "$work/rpmdb" -qp --requires "$2")
    provides=$(rpm --dbpath "$work/rpmdb" -qp --provides "$2")
    for library in libjson-c libltdl libhwloc libexpat; do
        [[ $depends == *$library* && $requires == *$library.so* ]]
    done
    [[ $depends == *'libc6 (>= 2.'* && $requires == *GLIBC_2.* && $provides == *libweft.so.0* ]]
    [[ $depends != *weft* && $depends$requires != *mpi* && $provides != *ccl* ]]
    echo "ok   install.dependencies"
}

if [ $# = 0 ]; then
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    git clone -q "file://$PWD" "$work/clone"
    export CFLAGS=-O0 GPU_CC=none MAKEFLAGS='' # the kernels and the optimizer have been tested already
    (cd "$work/clone" && HOME=$work PAGE_EXPORTS=$work/exports tests/install/page.sh README.md in=checkout)
    make -s -C "$work/clone" deb rpm >/dev/null
    mkdir -p "$work/from-deb/var/lib/dpkg" "$work/from-rpm"
    PATH=$PATH:/usr/sbin:/sbin dpkg --root="$work/from-deb" --log=/dev/null --force-not-root,depends \
        -i "$work"/clone/build/weft_*.deb >/dev/null 2>&1
    rpm2cpio "$work"/clone/build/weft-*.rpm | cpio --quiet -id -D "$work/from-rpm"
    check_dependencies "$work"/clone/build/weft_*.deb "$work"/clone/build/weft-*.rpm
    cp -r "$work"/clone/{README.md,docs,examples,tests/install/*.sh} "$work"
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
for prefix in "$PWD/weft" "$PWD/from-deb/usr" "$PWD/from-rpm/usr"; do
    weft=$prefix/bin/weft
    "$weft" perf all_to_all -b 64 -e 1M -f 128 | grep 'values : 0 OK'
    "$weft" perf all_reduce -b 64 -e 1M -f 128 | grep 'values : 0 OK'
    cmp README.md "$prefix/share/doc/weft/README.md"
    diff -r docs "$prefix/share/doc/weft/docs"
    ls "$prefix"/share/doc/weft/{include/weft/net.h,examples/net_simple} "$prefix/share/weft/alerts.yml" >/dev/null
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
    grep -q 'int color' "$prefix/share/man/man3/weft_comm_split.3"
    echo "ok   install.${prefix#"$PWD"/}"
done

# shellcheck source=/dev/null
source exports
unset CFLAGS GPU_CC PAGE_EXPORTS
cd "$2"
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_oob_tcp_if_include=lo \
    OMPI_MCA_btl=self,vader OMPI_MCA_rmaps_base_oversubscribe=1
for page in README.md docs/{cluster,across-hosts,first-component,api,configuration,topology,nccl,one-sided}.md; do
    (cd "$(mktemp -d -p .)" && "$2/page.sh" "$2/$page")
done
echo "14 passed, 0 failed, 0 skipped"
