"""Finds the event that a user means."""

from __future__ import annotations

import difflib
from typing import TYPE_CHECKING

from .._core import name_of
from ._code import function_behind
from ._events import Event

if TYPE_CHECKING:
    from ._tickets import Ticket


def find_ticket(tickets: list[Ticket], key: object) -> Ticket:
    if isinstance(key, Event):
        position = key.index - tickets[0].event.index if tickets else -1
        if not (0 <= position < len(tickets) and tickets[position].event is key):
            raise LookupError(f"{key!r} is not in this trace: it was dropped, or is another's")
        return tickets[position]
    if isinstance(key, int):
        return _by_index(tickets, key)
    if isinstance(key, str):
        found = [each for each in tickets if each.event.name == key]
        found = found or [each for each in tickets if each.event.name.endswith(f".{key}")]
    elif callable(key):
        found = _by_function(tickets, key)
    else:
        raise TypeError(f"expected an event, its index, a callback or its name, not {key!r}")
    if not found:
        raise LookupError(_not_found(tickets, name_of(key)))
    return min(found, key=lambda ticket: ticket.event.cleared)


def _by_index(tickets: list[Ticket], index: int) -> Ticket:
    if not tickets:
        raise LookupError(f"there is no event #{index}: the trace is empty")
    first, last = tickets[0].event.index, tickets[-1].event.index
    if first <= index <= last:
        return tickets[index - first]
    if -len(tickets) <= index < 0:
        return tickets[index]
    raise LookupError(f"there is no event #{index}: the trace has #{first} to #{last}")


def _by_function(tickets: list[Ticket], fn: object) -> list[Ticket]:
    name, function = name_of(fn), function_behind(fn)
    task_name = function and f"{function.__module__}.{function.__qualname__}"  # As trio makes it.
    # A task, or a callable that is no Python function, is known by its name alone.
    return [
        each
        for each in tickets
        if each.event.name in (name, task_name)
        and (not each.function or each.function() is function)
    ]


def _not_found(tickets: list[Ticket], name: str) -> str:
    message = f"no event in this trace is a run of {name!r}"
    if close := difflib.get_close_matches(name, {each.event.name for each in tickets} - {name}, 1):
        message += f". Did you mean {close[0]!r}?"
    if tickets and (dropped := tickets[0].event.index):
        message += f" (The oldest {dropped:,} were dropped.)"
    return message
