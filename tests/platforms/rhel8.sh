#!/usr/bin/env bash
# usage: rhel8.sh BUILD [TEST...]
# Builds Weft with the compiler, C library and json-c of RHEL 8, as conda-forge has them, and runs
# it on those. With TEST words it builds all the tests, and runs those that the words pick.
platform=rhel8
# shellcheck source=tests/platforms/common.sh
source "$(dirname "$0")/common.sh"
shift
prefix=$build/prefix
glibc=$prefix/x86_64-conda-linux-gnu/sysroot/lib64

[[ $(uname -m) == x86_64 ]] || skip "its compiler is for x86-64"
if [[ ! -d $glibc ]]; then
    command -v micromamba >/dev/null || skip "micromamba is not installed"
    micromamba create -q -y -p "$prefix" -c conda-forge gcc_impl_linux-64=8.5 sysroot_linux-64=2.28 \
        json-c=0.13 libhwloc=2.4 libsodium libtool expat rdma-core cunit >/dev/null
fi

if (($#)); then
    targets=(test-programs)
else
    targets=("TEST_SOURCES=$(echo tests/{harness,config}/*.c tests/topo/machines.c \
        tests/engine/{lifecycle,requests,callbacks}.c)")
    set -- config. lifecycle. requests. callbacks.
fi
# GCC 8 warns of conversions that lose nothing.
PKG_CONFIG_LIBDIR=$prefix/lib/pkgconfig build_for_platform "${targets[@]}" \
    CC="$prefix/bin/x86_64-conda-linux-gnu-gcc" CPPFLAGS="-isystem $prefix/include" \
    WARNINGS='-Wall -Wno-format-truncation -Werror' \
    LDFLAGS="-L$prefix/lib -Wl,-rpath-link,$prefix/lib,--disable-new-dtags,-rpath,$glibc:$prefix/lib,-I,$glibc/ld-2.28.so"

# This old hwloc does not suit the new libxml2 that comes with it.
export HWLOC_LIBXML=0
TEST_JOBS=2 "$build/tests/weft-tests" "$@" | grep -v '^ok'
run_main_job "$build/bin/weft"
