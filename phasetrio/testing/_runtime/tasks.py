"""What the scheduler knows of each of trio's tasks."""

from __future__ import annotations

import enum
from typing import TYPE_CHECKING

import attrs

from .waits import name_task

if TYPE_CHECKING:
    from trio.lowlevel import Task

    from .._search.schedule import ChoiceId, Kind


class Role(enum.Enum):
    TRIO = enum.auto()
    LOOP = enum.auto()
    HARNESS = enum.auto()  # It runs the program, a test or a fixture.
    USER = enum.auto()


TRIO, LOOP, HARNESS, USER = Role


@attrs.define(eq=False)
class Tracked:
    task: Task
    role: Role
    # The main script is 1, and later tasks follow it. Earlier ones, such as fixtures, count down
    # from -1. The loop's and trio's are 0: no schedule names them.
    number: int = 0
    age: int = 0  # The lower goes first by default.
    steps: int = 0

    def place(self, kind: Kind) -> ChoiceId:
        """That of a choice about its next step."""
        return kind, self.number, self.steps + 1

    def __str__(self) -> str:
        return name_task(self.task) if self.number else "the loop"
