"""Remembers the timers that cancelled scopes have dropped, for the report of a stuck run.

A timer belongs to the scope of whoever set it. If tasks in other scopes rely on it too, as with a
shared cache, they wait for ever once that scope is cancelled, and nothing else would say why.
"""

from __future__ import annotations

from collections import deque

from ..._core import Observer, Work, WorkKind, describe, is_in_cancelled_scope, kind_of
from .runaway import bullets

_KINDS = frozenset({WorkKind.TIMEOUT, WorkKind.INTERVAL, WorkKind.IMMEDIATE})
_MOST_LISTED = 5


class DroppedTimers(Observer):
    def __init__(self) -> None:
        self._latest: deque[object] = deque(maxlen=_MOST_LISTED)

    def cleared(self, work: Work) -> None:
        if kind_of(work) in _KINDS and is_in_cancelled_scope(work):
            self._latest.append(describe(work))

    def report(self) -> str:
        if not self._latest:
            return ""
        return (
            f"\nThe last timers that a scope's cancellation dropped:{bullets(self._latest)}\n"
            "A timer belongs to the scope of the code that set it. If other tasks rely on one, "
            "keep a scope that outlasts them, and use scope.set_timeout or scope.bind."
        )
