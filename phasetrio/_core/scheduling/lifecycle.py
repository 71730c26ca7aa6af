"""The states of a scope, and the ways between them."""

from __future__ import annotations

import enum


class State(enum.IntEnum):
    """In order, so that ``state >= CANCELLED`` reads as "cancelled, or further on"."""

    OPEN = enum.auto()

    # In both of these the scope is *stopped*: its handles have been cancelled, and new ones
    # are dead. Close callbacks, tasks and jobs play out.
    FINISHED = enum.auto()  # Nothing ref'd was left.
    CANCELLED = enum.auto()  # Its suspended async functions are aborted too.

    SEALED = enum.auto()  # `then` handlers are skipped, and whatever still waits is aborted.
    CLOSED = enum.auto()  # Its keeper has gone, and scheduling is an error.


class Change(enum.Enum):
    RAN_OUT_OF_WORK = enum.auto()
    CANCEL = enum.auto()
    LAST_HANDLE_LEFT = enum.auto()
    CLOSE = enum.auto()
    MORE_CLEAN_UP = enum.auto()  # In a nursery that is cancelled, but is still unwinding.

    __hash__ = object.__hash__


OPEN, FINISHED, CANCELLED, SEALED, CLOSED = State

# A change leaves alone any state that is not listed for it.
TRANSITIONS: dict[Change, dict[State, State]] = {
    Change.RAN_OUT_OF_WORK: {OPEN: FINISHED},
    Change.CANCEL: {OPEN: CANCELLED, FINISHED: CANCELLED},
    Change.LAST_HANDLE_LEFT: {FINISHED: SEALED, CANCELLED: SEALED},
    Change.CLOSE: dict.fromkeys(State, CLOSED),
    Change.MORE_CLEAN_UP: {CLOSED: CANCELLED},
}
