"""Finds the event that a user means."""

from __future__ import annotations

import difflib
from typing import TYPE_CHECKING

from .._core import name_of
from ._code import function_behind
from ._events import Event

if TYPE_CHECKING:
    from ._records import QueueRecord


def find_record(records: list[QueueRecord], key: object) -> QueueRecord:
    if isinstance(key, Event):
        position = key.index - records[0].event.index if records else -1
        if not (0 <= position < len(records) and records[position].event is key):
            raise LookupError(f"{key!r} is not in this trace: it was dropped, or is another's")
        return records[position]
    if isinstance(key, int):
        return _by_index(records, key)
    if isinstance(key, str):
        found = [each for each in records if each.event.name == key]
        found = found or [each for each in records if each.event.name.endswith(f".{key}")]
    elif callable(key):
        found = _by_function(records, key)
    else:
        raise TypeError(f"expected an event, its index, a callback or its name, not {key!r}")
    if not found:
        raise LookupError(_not_found(records, name_of(key)))
    return min(found, key=lambda record: record.event.cleared)


def _by_index(records: list[QueueRecord], index: int) -> QueueRecord:
    if not records:
        raise LookupError(f"there is no event #{index}: the trace is empty")
    first, last = records[0].event.index, records[-1].event.index
    if first <= index <= last:
        return records[index - first]
    if -len(records) <= index < 0:
        return records[index]
    raise LookupError(f"there is no event #{index}: the trace has #{first} to #{last}")


def _by_function(records: list[QueueRecord], fn: object) -> list[QueueRecord]:
    name, function = name_of(fn), function_behind(fn)
    task_name = function and f"{function.__module__}.{function.__qualname__}"  # As trio makes it.
    # A task, or a callable that is no Python function, is known by its name alone.
    return [
        each
        for each in records
        if each.event.name in (name, task_name)
        and (not each.function or each.function() is function)
    ]


def _not_found(records: list[QueueRecord], name: str) -> str:
    message = f"no event in this trace is a run of {name!r}"
    if close := difflib.get_close_matches(name, {each.event.name for each in records} - {name}, 1):
        message += f". Did you mean {close[0]!r}?"
    if records and (dropped := records[0].event.index):
        message += f" (The oldest {dropped:,} were dropped.)"
    return message
