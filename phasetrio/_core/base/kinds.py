"""The phases of a loop, and the kinds of work that run in them."""

from __future__ import annotations

import enum
from typing import final


@final
class Phase(enum.Enum):
    """Where a loop is: in its main script, or in one of the phases of an iteration."""

    MAIN = "main"
    TIMERS = "timers"
    PENDING = "pending"
    IDLE = "idle"
    PREPARE = "prepare"
    POLL = "poll"
    CHECK = "check"
    CLOSE = "close"

    # Enum hashes the member's name in Python code, which every iteration would pay for.
    __hash__ = object.__hash__


class WorkKind(enum.StrEnum):
    """Users see these as strings, in errors, traces and `Handle.kind`."""

    MAIN = "main"

    TICK = "tick"
    MICROTASK = "microtask"
    THEN = "then"
    PROMISE = "promise"  # Only passes an outcome on.
    AWAIT = "await"
    TASK = "task"

    TIMEOUT = "timeout"
    INTERVAL = "interval"
    PENDING = "pending"
    IDLE = "idle"
    PREPARE = "prepare"
    WATCHER = "watcher"
    IO = "io"
    THREAD = "thread"
    THREADSAFE = "threadsafe"
    SIGNAL = "signal"
    IMMEDIATE = "immediate"
    CLOSE = "close"
    RESOURCE = "resource"

    __repr__ = str.__repr__
