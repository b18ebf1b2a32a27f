#!/usr/bin/env bash
# usage: pytorch.sh BUILD_DIRECTORY
# Installs compat/torch into a scratch directory with pip, and runs jobs on it. PYTHON picks the
# interpreter, and with it the PyTorch.
set -euo pipefail
python=${PYTHON:-python3}

if ! "$python" -c 'import torch, torch.distributed as d; assert torch.__version__ >= "2.5" and d.is_available()' 2>/dev/null; then
    echo "skip pytorch: $python has no PyTorch 2.5 or later; set PYTHON to one that has"
    echo "0 passed, 0 failed, 1 skipped"
    exit 0
fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

build=$(realpath "$1")
log=$scratch/log

WEFT_BUILD=$build "$python" -m pip install -q --no-index --no-build-isolation --target "$scratch" ./compat/torch
export PYTHONPATH=$scratch PATH=$scratch/bin:$PATH PYTHONDONTWRITEBYTECODE=1 TEST_BUILD=$build
export WEFT_SOCKET_IFNAME=lo GLOO_SOCKET_IFNAME=lo OMP_NUM_THREADS=1

part() {
    local name=$1
    shift
    if timeout 300 "$@"; then echo "ok   $name"; else echo "FAIL $name"; fi
}

# The counts of the parts are left out, so that there is one.
{
    part torchrun "$python" -m torch.distributed.run --nproc-per-node 3 --rdzv-backend c10d \
        --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1 tests/clients/torch_backend.py
    part "as weft" "$python" tests/pytorch/run.py weft
    if "$python" -c 'import torch; assert torch.__version__ >= "2.6"' 2>/dev/null; then
        part "as gloo" weft run --gloo -- "$python" tests/pytorch/run.py gloo
    else
        echo "skip as gloo: it needs PyTorch 2.6"
    fi
    if "$python" -c 'import mypy' 2>/dev/null; then
        # torch.distributed does not declare its stores as exports.
        part types env -u PYTHONPATH MYPYPATH=compat/torch "$python" -m mypy --strict --implicit-reexport \
            --cache-dir "$build/mypy" compat/torch/weft_torch bench/clients/versus_gloo.py examples/elastic/train.py
    fi
} | grep --line-buffered -v '^[0-9]* passed, ' | tee "$log"
awk '{ count[$1]++ } END { printf "%d passed, %d failed, %d skipped\n", count["ok"], count["FAIL"], count["skip"]
    exit count["FAIL"] > 0 }' "$log"
