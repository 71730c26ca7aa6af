"""What a recording is made of."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, final

import attrs

from .._core import Origin, Phase

if TYPE_CHECKING:
    import weakref
    from types import FunctionType

# Where each kind of work waits: in a queue of the drain, or for a phase.
TICKS, MICROTASKS = "ticks", "microtasks"
QUEUES: dict[str, str | Phase] = {
    "main": Phase.MAIN,
    "tick": TICKS,
    **dict.fromkeys(["microtask", "then", "promise", "await", "task"], MICROTASKS),
    **dict.fromkeys(["timeout", "interval"], Phase.TIMERS),
    "pending": Phase.PENDING,
    "idle": Phase.IDLE,
    "prepare": Phase.PREPARE,
    **dict.fromkeys(["watcher", "io", "thread", "threadsafe"], Phase.POLL),
    "immediate": Phase.CHECK,
    "close": Phase.CLOSE,
}
JOBS = frozenset(kind for kind, queue in QUEUES.items() if queue in (TICKS, MICROTASKS))


@attrs.define(eq=False)
class Ticket:
    """One stay in a queue. A handle that repeats gets a new ticket after each run."""

    kind: str
    name: str
    origin: Origin | None
    function: weakref.ref[FunctionType] | None
    delay: float | None
    loop: int
    serial: int  # Tickets are numbered as they are issued.
    issued: float
    phase: Phase
    iteration: int
    cause: Event | None
    issuer: int | None  # The event that was running: for a repeat, the last run.
    task: int | None  # If no event was running, the trio task that was, by number.
    since: int  # The first event after which this is in its queue.
    deadline: float | None = None
    awaited_at_startup: bool = False
    witnessed: bool = True  # False if the recording never saw it being queued.


@final
@attrs.define(eq=False, repr=False)
class Event:
    """One run of a callback, a tick, a microtask or a task's turn; or the clearing of one.

    Attributes:
        index: Its number in the recording, from 0. Dropping older events does not change it.
        kind: ``"main"``, ``"tick"``, ``"microtask"``, ``"then"``, ``"promise"``, ``"await"``,
            ``"task"``, ``"timeout"``, ``"interval"``, ``"pending"``, ``"idle"``,
            ``"prepare"``, ``"watcher"``, ``"io"``, ``"thread"``, ``"threadsafe"``,
            ``"immediate"`` or ``"close"``.
        name: The callback's name.
        phase: The `~phasetrio.Phase`. A drain counts as the phase that it follows.
        iteration: The loop's iteration, or 0 in the main script.
        loop: Which of the recorded loops it was in, from 1.
        start: Real seconds since the recording began.
        duration: Real seconds that it ran for.
        time: When it started, by `trio.current_time`.
        origin: The `~phasetrio.Origin` that scheduled it, if the program's own code did.
        cause: The event that scheduled it; for a promise's handler, the one that put it in
            the queue. None if a plain trio task did, or that was before the recording.
        delay: A timer's delay in seconds, otherwise None.
        late: Seconds on trio's clock between a timer's deadline and its start, otherwise None.
        cleared: True if this is no run, but the moment at which the callback was cancelled.
        cleared_by: The event that cleared it, if one did.
    """

    index: int
    kind: str
    name: str
    phase: Phase
    iteration: int
    loop: int
    start: float
    duration: float
    time: float
    origin: Origin | None
    cause: Event | None
    delay: float | None
    late: float | None
    cleared: bool
    cleared_by: Event | None
    _ticket: Ticket

    @property
    def filename(self) -> str | None:
        """The file of `origin`."""
        return self.origin and self.origin.filename

    @property
    def lineno(self) -> int | None:
        """The line of `origin`."""
        return self.origin and self.origin.lineno

    def __repr__(self) -> str:
        when = "cleared in" if self.cleared else "in"
        return f"<Event {label(self)} {when} {self.phase.value}, iteration {self.iteration}>"


def printable(text: str) -> str:
    """Escape whatever could break a line or drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def label(event: Event) -> str:
    return f"#{event.index} {event.kind} {printable(event.name)}"


def place(origin: Origin | None) -> str:
    return printable(f"{os.path.basename(origin.filename)}:{origin.lineno}") if origin else ""


def milliseconds(seconds: float) -> str:
    return f"{round(seconds * 1000, 2):.10g} ms"


def dropped_notice(dropped: int, limit: int) -> str:
    oldest = "oldest event was" if dropped == 1 else f"{dropped:,} oldest events were"
    return f"The {oldest} dropped, to keep to the limit of {limit:,}."
