"""Hands rank 0's id to the other ranks through a store.

A store may still hold the keys of an earlier group of the same name, or of an attempt that torchrun
has restarted. So each rank asks under a random token, and takes only the answer to that. Rank 0
cannot tell an old question from a new one, so it answers each that it sees until the rank confirms.
Only set, get and wait are needed of the store, as with Gloo.

Release 0.1.0 passed the id under "weft/id/RANK". Rank 0 puts one there that leads nowhere, so that
in a mixed job a rank gets the other release's id, which Weft refuses by name.
"""

from __future__ import annotations

import contextlib
import functools
import secrets
import time
from collections.abc import Callable
from datetime import timedelta

from torch.distributed import DistStoreError, Store

from ._extension import extension

LONGEST_PAUSE_SECONDS = 0.05
IDLE = " "  # in front of the id that leads nowhere; 0.1.0 passes over it


def read(store: Store, key: str, timeout: timedelta) -> str:
    store.wait([key], timeout)
    return str(store.get(key), "utf-8")


def forget(store: Store, key: str) -> None:
    """Not every store can."""
    with contextlib.suppress(RuntimeError):
        store.delete_key(key)


@functools.cache
def _idle_id() -> str:
    return IDLE + extension.idle_id().hex()


def _ask(store: Store, rank: int, timeout: timedelta) -> bytes:
    token = secrets.token_hex(8)
    store.set(f"weft/ask/{rank}", token)
    try:
        first = read(store, f"weft/id/{rank}", timeout)
        if not first.startswith(IDLE):
            return bytes.fromhex(first)
        confirmation, unique_id = read(store, f"weft/id/{token}", timeout).split()
    except RuntimeError as error:
        raise DistStoreError(
            f"weft: rank {rank} has no answer from rank 0, which has not come or waits for another; see its log"
        ) from error
    forget(store, f"weft/id/{token}")
    store.set(f"weft/ask/{rank}", confirmation)
    return bytes.fromhex(unique_id)


def _answer(store: Store, size: int, timeout: timedelta, make_id: Callable[[], bytes]) -> bytes:
    deadline = time.monotonic() + timeout.total_seconds()
    confirmation = secrets.token_hex(8)
    answered = {rank: "" for rank in range(1, size)}  # of the ranks that have yet to confirm
    pause = 1e-4

    def question_of(rank: int) -> str:
        left = timedelta(seconds=max(deadline - time.monotonic(), 1))
        try:
            return read(store, f"weft/ask/{rank}", left)
        except RuntimeError as error:
            raise DistStoreError(f"weft: rank {rank} of {size} has not come to the group; see its log") from error

    for rank in answered:
        store.set(f"weft/id/{rank}", _idle_id())
    # An id opens a port, which nothing would close if a rank never came.
    for rank in answered:
        question_of(rank)
    unique_id = make_id()
    while answered:
        for rank, earlier in list(answered.items()):
            token = question_of(rank)
            if token == confirmation:
                del answered[rank]
            elif token != earlier:
                if earlier:
                    forget(store, f"weft/id/{earlier}")
                store.set(f"weft/id/{token}", f"{confirmation} {unique_id.hex()}")
                answered[rank] = token
        if answered and time.monotonic() > deadline:
            raise DistStoreError(f"weft: ranks {list(answered)} of {size} have not come to the group; see their logs")
        time.sleep(pause if answered else 0)
        pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
    return unique_id


def share_id(store: Store, rank: int, size: int, timeout: timedelta, make_id: Callable[[], bytes]) -> bytes:
    return _ask(store, rank, timeout) if rank else _answer(store, size, timeout, make_id)
