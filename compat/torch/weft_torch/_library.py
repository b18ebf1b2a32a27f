"""The calls and structures of weft/moe.h, and those of weft/weft.h that an exchange needs."""

from __future__ import annotations

import ctypes
import functools
from ctypes import c_bool, c_char, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import torch
from torch.distributed import DistBackendError

DEVICE_HOST = -2
SCALED_VALUES = 128
PLAIN, FP8, TO_FP8 = range(3)
LAYOUTS = "by_rank", "by_rank_padded", "by_expert", "by_expert_padded"
TYPES = {torch.int32: 2, torch.int64: 4, torch.float16: 6, torch.float32: 7, torch.bfloat16: 9}


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Sized(ctypes.Structure):
    _fields_ = _fields(c_size_t, "size")

    def __init__(self, **members: object) -> None:
        super().__init__(size=ctypes.sizeof(self), **members)


class UniqueId(ctypes.Structure):
    _fields_ = [("internal", c_char * 128)]


class CommConfig(Sized):
    _fields_ = _fields(c_char_p, "name settings") + _fields(c_int, "device blocking min_blocks max_blocks")


class Config(Sized):
    _fields_ = _fields(c_size_t, "hidden max_tokens") + _fields(c_int, "experts top_k buffers type")


class Properties(Sized):
    _fields_ = [
        *_fields(c_int, "first_expert local_experts"),
        *_fields(c_size_t, "handle_bytes held_bytes"),
        ("rows", c_void_p * 2),
    ]


class Dispatch(Sized):
    _fields_ = [
        ("count", c_size_t),
        *_fields(c_void_p, "tokens scales ids weights"),
        *_fields(c_int, "id_type format layout"),
        *_fields(c_size_t, "capacity alignment"),
        *_fields(c_void_p, "rows row_scales row_ids row_weights counts offsets handle"),
        ("buffer", c_int),
        ("send_only", c_bool),
    ]


class Combine(Sized):
    _fields_ = [
        ("handle", c_void_p),
        ("count", c_size_t),
        ("layout", c_int),
        ("capacity", c_size_t),
        *_fields(c_void_p, "rows row_weights tokens"),
        ("returns_weights", c_bool),
        *_fields(c_void_p, "row_weight_gradients weight_gradients"),
        ("buffer", c_int),
        ("send_only", c_bool),
    ]


@functools.cache
def weft() -> ctypes.CDLL:
    library = ctypes.CDLL(str(Path(__file__).parent / "lib/libweft.so.0"))
    library.weft_get_last_error.restype = c_char_p
    return library


def check(status: int) -> None:
    """Raises the text of this thread's last failed call."""
    if status:
        raise DistBackendError("weft: " + weft().weft_get_last_error(None).decode(errors="replace"))
