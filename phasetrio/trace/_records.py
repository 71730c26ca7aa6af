"""`QueueRecord`: what a recording knows of how an event came to be queued.

An `Event` says what ran, and when. To explain an order, `why` also needs to know when each piece
of work joined its queue and what put it there. So a record is made when work is queued, and
gets its event when the work starts.
"""

from __future__ import annotations

import enum
import math
from typing import TYPE_CHECKING, NamedTuple

import attrs

from .._core import Origin, Phase

if TYPE_CHECKING:
    import weakref
    from types import FunctionType

    from ._events import Event

# Where each kind of work waits: in a queue of the drain, for a phase, or for trio.
TICKS, MICROTASKS, TASKS = "ticks", "microtasks", "tasks"
QUEUES: dict[str, str] = {
    "main": "main",
    "tick": TICKS,
    **dict.fromkeys(["microtask", "then", "promise", "await", "task"], MICROTASKS),
    **dict.fromkeys(["timeout", "interval"], "timers"),
    "pending": "pending",
    "idle": "idle",
    "prepare": "prepare",
    **dict.fromkeys(["watcher", "io", "thread", "threadsafe", "signal"], "poll"),
    "immediate": "check",
    "close": "close",
    "step": TASKS,
}
JOBS = frozenset(kind for kind, queue in QUEUES.items() if queue in (TICKS, MICROTASKS))


class Wake(enum.StrEnum):
    """What let a task take a step."""

    START = enum.auto()
    EVENT = enum.auto()
    CHECKPOINT = enum.auto()
    PASSED = enum.auto()  # A checkpoint in a wait for something that was already there.
    LOCK = enum.auto()
    DEADLINE = enum.auto()
    OUTSIDE = enum.auto()  # I/O, a thread or a signal.
    UNSEEN = enum.auto()  # Code that is not recorded, such as the library's.


@attrs.define(eq=False)
class Join:
    """The end of a nursery's block, which comes after all the work in it."""

    index: int | None = None  # The first event of the block's task that is known to follow it.


class Fault(NamedTuple):
    what: str
    error: BaseException


RAISED = "raised"
REJECTED = "rejected, unhandled, with"
REJECTION_FOLLOWED = "followed by an unhandled rejection:"


def microseconds(seconds: float) -> int:
    return round(seconds * 1e6)


def due_at(deadline: float | None) -> int | None:
    return None if deadline is None or math.isinf(deadline) else microseconds(deadline)


@attrs.define(eq=False, kw_only=True)
class QueueRecord:
    """One wait in a queue. A handle gets a new record after each run, and at each refresh.

    It refers to other events by index, since a reference would keep a dropped event alive. Times
    on trio's clock are whole microseconds, so that the page computes with exactly the same numbers.
    """

    kind: str
    name: str
    origin: Origin | None = None
    function: weakref.ref[FunctionType] | None = None
    delay: float | None = None
    is_wrapper: bool = False  # The callback is the library's, and may call one of the user's.
    is_turn: bool = False  # A *turn* is a step of a trio task that the drain waits for.
    heard: str = ""  # What such a callback emitted.

    # How it was queued.
    serial: int
    set_at: int
    due: int | None = None
    run: int
    thread: int
    loop: int = 0
    phase: Phase = Phase.MAIN
    iteration: int = 0
    seen_queued: bool = True  # False if the recording never saw it being queued.
    awaited_at_startup: bool = False
    startup: int = 0  # The loop's, if this was queued before its first phase.
    wake: Wake | None = None

    # What led to it.
    cause: Event | None = None
    queued_by: int | None = None  # What was running; failing that, the last run or the last step.
    scheduler: int | None = None  # The task that was running, if no event was.
    series: int | None = None  # Shared by the runs of one handle.
    previous: int | None = None  # The last event of the same task.
    rival: int | None = None  # Where the task that handed over a lock had asked for it.
    join: Join | None = None
    waited_in: str = ""  # Before a step: "lock", "semaphore", "event", "send" or "receive",
    waited_on: int | None = None  # and the `id` of the object.
    backlog: int = 0  # Of a channel, once the wait began: sends less receives, blocked or not.
    timeout: int | None = None  # When a deadline would have ended that wait.
    locks_held: int = 0  # By its task when it ended, less any that it was asking for.

    # When it was in its queue.
    waiting_by: int  # Every event from this one on began with it there.
    since: int  # The page shows it there once this event has run,
    until: int | None = None  # and, if it left without an event, no longer once this one has.

    # What became of it.
    event: Event = attrs.field(init=False)
    callers: tuple[Origin, ...] = ()  # Of the line at which its task next waits, innermost first.
    cleared_at: Origin | None = None
    faults: tuple[Fault, ...] = ()
