"""The "weft" backend of torch.distributed. PyTorch calls register() as it is imported.

So nothing here may import PyTorch, and nothing of Weft is loaded until a group uses it.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._elastic import failed_ranks, grow, join, shrink
    from ._groups import Options

__all__ = ["Options", "failed_ranks", "grow", "join", "shrink"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("._groups" if name == "Options" else "._elastic", __name__), name)


def register() -> None:
    """Make "weft" a backend name, and under `weft run --gloo` serve "gloo" too."""
    import torch.distributed as dist

    if dist.is_available():
        from . import _hooks

        _hooks.install()
