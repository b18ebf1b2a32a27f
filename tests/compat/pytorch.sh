#!/usr/bin/env bash
# usage: pytorch.sh BUILD_DIRECTORY
# Installs compat/torch into a scratch directory with pip, and runs a job on it. PYTHON picks the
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

WEFT_BUILD=$1 "$python" -m pip install -q --no-index --no-build-isolation --target "$scratch" ./compat/torch
PYTHONPATH=$scratch WEFT_SOCKET_IFNAME=lo GLOO_SOCKET_IFNAME=lo OMP_NUM_THREADS=1 timeout 300 \
    "$python" -m torch.distributed.run --nproc-per-node 3 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 \
    --local-addr 127.0.0.1 tests/clients/torch_backend.py
if "$python" -c 'import mypy' 2>/dev/null; then
    "$python" -m mypy --strict --cache-dir "$1/mypy" compat/torch/weft_torch bench/clients/versus_gloo.py
fi
echo "1 passed, 0 failed, 0 skipped"
