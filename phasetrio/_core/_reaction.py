"""Reactions: the jobs that wait for a promise, and those that only pass its outcome on."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ._drain import Job
from ._errors import is_routine_abort

if TYPE_CHECKING:
    from ._promise import Promise

PENDING, FULFILLED, REJECTED = range(3)


class Reaction(Job):
    """A job that is queued when `_source` settles."""

    __slots__ = ()

    _source: Promise[Any]


class Adoption(Reaction):
    """Makes one promise follow another: one job to subscribe, and one to pass it on."""

    __slots__ = ("_follower", "_origin", "_owner", "_source", "_subscribed")
    _kind = "promise"

    def __init__(self, follower: Promise[Any], source: Promise[Any]) -> None:
        self._owner = follower._owner
        self._origin = None
        self._follower = follower
        self._source = source
        self._subscribed = False

    def _subject(self) -> object:
        return "(follows a returned promise)"

    def _run(self) -> None:
        if self._subscribed:
            self._follower._settle(self._source._state, self._source._value)
        else:
            self._subscribed = True
            self._source._subscribe(self)


class Afterwards(Reaction):
    """Passes an outcome on whole, notes and all, unless `finally_`'s function failed."""

    __slots__ = ("_origin", "_original", "_owner", "_result", "_source")
    _kind = "promise"

    def __init__(self, result: Promise[Any], original: Promise[Any]) -> None:
        self._owner = result._owner
        self._origin = None
        self._result = result
        self._original = original

    def _subject(self) -> object:
        return "(passes the outcome on)"

    def _run(self) -> None:
        source = self._source
        if source._state == FULFILLED:
            source = self._original
        elif is_routine_abort(source._value.error) and self._original._state == REJECTED:
            source = self._original  # A cancelled clean-up must not hide a real error.
        self._result._settle(source._state, source._value)
