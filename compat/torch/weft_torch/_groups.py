"""Makes backends: each group's settings, and the ways that one group comes from another."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from contextvars import ContextVar
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from torch.distributed import Store
from torch.distributed.constants import default_pg_timeout

from . import _hooks, _rendezvous
from ._extension import extension

if TYPE_CHECKING:
    from ._backend import Backend

Settings = Mapping[str, Any]

# A short limit on calls must not fail ranks that merely start a little apart.
LEAST_TIME_TO_JOIN = timedelta(seconds=60)
LONGEST_WAIT_IN_A_STORE = timedelta(days=24)  # in milliseconds, it must fit 31 bits

# A backend that is connected already, for the group that PyTorch makes next.
ready_backend: ContextVar[Backend | None] = ContextVar("ready_backend", default=None)


class Options(extension.Options):
    """For `pg_options`: one group's settings, written as in a configuration file."""

    def __init__(self, settings: Settings | None = None) -> None:
        super().__init__("weft", json.dumps(settings or {}), default_pg_timeout)


def settings_in(options: object) -> Settings:
    """A group of several backends gives each the same options, so another backend's are passed over."""
    if isinstance(options, extension.Options):
        return dict(json.loads(options._settings))
    if isinstance(options, Mapping):
        return options
    if options is None or hasattr(options, "_timeout"):
        return {}
    raise TypeError(f"weft: pg_options is a {type(options).__name__}; pass a weft_torch.Options or a dict")


def merged(base: Settings, changes: Settings) -> dict[str, Any]:
    """Weft's names may be in any letter case."""
    result = {name.lower(): value for name, value in base.items()}
    for name, value in changes.items():
        before = result.get(name.lower())
        if isinstance(value, Mapping):
            value = merged(before if isinstance(before, Mapping) else {}, value)
        result[name.lower()] = value
    return result


@dataclasses.dataclass(frozen=True)
class Recipe:
    """All that the extension needs to know of a new group, other than how its ranks meet."""

    backend: str
    name: str
    timeout: timedelta
    settings: Settings
    global_ranks: list[int]
    time_to_join: timedelta | None = None

    @staticmethod
    def like(parent: Backend, suffix: str, options: object = None, **changes: Any) -> Recipe:
        settings = merged(settings_in(parent.options), settings_in(options))
        name = f"{parent.group_name}:{suffix}"
        inherited = Recipe(parent.name(), name, parent.options._timeout, settings, parent.global_ranks)
        return dataclasses.replace(inherited, **changes)

    def _with_defaults(self) -> dict[str, Any]:
        to_join = self.time_to_join or max(self.timeout, LEAST_TIME_TO_JOIN)
        waits = {"timeout": self.timeout.total_seconds(), "init_timeout": to_join.total_seconds()}
        return merged({"nccl_variables": "fabric", "wait": waits}, self.settings)

    def _wait(self, name: str) -> timedelta:
        """Weft itself refuses a setting that is no number."""
        waits = self._with_defaults()["wait"]
        seconds = waits[name] if isinstance(waits, Mapping) else None
        return timedelta(seconds=seconds) if isinstance(seconds, (int, float)) else self.timeout

    def all_settings(self) -> str:
        return json.dumps(self._with_defaults())

    def own_settings(self) -> str:
        return json.dumps(merged({}, self.settings))

    def call_timeout(self) -> timedelta:
        return self._wait("timeout")

    def join_timeout(self) -> timedelta:
        return self._wait("init_timeout") or LONGEST_WAIT_IN_A_STORE


def connect(recipe: Recipe, store: Store, rank: int, size: int) -> Backend:
    def make_id() -> bytes:
        return extension.unique_id(recipe.all_settings())

    unique_id = _rendezvous.share_id(store, rank, size, recipe.join_timeout(), make_id)
    return extension.create(recipe, unique_id, rank, size)


def create(backend: str, store: Store, rank: int, size: int, timeout: timedelta, options: object) -> Backend:
    _hooks.adapt_process_groups()
    if ready := ready_backend.get():
        ready_backend.set(None)
        return ready
    group = _hooks.group_in_making.get() or {}
    global_ranks = group.get("global_ranks_in_group") or range(size)
    recipe = Recipe(backend, group.get("group_name", ""), timeout, settings_in(options), list(global_ranks))
    return connect(recipe, store, rank, size)


# The extension calls the rest, for the methods of PyTorch's Backend that have their names.


def split(parent: Backend, store: Store, ranks: list[int], options: Any) -> Backend | None:
    """As with Gloo, only the ranks of the part need call."""
    if parent.rank() not in ranks:
        return None
    global_ranks = [parent.global_ranks[rank] for rank in ranks]
    recipe = Recipe.like(parent, "split", options, timeout=options._timeout, global_ranks=global_ranks)
    return connect(recipe, store, ranks.index(parent.rank()), len(ranks))


def merge(parent: Backend, store: Store, rank: int, size: int, options: Any) -> Backend:
    recipe = Recipe.like(parent, "merge", options, timeout=options._timeout, global_ranks=list(range(size)))
    return connect(recipe, store, rank, size)


def shrink(parent: Backend, excluded: list[int], flags: int, options: object) -> Backend:
    staying = [each for rank, each in enumerate(parent.global_ranks) if rank not in excluded]
    recipe = Recipe.like(parent, "shrunk", options, global_ranks=staying)
    return extension.shrink(recipe, parent, excluded, flags != 0)
