"""Loads the compiled backend, after checking that it fits this PyTorch."""

import os
from pathlib import Path

import torch

from . import _site

_built_for = (Path(__file__).parent / "torch_version.txt").read_text()
if _built_for != str(torch.__version__):
    raise ImportError(
        f"weft-torch was built against PyTorch {_built_for}, and this is {torch.__version__}; "
        "install it again, with --no-build-isolation --force-reinstall --no-cache-dir"
    )

from . import _backend as extension

__all__ = ["extension"]

_site.announce()
if hasattr(torch._C._distributed_c10d, "_dump_fr_trace"):
    _size = os.environ.get("TORCH_FR_BUFFER_SIZE") or os.environ.get("TORCH_NCCL_TRACE_BUFFER_SIZE")
    extension.enable_recorder(max(int(_size or 2000), 0), bool(_size))
