"""The base classes of everything that a loop runs.

There are two kinds of work. A *handle* waits for one of the phases, can be cancelled, and holds
its scope open; see `handle.py`. A *job* is a tick or a microtask, which the drain runs as soon
as the current callback has ended; see `drain.py`.

Some of these objects are public, so what the loop needs of them has private names.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, Protocol

from ..base.origins import Origin, name_of

if TYPE_CHECKING:
    from ..base.kinds import WorkKind
    from .scope import ScopeState


class Work:
    __slots__ = ()

    _kind: ClassVar[WorkKind]
    _scope: ScopeState
    _origin: Origin | None

    def _subject(self) -> object:
        """What to name this after: the user's function, or a string to show in its place."""
        raise NotImplementedError

    def _delay(self) -> float | None:
        """A timer's delay, in seconds."""
        return None

    def _error_notes(self, fn: object) -> tuple[str, ...]:
        """The notes for an error that `fn` has just raised."""
        note = f"Raised by {name_of(fn)} ({self._kind}) in the {self._scope.loop.phase.value} phase"
        return (note, f"Scheduled at {self._origin}") if self._origin else (note,)


class Job(Work):
    __slots__ = ()

    # True if `_run` only wakes a task, and so calls no function of the user's.
    _wakes_a_task = False

    def _run(self) -> None:
        raise NotImplementedError

    def _abandon(self) -> None:
        """For a job that is waiting for a promise: its scope or its loop has ended first."""


class AnyPromise(Protocol):
    """What this folder needs of a promise. Promises are built on it, so it cannot import them."""

    _scope: ScopeState

    def _report_if_unhandled(self) -> None: ...
    def _loop_ended(self) -> None: ...
