"""Dispatch and combine for mixtures of experts, on CPU and GPU tensors."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from ctypes import byref
from typing import Any, NamedTuple, Optional

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd.function import once_differentiable

from . import _library
from ._connection import Connection
from ._library import FP8, LAYOUTS, PLAIN, TO_FP8, TYPES, check, weft

__all__ = ["Dispatched", "Exchange", "Handle"]


@dataclasses.dataclass
class Handle:
    """The routing of one dispatch. It serves any number of combines."""

    routing: Tensor
    count: int
    layout: str
    capacity: int
    alignment: int
    shape: tuple[int, ...]  # of the rows, without their last dimension

    @property
    def is_by_expert(self) -> bool:
        return self.layout.startswith("by_expert")

    @property
    def is_padded(self) -> bool:
        return self.layout.endswith("padded")


class Dispatched(NamedTuple):
    """In a padded layout, `rows` below stands for two dimensions: [groups, capacity]."""

    rows: Tensor  # [rows, hidden]
    weights: Tensor  # by expert: [rows]; by rank: [rows, top_k]
    ids: Tensor | None  # by rank: [rows, top_k], from 0 at the first local expert, or -1
    scales: Tensor | None  # for fp8: [rows, hidden / 128]
    counts: Tensor  # [groups]
    offsets: Tensor  # [groups + 1]
    handle: Handle


def _address(tensor: Tensor | None) -> int | None:
    return None if tensor is None else tensor.data_ptr()


def _needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(each is not None and each.requires_grad for each in tensors)


class Exchange:
    """All ranks of `group` make it together, and then make the same calls in the same order."""

    def __init__(
        self,
        group: dist.ProcessGroup | None = None,
        *,
        hidden: int,
        max_tokens: int,
        experts: int,
        top_k: int,
        dtype: torch.dtype = torch.bfloat16,
        device: torch.device | str = "cpu",
        buffers: int = 1,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.device = torch.empty(0, device=device).device
        if dtype not in TYPES or self.device.type not in ("cpu", "cuda"):
            raise ValueError(f"weft: {dtype} on {device} is not bfloat16, float16 or float32 on a CPU or a GPU")
        if not all(0 < each < 2**31 for each in (hidden, max_tokens, experts, top_k, buffers)):
            raise ValueError("weft: hidden, max_tokens, experts, top_k and buffers must be from 1 to 2**31 - 1")
        config = _library.Config(
            hidden=hidden, max_tokens=max_tokens, experts=experts, top_k=top_k, buffers=buffers, type=TYPES[dtype]
        )
        self._connection: Connection | None = Connection(group, self.device, config, settings or {})
        self.hidden, self.max_tokens, self.top_k, self.dtype, self.buffers = hidden, max_tokens, top_k, dtype, buffers
        self.ranks = dist.get_world_size(group)
        self.first_expert: int = self._connection.properties.first_expert
        self.local_experts: int = self._connection.properties.local_experts
        self.held_bytes: int = self._connection.properties.held_bytes
        self.fp8 = torch.float8_e4m3fn
        if self.device.type == "cuda" and torch.version.hip:
            if "gfx94" in torch.cuda.get_device_properties(self.device).gcnArchName:
                self.fp8 = torch.float8_e4m3fnuz

        self._in_flight: dict[int, object] = {}  # by buffer: the tensors that must outlive its call
        length = self.ranks * max_tokens * hidden * dtype.itemsize
        self._own_bytes = [self._connection.own_bytes(buffer, length) for buffer in range(buffers)]

    def dispatch(
        self,
        tokens: Tensor,
        ids: Tensor,
        weights: Tensor | None = None,
        *,
        layout: str | None = None,
        capacity: int | None = None,
        alignment: int = 1,
        scales: Tensor | None = None,
        to_fp8: bool = False,
        in_place: bool = False,
        buffer: int = 0,
        send_only: bool = False,
    ) -> Dispatched:
        """Sends each token to the ranks of its experts. With no `capacity`, there is room for any routing."""
        layout = layout or ("by_rank_padded" if in_place else "by_expert")
        if layout not in LAYOUTS or (in_place and (layout != "by_rank_padded" or capacity is not None)):
            raise ValueError(f"weft: layout must be one of {LAYOUTS}, and in place by_rank_padded with no capacity")
        if to_fp8 and scales is not None:
            raise ValueError("weft: to_fp8 makes the scales, so give none")
        count = len(tokens)
        tokens = self._take("tokens", tokens, (count, self.hidden), self.dtype if scales is None else self.fp8)
        ids = self._take("ids", ids, (count, self.top_k), torch.int32, torch.int64)
        if weights is not None:
            weights = self._take("weights", weights.float(), (count, self.top_k), torch.float32)
        if scales is not None:
            scales = self._take("scales", scales, (count, self._scale_count()), torch.float32)

        handle = self._new_handle(count, layout, capacity, alignment)
        form = TO_FP8 if to_fp8 else PLAIN if scales is None else FP8
        if not _needs_gradient(tokens, weights):
            options = {"scales": scales, "form": form, "in_place": in_place, "send_only": send_only}
            return self._dispatch(tokens, ids, weights, handle, buffer, is_trained=torch.is_grad_enabled(), **options)
        if form != PLAIN or in_place or send_only:
            raise ValueError("weft: fp8, in_place and send_only have no gradients; use them under torch.no_grad()")
        rows, row_weights, row_ids, counts, offsets = _Dispatch.apply(tokens, weights, self, ids, handle, buffer)
        return Dispatched(rows, row_weights, row_ids, None, counts, offsets, handle)

    def combine(
        self, rows: Tensor, handle: Handle, weights: Tensor | None = None, *, buffer: int = 0, send_only: bool = False
    ) -> Tensor:
        """Gives each token the sum of its rows. By expert, those are first multiplied by any `weights`."""
        rows = self._take("rows", rows, (*handle.shape, self.hidden), self.dtype)
        if weights is not None and not handle.is_by_expert:
            raise ValueError("weft: by rank, apply the weights as you sum a row's experts")
        if weights is not None:
            weights = self._take("weights", weights.float(), handle.shape, torch.float32)
        if not _needs_gradient(rows, weights):
            return self._combine(rows, handle, buffer, weights=weights, send_only=send_only)[0]
        if send_only:
            raise ValueError("weft: send_only has no gradients; use it under torch.no_grad()")
        sums: Tensor = _Combine.apply(rows, weights, self, handle, buffer)
        return sums

    def receive(self, buffer: int = 0) -> None:
        """Finishes the call that was made with send_only. Its results hold nothing until then."""
        connection = self._open(buffer)
        check(weft().weft_moe_receive(connection.moe, buffer, connection.stream()))
        del self._in_flight[buffer]

    def check(self) -> None:
        """Raises what a call on a GPU has met since it returned, such as a bad id. The next call would too."""
        self._open().raise_any_error()

    def close(self) -> None:
        """Frees the buffers once no tensor refers to them. Drop the graphs that use the exchange first."""
        self._connection, self._own_bytes = None, []

    def _open(self, buffer: int = 0) -> Connection:
        if not self._connection:
            raise ValueError("weft: the exchange has been closed")
        if not 0 <= buffer < self.buffers:
            raise ValueError(f"weft: buffer is {buffer}, and the exchange has {self.buffers}")
        return self._connection

    def _scale_count(self) -> int:
        return -(-self.hidden // _library.SCALED_VALUES)

    def _take(self, name: str, tensor: Tensor, shape: tuple[int, ...], *dtypes: torch.dtype) -> Tensor:
        if tensor.shape != shape or tensor.dtype not in dtypes or tensor.device != self.device:
            raise ValueError(
                f"weft: {name} is {list(tensor.shape)} of {tensor.dtype} on {tensor.device}, "
                f"and must be {list(shape)} of {' or '.join(map(str, dtypes))} on {self.device}"
            )
        return tensor.contiguous()

    def _new_handle(self, count: int, layout: str, capacity: int | None, alignment: int) -> Handle:
        routing = torch.empty(self._open().properties.handle_bytes, dtype=torch.uint8, device=self.device)
        handle = Handle(routing, count, layout, 0, alignment, ())
        groups = self.local_experts if handle.is_by_expert else self.ranks
        in_group = self.max_tokens * (self.ranks if handle.is_by_expert else 1)
        in_all = in_group * (min(self.top_k, groups) if handle.is_by_expert else groups) + groups * (alignment - 1)
        handle.capacity = (in_group if handle.is_padded else in_all) if capacity is None else capacity
        handle.shape = (groups, handle.capacity) if handle.is_padded else (handle.capacity,)
        if handle.capacity < 0 or alignment < 1:
            raise ValueError("weft: capacity must be at least 0, and alignment at least 1")
        return handle

    def _dispatch(
        self,
        tokens: Tensor,
        ids: Tensor | None,
        weights: Tensor | None,
        handle: Handle,
        buffer: int,
        is_trained: bool,
        **options: Any,
    ) -> Dispatched:
        connection = self._open(buffer)
        form, send_only = options.get("form", PLAIN), options.get("send_only", False)
        dtype = self.dtype if form == PLAIN else self.fp8
        groups = self.local_experts if handle.is_by_expert else self.ranks
        # A CPU knows the counts for free, so there the rows end with the last group.
        is_cut = self.device.type == "cpu" and not handle.is_padded and not send_only and ids is not None
        # Whatever lay in an unused row would reach the gradients of the experts.
        has_gaps = not is_cut or handle.alignment > 1
        new = torch.zeros if is_trained and has_gaps else torch.empty

        def array(kind: torch.dtype, *last: int) -> Tensor:
            return new((*handle.shape, *last), dtype=kind, device=self.device)

        if options.get("in_place"):
            rows = self._own_bytes[buffer].view(dtype).view(*handle.shape, -1)[..., : self.hidden]
        else:
            rows = array(dtype, self.hidden)
        per_row = [
            rows,
            array(torch.float32) if handle.is_by_expert else array(torch.float32, self.top_k),
            None if handle.is_by_expert else array(torch.int32, self.top_k),
            None if form == PLAIN else array(torch.float32, self._scale_count()),
        ]
        counts = torch.empty(groups, dtype=torch.int32, device=self.device)
        offsets = torch.empty(groups + 1, dtype=torch.int32, device=self.device)
        arrays = {
            **dict(zip(("rows", "row_weights", "row_ids", "row_scales"), per_row)),
            "tokens": tokens,
            "scales": options.get("scales"),
            "ids": ids,
            "weights": weights,
            "counts": counts,
            "offsets": offsets,
            "handle": handle.routing,
        }
        call = _library.Dispatch(
            count=handle.count,
            id_type=TYPES[torch.int32 if ids is None else ids.dtype],
            format=form,
            layout=LAYOUTS.index(handle.layout),
            capacity=handle.capacity,
            alignment=handle.alignment,
            buffer=buffer,
            send_only=send_only,
            **{name: _address(each) for name, each in arrays.items()},
        )
        check(weft().weft_moe_dispatch(connection.moe, byref(call), connection.stream()))
        if send_only:
            self._in_flight[buffer] = arrays
        if is_cut:
            handle.capacity = int(offsets[-1])
            handle.shape = (handle.capacity,)
            for each in per_row:
                if each is not None:
                    each.resize_(handle.capacity, *each.shape[1:])
        return Dispatched._make([*per_row, counts, offsets, handle])

    def _combine(
        self,
        rows: Tensor,
        handle: Handle,
        buffer: int,
        weights: Tensor | None = None,
        row_gradients: Tensor | None = None,
        send_only: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        connection = self._open(buffer)
        sums = torch.empty(handle.count, self.hidden, dtype=self.dtype, device=self.device)
        gradients = None if row_gradients is None else row_gradients.new_empty(handle.count, self.top_k)
        arrays = {
            "handle": handle.routing,
            "rows": rows,
            "row_weights": weights,
            "tokens": sums,
            "row_weight_gradients": row_gradients,
            "weight_gradients": gradients,
        }
        if handle.routing.device != self.device or len(handle.routing) != connection.properties.handle_bytes:
            raise ValueError("weft: the handle is of another exchange")
        call = _library.Combine(
            count=handle.count,
            layout=LAYOUTS.index(handle.layout),
            capacity=handle.capacity,
            returns_weights=row_gradients is not None,
            buffer=buffer,
            send_only=send_only,
            **{name: _address(each) for name, each in arrays.items()},
        )
        check(weft().weft_moe_combine(connection.moe, byref(call), connection.stream()))
        if send_only:
            self._in_flight[buffer] = arrays
        return sums, gradients


# The backward pass of each call is the other.

# PyTorch gives these two no types.
_Backward = Callable[..., tuple[Optional[Tensor], ...]]
_Function: Any = torch.autograd.Function
_once_differentiable: Callable[[_Backward], _Backward] = once_differentiable


class _Dispatch(_Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        context: Any, tokens: Tensor, weights: Tensor | None, exchange: Exchange, ids: Tensor, handle: Handle, buffer: int
    ) -> tuple[Tensor | None, ...]:
        context.call = exchange, handle, buffer
        got = exchange._dispatch(tokens, ids, weights, handle, buffer, is_trained=True)
        return got.rows, got.weights, got.ids, got.counts, got.offsets

    @staticmethod
    @_once_differentiable
    def backward(context: Any, of_rows: Tensor, of_weights: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        exchange, handle, buffer = context.call
        gradients = exchange._combine(of_rows.contiguous(), handle, buffer, row_gradients=of_weights.contiguous())
        return *(each if is_needed else None for each, is_needed in zip(gradients, context.needs_input_grad)), *[None] * 4


class _Combine(_Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        context: Any, rows: Tensor, weights: Tensor | None, exchange: Exchange, handle: Handle, buffer: int
    ) -> Tensor:
        context.call = exchange, handle, buffer
        context.save_for_backward(rows if context.needs_input_grad[1] else None, weights)
        return exchange._combine(rows, handle, buffer, weights=weights)[0]

    @staticmethod
    @_once_differentiable
    def backward(context: Any, of_sums: Tensor) -> tuple[Tensor | None, ...]:
        exchange, handle, buffer = context.call
        rows, weights = context.saved_tensors
        of_rows = exchange._dispatch(of_sums.contiguous(), None, None, handle, buffer, is_trained=True).rows
        of_weights = None if rows is None else (of_rows.float() * rows).sum(-1)
        if weights is not None:
            of_rows = (of_rows * weights.unsqueeze(-1)).to(of_rows.dtype)
        return of_rows, of_weights, None, None, None
