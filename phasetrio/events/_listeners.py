"""The listeners of one event.

A listener may add or remove others, and an `emit` that is under way must not notice. Copying the
list at each `emit` would be slow. So a few listeners are a tuple, which a change replaces. That
would make adding many listeners quadratic, so many are a `ManyListeners`, which changes in place.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from typing import TypeAlias, final

from .. import _core

Listener: TypeAlias = Callable[..., object]
Listeners: TypeAlias = "tuple[Listener, ...] | ManyListeners"

_MOST_IN_A_TUPLE = 32


class Wrapper:
    """An entry that stands for `listener`, and is found by either."""

    def __init__(self, listener: Listener) -> None:
        _core.check_callable(listener)
        self.listener = listener

    def __call__(self, *args: object) -> object:
        return self.listener(*args)


def original(entry: Listener) -> Listener:
    return entry.listener if isinstance(entry, Wrapper) else entry


def _matches(entry: Listener, listener: Listener) -> bool:
    # Equality, since each mention of a bound method makes a new object.
    return entry is listener or original(entry) == listener


def _key(listener: Listener) -> Hashable:
    """Listeners that cannot be hashed share the key None, and are found by a search."""
    try:
        hash(listener)
    except TypeError:
        return None
    return listener


class _Place:
    """One entry's place in the order. The same entry may have several."""

    __slots__ = ("entry", "groups")

    def __init__(self, entry: Listener, groups: dict[Hashable, _Places]) -> None:
        self.entry = entry
        self.groups = groups


_Places: TypeAlias = OrderedDict[_Place, None]


@final
class ManyListeners:
    """Entries in order, and grouped by each listener that would match them."""

    def __init__(self, entries: tuple[Listener, ...]) -> None:
        self._order: _Places = OrderedDict()
        self._groups: dict[Hashable, _Places] = {}
        self._snapshot: list[Listener] | None = None
        for entry in entries:
            self.add(entry, first=False)

    def __len__(self) -> int:
        return len(self._order)

    def __iter__(self) -> Iterator[Listener]:
        if self._snapshot is None:
            # From a copy, since the collector may drop an `EventStream` at any moment.
            self._snapshot = [place.entry for place in list(self._order)]
        return iter(self._snapshot)

    def add(self, entry: Listener, *, first: bool) -> None:
        keys = (_key(entry), _key(original(entry)))
        place = _Place(entry, {key: self._groups.setdefault(key, OrderedDict()) for key in keys})
        for places in (self._order, *place.groups.values()):
            places[place] = None
            places.move_to_end(place, last=not first)
        self._snapshot = None

    def remove_last(self, listener: Listener) -> Listener | None:
        place = next(self._matching(listener), None)
        if place is None:
            return None
        del self._order[place]
        for key, group in place.groups.items():
            del group[place]
            if not group:
                self._groups.pop(key, None)
        self._snapshot = None
        return place.entry

    def count(self, listener: Listener) -> int:
        if _key(listener) is None:
            return sum(1 for _ in self._matching(listener))
        return len(self._groups.get(listener, ()))

    def _matching(self, listener: Listener) -> Iterator[_Place]:
        group = self._groups.get(_key(listener), ())
        return (place for place in reversed(group) if _matches(place.entry, listener))


def with_entry(listeners: Listeners, entry: Listener, *, first: bool) -> Listeners:
    if isinstance(listeners, tuple):
        if len(listeners) < _MOST_IN_A_TUPLE:
            return (entry, *listeners) if first else (*listeners, entry)
        listeners = ManyListeners(listeners)
    listeners.add(entry, first=first)
    return listeners


def without_last(listeners: Listeners, listener: Listener) -> tuple[Listeners, Listener | None]:
    """What is left, and the last entry that matched, if any did."""
    if not isinstance(listeners, tuple):
        return listeners, listeners.remove_last(listener)
    for index in reversed(range(len(listeners))):
        if _matches(listeners[index], listener):
            return listeners[:index] + listeners[index + 1 :], listeners[index]
    return listeners, None


def count_matches(listeners: Listeners, listener: Listener) -> int:
    if isinstance(listeners, tuple):
        return sum(_matches(entry, listener) for entry in listeners)
    return listeners.count(listener)
