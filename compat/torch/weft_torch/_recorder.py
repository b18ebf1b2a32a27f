"""Adds Weft's calls to the dumps of PyTorch's flight recorder."""

from __future__ import annotations

import json
import pickle
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

Dump = dict[str, Any]


class Group(NamedTuple):
    name: str
    description: str
    ranks: list[int]
    last_enqueued: int
    last_completed: int


class Entry(NamedTuple):
    group: int
    title: str
    collective: int
    sequence: int
    created_ns: int
    timeout_ms: int
    input: tuple[str, list[int]] | None
    output: tuple[str, list[int]] | None
    thread: int
    frames: list[tuple[str, str, int]]
    is_retired: bool
    has_completed: bool


def _describe(entry: Entry, group: Group, group_id: int, is_json: bool) -> Dump:
    threads = {each.ident: each.name for each in threading.enumerate()}
    return {
        "pg_id": group_id,
        "process_group": (group.name, group.description),
        "thread_name": threads.get(entry.thread, ""),
        "thread_id": str(entry.thread),
        "collective_seq_id": entry.collective,
        "p2p_seq_id": 0,
        "op_id": entry.sequence,
        "profiling_name": entry.title,
        "time_created_ns": entry.created_ns,
        "input_sizes": [entry.input[1]] if entry.input else [],
        "input_dtypes": [entry.input[0]] if entry.input else [],
        "output_sizes": [entry.output[1]] if entry.output else [],
        "output_dtypes": [entry.output[0]] if entry.output else [],
        "state": "completed" if entry.has_completed else "scheduled",
        "time_discovered_started_ns": 0 if is_json else None,
        "time_discovered_completed_ns": 0 if is_json else None,
        "retired": entry.is_retired,
        "timeout_ms": entry.timeout_ms,
        "is_p2p": False,
    }


def _add_calls(dump: Dump, is_json: bool, with_calls: bool, with_frames: bool, only_active: bool) -> Dump:
    raw_groups, raw_entries = sys.modules["weft_torch._backend"].recorded_calls(with_calls and with_frames)
    groups = [Group(*each) for each in raw_groups]
    first_id = 1 + max(map(int, dump.setdefault("pg_status", {})), default=-1)  # after Gloo's groups
    number: Callable[[int], object] = str if is_json else int

    for index, group in enumerate(groups):
        if group.last_enqueued >= 0:
            config = {"name": group.name, "desc": group.description, "ranks": str(group.ranks)}
            dump.setdefault("pg_config", {})[group.name] = config
            dump["pg_status"][str(first_id + index)] = {
                "last_enqueued_collective": number(group.last_enqueued),
                "last_started_collective": number(-1),
                "last_completed_collective": number(group.last_completed),
            }
    if not with_calls or not raw_entries:
        return dump
    entries = dump.setdefault("entries", [])
    for entry in (Entry(*each) for each in raw_entries):
        if only_active and entry.is_retired:
            continue
        entries.append(_describe(entry, groups[entry.group], first_id + entry.group, is_json))
        if with_frames:
            entries[-1]["frames"] = [dict(zip(("name", "filename", "line"), each)) for each in entry.frames]
    entries.sort(key=lambda each: each["time_created_ns"])
    for index, each in enumerate(entries):
        each["record_id"] = index
    return dump


def dump_pickle(
    original: Callable[..., bytes],
    includeCollectives: bool | None = None,
    includeStackTraces: bool | None = None,
    onlyActive: bool | None = None,
) -> bytes:
    own = original(includeCollectives, includeStackTraces, onlyActive)
    if "weft_torch._backend" not in sys.modules:
        return own
    with_calls, with_frames = includeCollectives is not False, includeStackTraces is not False
    return pickle.dumps(_add_calls(pickle.loads(own), False, with_calls, with_frames, bool(onlyActive)))


def dump_json(
    original: Callable[..., bytes], includeCollectives: bool | None = None, onlyActive: bool | None = None
) -> bytes:
    own = original(includeCollectives, onlyActive)
    if "weft_torch._backend" not in sys.modules:
        return own
    with_calls = includeCollectives is not False
    return json.dumps(_add_calls(json.loads(own), True, with_calls, False, bool(onlyActive))).encode()
