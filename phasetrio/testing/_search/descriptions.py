"""What a choice did, and when and where, in the user's terms. `_explorer/details.py` prints it."""

from __future__ import annotations

from pathlib import PurePath
from typing import NamedTuple

import attrs

_LONGEST_NAME = 80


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

    def __str__(self) -> str:
        name = self.name if len(self.name) <= _LONGEST_NAME else f"{self.name[:_LONGEST_NAME]}..."
        return f"task {self.number} `{name}`" if self.number else "the loop"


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
