"""The communicator and the buffers behind an Exchange."""

from __future__ import annotations

import ctypes
import json
import weakref
from collections.abc import Mapping
from ctypes import byref, c_int, c_void_p
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.constants import default_pg_timeout

from . import _library
from ._library import check, weft

# The communicator makes no other calls, for which it would set aside about 100 MiB of the GPU's memory.
_LITTLE_FOR_COLLECTIVES = {
    "gpu": {"fifo_bytes": "4M"},
    "engine": {"scratch_bytes": "256K"},
    "coll": {"dda": {"scratch_bytes": "1M"}},
}


def _with_defaults(settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    merged = {**defaults, **settings}
    for name, default in defaults.items():
        if isinstance(default, Mapping) and isinstance(merged[name], Mapping):
            merged[name] = _with_defaults(merged[name], default)
    return merged


def _share_id(group: dist.ProcessGroup | None, settings: bytes) -> _library.UniqueId:
    """If rank 0 can make none, all ranks get its error."""
    shared: list[Any] = [None]
    if dist.get_rank(group) == 0:
        unique_id = _library.UniqueId()
        try:
            check(weft().weft_get_unique_id_with(byref(unique_id), settings))
            shared = [bytes(unique_id)]
        except dist.DistBackendError as error:
            shared = [str(error)]
    dist.broadcast_object_list(shared, 0 if group is None else dist.get_global_rank(group, 0), group)
    if isinstance(shared[0], str):
        raise dist.DistBackendError(shared[0])
    return _library.UniqueId.from_buffer_copy(shared[0])


def _destroy(moe: c_void_p, comm: c_void_p) -> None:
    weft().weft_comm_destroy(comm)
    weft().weft_moe_destroy(moe)


class _GpuMemory:
    def __init__(self, address: int, length: int, owner: object) -> None:
        self.owner = owner
        self.__cuda_array_interface__ = {"shape": (length,), "typestr": "|u1", "data": (address, False), "version": 2}


class Connection:
    """It has a communicator of its own, so the group may have any backend. Tensors of its rows keep it open."""

    def __init__(
        self,
        group: dist.ProcessGroup | None,
        device: torch.device,
        config: _library.Config,
        settings: Mapping[str, Any],
    ) -> None:
        chosen = {name.lower(): value for name, value in settings.items()}
        chosen = _with_defaults(chosen, {"wait": {"timeout": default_pg_timeout.total_seconds()}})
        if device.type != "cpu":
            chosen = _with_defaults(chosen, _LITTLE_FOR_COLLECTIVES)
        text = json.dumps({"nccl_variables": "fabric", **chosen}).encode()
        ordinal = _library.DEVICE_HOST if device.type == "cpu" else device.index
        comm_config = _library.CommConfig(name=b"torch exchange", settings=text, device=ordinal, blocking=1)

        self.device = device
        self.comm, self.moe = c_void_p(), c_void_p()
        self.properties = _library.Properties()
        unique_id, rank, size = _share_id(group, text), dist.get_rank(group), dist.get_world_size(group)
        check(weft().weft_comm_init_rank_config(byref(self.comm), size, unique_id, rank, byref(comm_config)))
        weakref.finalize(self, _destroy, self.moe, self.comm)
        check(weft().weft_moe_create(self.comm, byref(config), byref(self.moe)))
        check(weft().weft_moe_get_properties(self.moe, byref(self.properties)))

    def stream(self) -> c_void_p:
        return c_void_p(None if self.device.type == "cpu" else torch.cuda.current_stream(self.device).cuda_stream)

    def raise_any_error(self) -> None:
        error = c_int()
        check(weft().weft_comm_get_async_error(self.comm, byref(error)))
        check(error.value)

    def own_bytes(self, buffer: int, length: int) -> torch.Tensor:
        address = self.properties.rows[buffer]
        if self.device.type != "cpu":
            return torch.as_tensor(_GpuMemory(address, length, self), device=self.device)
        memory: Any = (ctypes.c_char * length).from_address(address)
        memory.owner = self
        return torch.frombuffer(memory, dtype=torch.uint8)
