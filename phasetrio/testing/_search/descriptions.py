"""What a choice did, and when and where, in the user's terms. `_explorer/details.py` prints it."""

from __future__ import annotations

from pathlib import PurePath
from typing import NamedTuple

import attrs

_LONGEST_NAME = 80


def seconds(time: float) -> str:
    return f"{round(time, 6):.12g} s"


class Line(NamedTuple):
    filename: str
    lineno: int
    function: str

    @property
    def place(self) -> str:
        return f"{PurePath(self.filename).name}:{self.lineno}"

    def __str__(self) -> str:
        return f"{self.place} in `{self.function}`"


@attrs.frozen
class TaskAt:
    """A task, and the user's lines on its stack, innermost first. A loop's tasks have number 0."""

    number: int
    name: str
    stack: tuple[Line, ...] = ()
    host: str | None = None  # On a simulated network.

    def __str__(self) -> str:
        name = self.name if len(self.name) <= _LONGEST_NAME else f"{self.name[:_LONGEST_NAME]}..."
        where = "" if self.host is None else f" on {self.host}"
        return f"task {self.number} `{name}`{where}" if self.number else "the loop"


@attrs.frozen
class Moment:
    """A point in a run. `task` is None between two steps."""

    time: float = 0.0
    pass_number: int = 0
    task: TaskAt | None = None


@attrs.frozen
class Description:
    """A source may give a plain phrase instead, if the choice is about the task that is running.

    Attributes:
        phrase: For the one-line explanation. It makes sense alone.
        action: For the details, where it follows the task and its line.
        task: Whom the choice is about.
        time: When it takes effect, if that is later than it was made.
        cancelled: Each task that it cancelled.
        raised_at: The lines that `Cancelled` came out of. A task that has been woken already, or
            is shielded, goes on for a while first.
    """

    phrase: str
    action: str = attrs.Factory(lambda self: self.phrase, takes_self=True)
    task: TaskAt | None = None
    time: float | None = None
    cancelled: tuple[TaskAt, ...] = ()
    raised_at: tuple[Line, ...] = ()


@attrs.define
class NetworkEvent:
    """A packet that was sent on a simulated network, or a crash, a restart or a partition.

    Attributes:
        task: The number of the task that caused it. None if the network itself did.
        subject: Such as "web:20001 -> db:80".
        fate: What then happened to a packet on its way, such as "delayed".
        ends: How and when its way ended, such as "arrived". A repeated datagram has two.
        is_fault: Whether it is more than a packet that went as usual.
    """

    time: float
    pass_number: int
    task: int | None
    subject: str
    what: str
    fate: list[str] = attrs.Factory(list)
    ends: list[tuple[str, float]] = attrs.Factory(list)
    is_fault: bool = False
    is_packet: bool = True
