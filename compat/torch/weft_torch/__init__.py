"""The "weft" backend of torch.distributed. PyTorch calls register() as it is imported."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch._C._distributed_c10d import Backend, Store, _DistributedBackendOptions


def register() -> None:
    """Make "weft" a backend name. Nothing of Weft is loaded until a group uses it."""
    import torch.distributed as dist

    if dist.is_available():
        dist.Backend.register_backend("weft", _create, extended_api=True, devices=["cpu"])
        _keep_default_backends()


def _keep_default_backends() -> None:
    """Once any backend has been registered, PyTorch gives groups like "cpu:gloo" no default one.

    Installing this package must not change programs that do not use it, so set it as before.
    """
    from torch.distributed import ProcessGroup
    from torch.distributed import distributed_c10d as c10d

    make_group: Callable[..., tuple[Any, Any]] = c10d._new_process_group_helper

    @functools.wraps(make_group)
    def with_default(*arguments: Any, **keywords: Any) -> tuple[Any, Any]:
        group, store = make_group(*arguments, **keywords)
        if isinstance(group, ProcessGroup) and group.name() == "undefined":
            config = c10d._world.pg_backend_config.get(group, "")
            for name, kind in ("gloo", "GLOO"), ("weft", "CUSTOM"):
                if f":{name}" in config:
                    group._set_default_backend(getattr(ProcessGroup.BackendType, kind))
        return group, store

    if hasattr(ProcessGroup, "_set_default_backend"):
        vars(c10d)["_new_process_group_helper"] = with_default


def _check_torch_version() -> None:
    import torch

    built_for = (Path(__file__).parent / "torch_version.txt").read_text()
    if built_for != str(torch.__version__):
        raise ImportError(
            f"weft-torch was built against PyTorch {built_for}, and this is {torch.__version__}; "
            "install it again, with --no-build-isolation --force-reinstall --no-cache-dir"
        )


def _share_id(store: Store, rank: int, size: int) -> bytes:
    """Each rank removes its copy, since a later group may get the same store and name."""
    from ._backend import unique_id

    if rank == 0:
        made = unique_id()
        for peer in range(1, size):
            store.set(f"weft/id/{peer}", made.hex())
        return made
    given = store.get(f"weft/id/{rank}")
    store.delete_key(f"weft/id/{rank}")
    return bytes.fromhex(given.decode())


def _create(group: _DistributedBackendOptions, _options: object) -> Backend:
    _check_torch_version()
    from ._backend import create

    seconds = group.timeout.total_seconds()
    # A short limit on calls must not fail ranks that merely start a little apart.
    settings = json.dumps({"wait": {"timeout": seconds, "init_timeout": max(seconds, 60)}})
    rank, size = group.group_rank, group.group_size
    name = f"torch group {group.group_id}"
    return create(_share_id(group.store, rank, size), rank, size, name, settings)
