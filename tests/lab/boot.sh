#!/usr/bin/env bash
# usage: boot.sh BUILD SCRIPT [ARGUMENT...]
# Boots two guests that see this machine's files, read-only, and runs SCRIPT in the first.
# They are joined to each other by three wires and to nothing else.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

build=$(realpath "$1")
shift
lab=$build/lab
modules=(virtio_pci virtio_net 9pnet_virtio 9p crc32_generic rdma_rxe rdma_ucm sch_tbf macvlan)

# The distribution's kernel is unpacked, never installed.
fetch_kernel() {
    local apt=(-o "Dir::State::Lists=$lab/lists" -o "Dir::Cache=$lab/cache" -o Debug::NoLocking=1
        -o "APT::Sandbox::User=$(id -un)") packages package
    mkdir -p "$lab/lists/partial" "$lab/cache" "$lab/unpacked"
    apt-get "${apt[@]}" -qq update
    packages=$(apt-cache "${apt[@]}" depends linux-image-amd64 linux-image-generic |
        grep -o 'Depends: linux-\(image\|modules-extra\)-[0-9].*' | cut -d' ' -f2 | sort -u)
    if [[ $packages == *-generic ]]; then
        packages+=" $(grep image <<<"$packages" | sed s/image/modules/)"
    fi
    for package in $packages; do
        (cd "$lab" && apt-get "${apt[@]}" -qq download "$package")
    done
    for package in "$lab"/*.deb; do
        dpkg-deb -x "$package" "$lab/unpacked"
    done
    [[ -d $lab/unpacked/lib ]] || ln -s usr/lib "$lab/unpacked/lib"
}

keep_kernel_and_modules() {
    local version file
    version=$(basename "$lab"/unpacked/lib/modules/*)
    depmod -b "$lab/unpacked" "$version"
    rm -rf "$lab/root"
    mkdir -p "$lab/root/modules"
    modprobe -d "$lab/unpacked" -S "$version" -a --show-depends "${modules[@]}" |
        awk '$1 == "insmod" && !seen[$2]++ { print $2 }' | while read -r file; do
        case $file in
        *.xz) xz -dc "$file" ;;
        *.zst) zstd -dc "$file" ;;
        *) cat "$file" ;;
        esac >"$lab/root/modules/${file##*/}"
        echo "${file##*/}"
    done >"$lab/root/modules/order"
    cp "$lab"/unpacked/boot/vmlinuz-* "$lab/kernel"
    rm -rf "$lab/unpacked" "$lab/lists" "$lab/cache" "$lab"/*.deb
}

start_guest() {
    local self=$1 other=$((3 - $1)) wire wires=()
    for wire in 0 1 2; do
        wires+=(-device "virtio-net-pci,netdev=w$wire,mac=52:54:00:00:0$wire:0$self,romfile="
            -netdev "dgram,id=w$wire,local.type=unix,local.path=$run/$wire.$self,remote.type=unix,remote.path=$run/$wire.$other")
    done
    qemu-system-x86_64 -accel tcg -cpu max -m 1536 -nodefaults -display none -no-reboot \
        -kernel "$lab/kernel" -initrd "$run/initrd" -serial "file:$run/console$self" \
        -append "console=ttyS0 quiet panic=-1 mitigations=off no_timer_check guest=$self" "${wires[@]}" \
        -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
        -virtfs "local,path=$run,mount_tag=run,security_model=none" 2>"$run/console$self.errors" &
    guests+=($!)
}

if [[ ! -f $lab/kernel ]]; then
    fetch_kernel
    keep_kernel_and_modules
fi
run=$(mktemp -d)
guests=()
trap 'kill "${guests[@]}" 2>/dev/null || true; wait; rm -rf "$run"' EXIT

cp "$(command -v busybox)" "$lab/root/busybox"
cp "$(dirname "$0")/init.sh" "$lab/root/init"
(cd "$lab/root" && find . | busybox cpio -o -H newc 2>/dev/null) >"$run/initrd"
printf 'cd %q && BUILD=%q bash %s\n' "$PWD" "$build" "$(printf '%q ' "$@")" >"$run/job"
: >"$run/output"
start_guest 2
start_guest 1
first=$!
timeout "${LAB_SECONDS:-3000}" tail -f -s 0.2 --pid "$first" -n +1 "$run/output" || true
if [[ ! -s $run/status ]]; then
    echo "the lab did not finish; its consoles follow" >&2
    tail -n 30 "$run"/console* >&2
    exit 1
fi
exit "$(cat "$run/status")"
