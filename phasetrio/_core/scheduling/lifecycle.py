"""The states of a scope, and the transitions between them.

A scope cannot exit the moment that it is cancelled, or runs out of work. Its tasks must unwind
and its close callbacks must run, and those may queue jobs and settle promises. So it ends in
stages, each of which allows less than the one before::

    OPEN ──> FINISHED ──┐
      │         │       ├──> SEALED ──> CLOSED
      └────> CANCELLED ─┘

OPEN       Anything may be scheduled.
FINISHED   Nothing ref'd was left, so its unref'd handles have been cancelled. A new handle is
           cancelled at once, but jobs and close callbacks still run.
CANCELLED  The same, and `AbortError` is thrown into its suspended async functions.
SEALED     Its last handle has gone. `then` handlers are skipped, and what still waits is aborted.
CLOSED     Its cancel watcher is leaving or has left, and scheduling is an error.

A scope in any state but OPEN is *stopped*. A crash closes a scope from any state, and so does the
closing of its nursery. Only a nursery's scope can leave CLOSED again: see MORE_CLEAN_UP.
"""

from __future__ import annotations

import enum


class Stage(enum.IntEnum):
    """They are in order, so ``state >= CANCELLED`` means "cancelled, or further on"."""

    OPEN = enum.auto()
    FINISHED = enum.auto()
    CANCELLED = enum.auto()
    SEALED = enum.auto()
    CLOSED = enum.auto()


class Change(enum.Enum):
    RAN_OUT_OF_WORK = enum.auto()
    CANCEL = enum.auto()
    LAST_HANDLE_LEFT = enum.auto()
    CLOSE = enum.auto()
    # The scope of a cancelled nursery closes early, while the nursery's tasks are unwinding.
    # If one of them schedules something in a `finally` block, the scope has to clean up again.
    MORE_CLEAN_UP = enum.auto()

    __hash__ = object.__hash__  # Enum's own is written in Python, and is slow.


OPEN, FINISHED, CANCELLED, SEALED, CLOSED = Stage

# A change has no effect in a state that is not listed for it.
TRANSITIONS: dict[Change, dict[Stage, Stage]] = {
    Change.RAN_OUT_OF_WORK: {OPEN: FINISHED},
    Change.CANCEL: {OPEN: CANCELLED, FINISHED: CANCELLED},
    Change.LAST_HANDLE_LEFT: {FINISHED: SEALED, CANCELLED: SEALED},
    Change.CLOSE: dict.fromkeys(Stage, CLOSED),
    Change.MORE_CLEAN_UP: {CLOSED: CANCELLED},
}
