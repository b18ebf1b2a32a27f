"""Groups that go on without a dead rank, and take in new ones."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import torch.distributed as dist
from torch.distributed import PrefixStore, ProcessGroup, Store

from . import _hooks
from ._extension import extension
from ._groups import LEAST_TIME_TO_JOIN, Recipe, ready_backend, settings_in
from ._hooks import c10d
from ._rendezvous import forget, read

if TYPE_CHECKING:
    from ._backend import Backend

# A newcomer that has died while it waited must not hold the job up for long.
TIME_TO_ANSWER = timedelta(seconds=5)


def _backend_of(group: ProcessGroup | None) -> Backend:
    backend = _hooks.backend_of(group)
    if backend is None:
        raise ValueError('weft: that is no group of this rank on Weft; name "weft", or use `weft run --gloo`')
    return backend


@contextlib.contextmanager
def _serving_next_group(backend: Backend) -> Iterator[None]:
    token = ready_backend.set(backend)
    try:
        yield
    finally:
        ready_backend.reset(token)


def _start_default_group(backend: Backend, spelling: str, store: Store) -> ProcessGroup:
    backend.global_ranks = list(range(backend.size()))
    with _serving_next_group(backend):
        dist.init_process_group(
            spelling, store=store, rank=backend.rank(), world_size=backend.size(), timeout=backend.options._timeout
        )
    world: ProcessGroup = c10d._get_default_group()
    return world


def replace_group(old: ProcessGroup, backend: Backend, store: Store | None = None) -> ProcessGroup:
    """Destroy a group that has shrunk, and put a new one on `backend` in its place."""
    spelling, old_store = c10d._world.pg_map[old]
    if old is dist.group.WORLD:
        # The other groups go too, since the ranks' numbers change, and they may wait for the dead.
        for group in c10d._world.pg_map:
            if group is not old and (other := _hooks.backend_of(group)):
                other.abort()
        dist.destroy_process_group()
        return _start_default_group(backend, spelling, PrefixStore("weft/shrunk", store or old_store))
    ranks = backend.global_ranks
    order: dict[str, Any] = {} if ranks == sorted(ranks) else {"sort_ranks": False}
    with _serving_next_group(backend):
        new: ProcessGroup = dist.new_group(
            ranks, backend.options._timeout, spelling, use_local_synchronization=True, **order
        )
    dist.destroy_process_group(old)
    return new


def failed_ranks(group: ProcessGroup | None = None) -> list[int]:
    """The ranks of a group that this one knows to have died or been cut off. It asks nobody."""
    return _backend_of(group).failed_ranks()


def shrink(group: ProcessGroup | None = None, store: Store | None = None) -> tuple[ProcessGroup, list[int]]:
    """Replace a group by one of the ranks that are left, all of which call.

    Returns it, and the number that each of its ranks had before. Shrinking the default group
    destroys all others; later groups meet in `store`, or else in the default group's.
    """
    old = _backend_of(group)
    new = extension.shrink_to_survivors(Recipe.like(old, "shrunk"), old)
    old_rank_of = {each: rank for rank, each in enumerate(old.global_ranks)}
    old_ranks = [old_rank_of[each] for each in new.global_ranks]
    return replace_group(group or c10d._get_default_group(), new, store), old_ranks


def _call_newcomers(store: Store, most: int | None) -> list[int]:
    """The tickets of those that wait and still answer."""
    present: list[int] = []
    while len(present) != most and store.add("weft/called", 0) < store.add("weft/tickets", 0):
        ticket = store.add("weft/called", 1)
        store.set(f"weft/{ticket}/call", "")
        with contextlib.suppress(RuntimeError):
            store.wait([f"weft/{ticket}/present"], TIME_TO_ANSWER)
            present.append(ticket)
    return present


def grow(store: Store, most: int | None = None) -> int:
    """Add the processes that wait in join() to the default group, or at `most` so many of them.

    All ranks call. Returns how many were added. If any were, all other groups are destroyed.
    """
    old = _backend_of(None)
    tickets = _call_newcomers(store, most) if old.rank() == 0 else []
    shared = [tickets]
    dist.broadcast_object_list(shared, 0)
    if not (tickets := shared[0]):
        return 0

    size = old.size() + len(tickets)
    spelling = c10d._world.pg_map[dist.group.WORLD][0]
    prefix = f"weft/{tickets[0]}/grown"
    recipe = Recipe.like(old, "grown", global_ranks=list(range(size)), time_to_join=LEAST_TIME_TO_JOIN)
    unique_id = b""
    if old.rank() == 0:
        unique_id = extension.unique_id(recipe.all_settings())
        group = {"id": unique_id.hex(), "size": size, "prefix": prefix, "spelling": spelling, "name": recipe.name}
        group |= {"backend": recipe.backend, "seconds": recipe.timeout.total_seconds()}
        for rank, ticket in enumerate(tickets, old.size()):
            store.set(f"weft/{ticket}/invitation", json.dumps({"rank": rank, **group}))
    new = extension.grow(recipe, old, unique_id, -1, size)
    dist.destroy_process_group()
    _start_default_group(new, spelling, PrefixStore(prefix, store))
    return len(tickets)


def _accept_invitation(store: Store, ticket: int, pg_options: object) -> ProcessGroup:
    store.set(f"weft/{ticket}/present", "")
    group = json.loads(read(store, f"weft/{ticket}/invitation", LEAST_TIME_TO_JOIN))
    forget(store, f"weft/{ticket}/invitation")
    settings = settings_in(pg_options)
    if group["backend"] == "gloo":
        from ._gloo import stand_in_settings

        settings = stand_in_settings([], pg_options)
    timeout, ranks = timedelta(seconds=group["seconds"]), list(range(group["size"]))
    recipe = Recipe(group["backend"], group["name"], timeout, settings, ranks, LEAST_TIME_TO_JOIN)
    backend = extension.grow(recipe, None, bytes.fromhex(group["id"]), group["rank"], group["size"])
    return _start_default_group(backend, group["spelling"], PrefixStore(group["prefix"], store))


def join(store: Store, timeout: timedelta = c10d.default_pg_timeout, pg_options: object = None) -> ProcessGroup:
    """In place of init_process_group: wait until a job calls grow() with the same store."""
    if dist.is_initialized():
        raise ValueError("weft: this process has a default group already; destroy it before joining")
    deadline = time.monotonic() + timeout.total_seconds()
    failure: RuntimeError | None = None
    while (left := deadline - time.monotonic()) > 0:
        ticket = store.add("weft/tickets", 1)
        try:
            store.wait([f"weft/{ticket}/call"], timedelta(seconds=max(left, 1e-3)))
        except RuntimeError as error:
            failure = failure or error
            break
        try:
            return _accept_invitation(store, ticket, pg_options)
        except (dist.DistStoreError, dist.DistBackendError) as error:  # as when a member dies meanwhile
            failure = error
    raise dist.DistStoreError(
        f"weft: no job has taken this process in within {timeout}; its ranks must call weft_torch.grow"
    ) from failure
