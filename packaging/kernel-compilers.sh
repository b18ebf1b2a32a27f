#!/bin/sh
# Prints, as make variables, the first compiler that can build kernels for each architecture.
# usage: kernel-compilers.sh [COMPILER...]   with none, ROCm's clang and then the system's, newest first

[ $# -gt 0 ] || set -- "${ROCM_PATH:-/opt/rocm}/llvm/bin/clang" amdclang \
    clang-24 clang-23 clang-22 clang-21 clang-20 clang-19 clang-18 clang
output=$(mktemp)
trap 'rm -f "$output"' EXIT

# Version 5 of the code object is the latest that ROCm 6.2 loads. An array that is made one wide
# vector before its loops are unrolled is copied whole at each branch, and spills; so do the
# constants of all reductions, if they are hoisted out of a kernel's main loop.
amd_flags="-mcode-object-version=5 -mllvm -disable-promote-alloca-to-vector"
amd_flags="$amd_flags -mllvm -disable-promote-alloca-to-lds -mllvm -disable-machine-licm"
nvidia_flags="--target=nvptx64-nvidia-cuda -S"

for arch in gfx90a gfx942 gfx950 sm_80 sm_90; do
    case $arch in
    gfx*) flags="--target=amdgcn-amd-amdhsa -mcpu=$arch $amd_flags" kind=amdgpu_kernel ;;
    sm_80) flags="$nvidia_flags -march=sm_80 --cuda-feature=+ptx70" kind=nvptx_kernel ;;
    sm_90) flags="$nvidia_flags -march=sm_90 --cuda-feature=+ptx78" kind=nvptx_kernel ;;
    esac
    for compiler in "$@"; do
        # shellcheck disable=SC2086 # the flags are several words
        echo "__attribute__(($kind)) void k(int *p) { *p = __MEMORY_SCOPE_SYSTEM; }" |
            "$compiler" $flags -nogpulib -Werror=unknown-attributes -x c - -o "$output" 2>/dev/null || continue
        echo "GPU_COMPILE_$arch := $compiler $flags"
        break
    done
done

# The GPUs of data centres, as far as this ptxas knows them.
for assembler in ${PTXAS:-ptxas "${CUDA_HOME:-/usr/local/cuda}/bin/ptxas"}; do
    known=$("$assembler" --help 2>/dev/null) || continue
    echo "GPU_ASSEMBLER := $assembler"
    for arch in 80 90 100; do
        case $known in *"'sm_$arch'"*) echo "GPU_ASSEMBLES += $arch" ;; esac
    done
    break
done
