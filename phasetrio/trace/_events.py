"""`Event`, and how its parts are put into words."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, final

import attrs

if TYPE_CHECKING:
    from .._core import Origin, Phase

_LONGEST_MESSAGE = 200
# A terminal's colours and cursor movements, and its titles and links.
_ESCAPES = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\)|[ -/]*[0-~])")


@final
@attrs.define(eq=False, repr=False)
class Event:
    """One run of a callback, a tick or a microtask, the clearing of one, or a step of a task.

    Attributes:
        index: Its number in the recording, from 0. Dropping older events does not change it.
        kind: ``"main"``, ``"tick"``, ``"microtask"``, ``"then"``, ``"promise"``, ``"await"``,
            ``"task"``, ``"timeout"``, ``"interval"``, ``"pending"``, ``"idle"``,
            ``"prepare"``, ``"watcher"``, ``"io"``, ``"signal"``, ``"thread"``, ``"threadsafe"``,
            ``"immediate"``, ``"close"`` or ``"step"``.
        name: The name of the callback, of a socket's listener, or of a step's task.
        phase: The `~phasetrio.Phase`. A drain counts as the phase that it follows. A step is in
            no phase, and has the `loop`, `iteration` and `phase` of its run's oldest open loop.
        iteration: The loop's iteration, or 0 in the main script.
        loop: Which of the recorded loops it was in, from 1; or 0 for a step with no loop open.
        start: Real seconds since the recording began.
        duration: Real seconds that it ran for.
        time: When it started, by `trio.current_time`.
        origin: The `~phasetrio.Origin` that scheduled it, if the program's own code did. For a
            step, the same as `waits_at`.
        cause: The event that scheduled it; for a promise's handler, the one that put it in
            the queue; for a step, the one that woke or started its task. None if no event did.
        delay: A timer's delay in seconds, otherwise None.
        late: Seconds on trio's clock between its deadline and its start, for a timer or for a
            step that a deadline woke. Otherwise None.
        cleared: True if this is no run, but the moment at which the callback was cancelled.
        cleared_by: The event that cleared it, if one did.
        error: What it raised, whether or not that was then handled. Cancellation is no error.
        task: For a step, or a task's turn in a loop, a number that is the task's alone.
        waits_at: With ``tasks=True``, the `~phasetrio.Origin` at which that task next waits.
        gc_time: The seconds of `duration` that went to Python's garbage collector.
        host: The name of its host on a simulated network, or None.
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
    late: float | None = None
    cleared: bool = False
    cleared_by: Event | None = None
    error: BaseException | None = None
    task: int | None = None
    waits_at: Origin | None = None
    gc_time: float = 0.0
    host: str | None = None

    @property
    def filename(self) -> str | None:
        """The file of `origin`."""
        return self.origin and self.origin.filename

    @property
    def lineno(self) -> int | None:
        """The line of `origin`."""
        return self.origin and self.origin.lineno

    def __repr__(self) -> str:
        if self.kind == "step":
            return f"<Event {label(self)}>"
        when = "cleared in" if self.cleared else "in"
        return f"<Event {label(self)} {when} {self.phase.value}, iteration {self.iteration}>"


def printable(text: str) -> str:
    """Escape whatever could break a line or drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def without_escapes(text: str) -> str:
    return _ESCAPES.sub("", text)


def label(event: Event) -> str:
    return f"#{event.index} {event.kind} {name_with_host(event)}"


def name_with_host(event: Event) -> str:
    return printable(event.name if event.host is None else f"{event.name} on {event.host}")


def place(origin: Origin | None) -> str:
    return printable(f"{os.path.basename(origin.filename)}:{origin.lineno}") if origin else ""


def milliseconds(seconds: float) -> str:
    return f"{round(seconds * 1000, 2):.10g} ms"


def members(error: BaseException) -> list[BaseException]:
    """The errors in a group, however deep, or the one error that is no group."""
    if isinstance(error, BaseExceptionGroup):
        return [member for each in error.exceptions for member in members(each)]
    return [error]


def message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "(its str() failed)"


def summarize(error: BaseException, *, first_line: bool = False) -> str:
    """One line. A group's own message says nothing, so its first member speaks for it."""
    first, *others = members(error)
    message = message_of(first)
    if first_line:
        message = message.partition("\n")[0]
    if len(message) > _LONGEST_MESSAGE:
        message = f"{message[:_LONGEST_MESSAGE]}..."
    text = printable(f"{type(first).__name__}: {message}".removesuffix(": "))
    if others:
        return f"{text}, and {len(others)} more in a group"
    return text if first is error else f"{text}, in a group"


def dropped_notice(dropped: int, limit: int) -> str:
    oldest = "oldest event was" if dropped == 1 else f"{dropped:,} oldest events were"
    return f"The {oldest} dropped, to keep to the limit of {limit:,}."
