"""What the scheduler knows of each of trio's tasks, and of one pass over them."""

from __future__ import annotations

import enum
from typing import TYPE_CHECKING

import attrs

from ..._simulation import host_name
from .._search.descriptions import TaskAt
from .waits import name_task, short_name, site_of, users_stack

if TYPE_CHECKING:
    from collections.abc import Hashable

    from trio.lowlevel import Task

    from .._search.kinds import ChoiceKind
    from .._search.points import Pick
    from .._search.schedule import ChoiceId


class Role(enum.Enum):
    TRIO = enum.auto()  # One of the two tasks that trio starts for itself.
    LOOP = enum.auto()  # One of a phasetrio loop's own tasks.
    RUNNER = enum.auto()  # It belongs to a test runner, and at times runs a test or a fixture.
    USER = enum.auto()


TRIO, LOOP, RUNNER, USER = Role


@attrs.define(eq=False)
class Tracked:
    task: Task
    role: Role
    # The main script is 1, and later tasks follow it. Earlier ones, such as fixtures, count down
    # from -1. The loop's and trio's are 0: no schedule names them.
    number: int = 0
    age: int = 0  # The lower goes first by default.
    steps: int = 0
    is_varied: bool = True  # If not, it steps first in each pass and never lags.

    def next_id(self, kind: ChoiceKind) -> ChoiceId:
        """The id of a choice about its next step."""
        return kind, self.number, self.steps + 1

    def site(self) -> Hashable:
        return site_of(self.task)

    def at(self) -> TaskAt:
        task = self.task
        return TaskAt(self.number, short_name(task), users_stack(task), host_name(task.context))

    def __str__(self) -> str:
        return name_task(self.task) if self.number else "the loop"


@attrs.define
class Pass:
    """One pass of trio's scheduler, while it is being decided.

    Attributes:
        trios: Trio's own runnable tasks. They step first.
        others: All other runnable tasks. One that is taken out waits for a later pass.
        follows_idle: Whether every task was asleep just before this pass.
        follows_loop_work: Whether a loop and the user's code dealt with each other in the last.
        users: Once it is decided, those that step and are in the user's code, oldest first.
        slots: Once it is decided, where among those each of the rest was put.
    """

    trios: list[Task]
    others: list[Tracked]
    follows_idle: bool
    follows_loop_work: bool = False
    users: list[Tracked] = attrs.Factory(list)
    slots: list[Pick] = attrs.Factory(list)
