"""Where PyTorch serves Gloo alone, by its name or its class, these wrappers serve Weft too.

Each leaves a group that does not use Weft as it was.
"""

from __future__ import annotations

import atexit
import functools
import inspect
import os
import sys
from collections.abc import Callable
from contextvars import ContextVar
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch.distributed import ProcessGroup, distributed_c10d

from . import _recorder

if TYPE_CHECKING:
    from ._backend import Backend

Function = Callable[..., Any]
c10d: Any = distributed_c10d  # its private names differ between releases

# The arguments of the group that PyTorch is making, which it does not pass on to Gloo's class.
group_in_making: ContextVar[dict[str, Any] | None] = ContextVar("group_in_making", default=None)


def wrap(name: str, wrapper: Function, *owners: object) -> None:
    """Put `wrapper` in front of a function, if this release has it. It gets the original first."""
    original = getattr(owners[0], name, None)
    if original is None:
        return

    @functools.wraps(original)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        return wrapper(original, *arguments, **keywords)

    for owner in owners:
        if hasattr(owner, name):
            setattr(owner, name, wrapped)


def as_weft(backend: object) -> Backend | None:
    """Under TORCH_DISTRIBUTED_DEBUG=DETAIL, PyTorch puts a backend inside one of its own."""
    extension = sys.modules.get("weft_torch._backend")
    inner: Any = getattr(backend, "wrapped_pg", backend)
    return inner if extension and isinstance(inner, extension.Backend) else None


def backend_of(group: object) -> Backend | None:
    """The Weft backend of a group, or of the default one."""
    chosen: Any = dist.group.WORLD if group is None else group
    cpu = torch.device("cpu")
    if isinstance(chosen, ProcessGroup) and cpu in chosen._device_types:
        return as_weft(chosen._get_backend(cpu))
    return None


def _create(group: Any, options: object) -> Backend:
    from . import _groups

    return _groups.create("weft", group.store, group.group_rank, group.group_size, group.timeout, options)


def _make_group(original: Function, *arguments: Any, **keywords: Any) -> Any:
    token = group_in_making.set(inspect.signature(original).bind(*arguments, **keywords).arguments)
    try:
        group, store = original(*arguments, **keywords)
    finally:
        group_in_making.reset(token)
    # Once any backend has been registered, PyTorch gives groups like "cpu:gloo" no default one.
    if (
        isinstance(group, ProcessGroup)
        and hasattr(group, "_set_default_backend")
        and group.name() == "undefined"
        and ":gloo" in c10d._world.pg_backend_config.get(group, "")
    ):
        group._set_default_backend(ProcessGroup.BackendType.GLOO)
    return group, store


def _monitored_barrier(
    original: Function, group: Any = None, timeout: timedelta | float | None = None, wait_all_ranks: bool = False
) -> Any:
    if backend_of(group) is None:
        return original(group, timeout, wait_all_ranks)
    limit = c10d.default_pg_timeout if timeout is None else timeout
    return (group or c10d._get_default_group()).monitored_barrier(limit, wait_all_ranks=wait_all_ranks)


def _set_timeout(original: Function, timeout: timedelta, group: Any = None) -> None:
    backend = backend_of(group)
    chosen = group or c10d._get_default_group()
    if backend:
        backend._set_default_timeout(timeout)
    if not backend or not all(as_weft(chosen._get_backend(each)) for each in chosen._device_types):
        original(timeout, group)


def _at_exit() -> None:
    if extension := sys.modules.get("weft_torch._backend"):
        extension.at_python_exit(hasattr(sys, "last_value"))


def install() -> None:
    dist.Backend.register_backend("weft", _create, extended_api=True, devices=["cpu", "cuda"])
    wrap("_new_process_group_helper", _make_group, c10d)
    wrap("monitored_barrier", _monitored_barrier, c10d, dist)
    wrap("_set_pg_timeout", _set_timeout, c10d)
    wrap("_dump_fr_trace", _recorder.dump_pickle, torch._C._distributed_c10d)
    wrap("_dump_fr_trace_json", _recorder.dump_json, torch._C._distributed_c10d)
    # So early, it runs after the program's own exit handlers.
    atexit.register(_at_exit)
    if os.environ.get("WEFT_AS_GLOO") == "1":
        from . import _gloo

        _gloo.replace_gloo()


def _finish_shrink(original: Function, facts: dict[str, Any], excluded: set[int], made: object) -> Any:
    """PyTorch's own way needs the store, whose host may be the rank that died."""
    from ._elastic import replace_group

    backend = as_weft(made)
    return replace_group(facts["process_group"], backend) if backend else original(facts, excluded, made)


@functools.cache
def adapt_process_groups() -> None:
    """Before the first Weft backend is put into a group.

    A group files its backends by type. DistributedDataParallel casts one of type GLOO to Gloo's
    class unchecked, and two plugins of type CUSTOM displace each other. So Weft takes the type
    that nothing else does, and the methods that go by the type ask the backend instead.
    """
    if not hasattr(ProcessGroup, "_set_default_backend"):
        return
    types = ProcessGroup.BackendType
    type_name, set_default = ProcessGroup.name, ProcessGroup._set_default_backend

    def register(original: Function, group: Any, device: Any, backend_type: Any, backend: Any = None) -> None:
        if as_weft(backend):
            if type_name(group) == backend_type.name.lower():
                set_default(group, types.UNDEFINED)
            backend_type = types.UNDEFINED
        original(group, device, backend_type, backend)

    def choose_default(original: Function, group: Any, backend_type: Any) -> None:
        is_weft = backend_type in (types.GLOO, types.CUSTOM) and backend_of(group)
        original(group, types.UNDEFINED if is_weft else backend_type)

    def ask_backend(name: str, original: Function, group: Any) -> Any:
        backend = backend_of(group) if type_name(group) == "undefined" else None
        return getattr(backend, name)() if backend else original(group)

    wrap("_register_backend", register, ProcessGroup)
    wrap("_set_default_backend", choose_default, ProcessGroup)
    for name in "name", "_get_backend_name", "_get_sequence_number_for_group", "_set_sequence_number_for_group":
        wrap(name, functools.partial(ask_backend, name), ProcessGroup)
    wrap("_finalize_shrunk_group", _finish_shrink, c10d)
