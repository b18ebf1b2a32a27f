#!/usr/bin/env bash
# usage: over_rdma.sh [NAME=VALUE...] COMMAND...
# Runs in the lab: a rank in each guest, on one rail unless NCCL_IB_HCA says otherwise.
set -euo pipefail
# shellcheck source=tests/lab/common.sh
. tests/lab/common.sh

pair WEFT_NET=ib NCCL_IB_HCA=rxe0 env -C "$PWD" "$@"
