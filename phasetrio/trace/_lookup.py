"""Finds the event that a user means."""

from __future__ import annotations

import difflib
from functools import partial

from .._core import name_of
from ._events import Event


def find_event(events: list[Event], key: object) -> Event:
    if isinstance(key, Event):
        if key not in events:
            raise LookupError(f"{key!r} is not in this trace: it was dropped, or is another's")
        return key
    if isinstance(key, int):
        return _by_index(events, key)
    if isinstance(key, str):
        found = [event for event in events if event.name == key]
        found = found or [event for event in events if event.name.endswith(f".{key}")]
    elif callable(key):
        found = _by_function(events, key)
    else:
        raise TypeError(f"expected an event, its index, a callback or its name, not {key!r}")
    if not found:
        raise LookupError(_not_found(events, name_of(key)))
    return min(found, key=lambda event: event.cleared)


def _by_index(events: list[Event], index: int) -> Event:
    if not events:
        raise LookupError(f"there is no event #{index}: the trace is empty")
    first, last = events[0].index, events[-1].index
    if first <= index <= last:
        return events[index - first]
    if -len(events) <= index < 0:
        return events[index]
    raise LookupError(f"there is no event #{index}: the trace has #{first} to #{last}")


def _by_function(events: list[Event], fn: object) -> list[Event]:
    while isinstance(fn, partial):
        fn = fn.func
    name, function = name_of(fn), getattr(fn, "__func__", fn)
    # A task's turn, or a callable that is no Python function, is known by its name alone.
    return [
        event
        for event in events
        if event.name == name
        and (not event._ticket.function or event._ticket.function() is function)
    ]


def _not_found(events: list[Event], name: str) -> str:
    message = f"no event in this trace is a run of {name!r}"
    if close := difflib.get_close_matches(name, {event.name for event in events} - {name}, n=1):
        message += f". Did you mean {close[0]!r}?"
    if events and events[0].index:
        message += f" (The oldest {events[0].index:,} were dropped.)"
    return message
