#!/usr/bin/env bash
# usage: arm.sh BUILD
# Builds Weft for 64-bit Arm, and runs its reductions and a short job under QEMU.
platform=arm
# shellcheck source=tests/platforms/common.sh
source "$(dirname "$0")/common.sh"
libraries=$build/libraries
packages=(libjson-c-dev libjson-c5 libltdl-dev libltdl7 libsodium-dev libcunit1-dev libcunit1
    libexpat1-dev libexpat1 libibverbs-dev)

# The distribution's packages for Arm are unpacked, never installed.
fetch_libraries() {
    local apt=(-qq -o "Dir::State::Lists=$build/lists" -o "Dir::Cache=$build/cache" -o Debug::NoLocking=1
        -o "APT::Sandbox::User=$(id -un)" -o APT::Architecture=arm64 -o APT::Architectures=arm64
        -o Dir::State::status=/dev/null) package
    mkdir -p "$build"/{lists/partial,cache,unpacked}
    apt-get "${apt[@]}" update 2>/dev/null || true
    (cd "$build/cache" && apt-get "${apt[@]}" download "${packages[@]}") ||
        skip "apt's sources have no packages for arm64"
    for package in "$build"/cache/*.deb; do
        dpkg-deb -x "$package" "$build/unpacked"
    done
    # Some are split between /lib and /usr/lib, and joined by absolute links.
    (cd "$build/unpacked" && find . -lname '/*' -printf '.%l %p\n' | xargs -r -n 2 ln -sfr)
    mv "$build/unpacked" "$libraries"
    rm -rf "$build/lists" "$build/cache"
}

for tool in aarch64-linux-gnu-gcc qemu-aarch64 apt-get; do
    command -v $tool >/dev/null || skip "$tool is not installed; ./bootstrap platforms installs it"
done
[[ -d $libraries ]] || fetch_libraries
lib=$libraries/usr/lib/aarch64-linux-gnu
PKG_CONFIG_SYSROOT_DIR=$libraries PKG_CONFIG_LIBDIR=$lib/pkgconfig \
    build_for_platform TEST_SOURCES="$(echo tests/harness/*.c tests/accel/*.c)" CC=aarch64-linux-gnu-gcc \
    CPPFLAGS="-isystem $libraries/usr/include" LDFLAGS="-L$lib -Wl,-rpath-link,$lib" \
    REDUCTION_CFLAGS=-O2

qemu=(qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu
    -E "LD_LIBRARY_PATH=/usr/aarch64-linux-gnu/lib:$lib:$libraries/lib/aarch64-linux-gnu")
"${qemu[@]}" "$build/tests/weft-tests" kernels.neon
run_main_job "${qemu[@]}" "$build/bin/weft"
