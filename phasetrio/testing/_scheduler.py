"""Decides which of trio's runnable tasks step in each pass, and in what order.

The user's tasks are permuted. The tasks of the loop, and those of pytest-trio while they
are in no code of the user's, are *fixed*: they keep their order among themselves, and each
takes a slot among the user's. A loop's slot is varied only if it could have mattered.

The loop keeps its rules by counting passes. So while any task lags, the fixed tasks wait
too, and a task that waits in phasetrio's own code, as on a promise, never lags.
"""

from __future__ import annotations

import enum
import threading
from itertools import count
from operator import attrgetter
from typing import TYPE_CHECKING

import attrs
import trio
from trio.testing import MockClock, active_thread_count

from .._core import Observer, Work, is_own_task, kind_of
from ._arrivals import Arrivals
from ._choices import Canceller
from ._deadlines import Deadlines
from ._ordering import Ordering, Runnable
from ._outside import has_descriptors
from ._waits import all_tasks, is_in_users_code, waits_on_descriptor

if TYPE_CHECKING:
    from trio.lowlevel import Task

    from ._director import Director, Pick
    from ._guard import Guard

_FROM_OUTSIDE = frozenset({"io", "threadsafe", "signal"})


class _Role(enum.Enum):
    TRIO = enum.auto()
    LOOP = enum.auto()
    HARNESS = enum.auto()  # Runs the program, a test or a fixture.
    USER = enum.auto()


@attrs.define(eq=False)
class _Record(Runnable):
    role: _Role = attrs.field(kw_only=True)
    age: int = 0  # The loop's tasks all have 0, and come first.
    exited: bool = False


class Scheduler(trio.abc.Instrument, Observer):
    """Takes over once the run's main task has begun."""

    def __init__(
        self, director: Director, guard: Guard, *, exploring: bool, fixtures: bool
    ) -> None:
        self._director = director
        self.guard = guard
        self._exploring = exploring
        self._fixtures = fixtures
        self._ordering = Ordering(director)
        self._arrivals = Arrivals(director, guard.outside)
        self.canceller = Canceller(director)
        self.in_control = False

        clock = trio.lowlevel.current_clock()
        virtual = isinstance(clock, MockClock) and not clock.rate
        self._deadlines = Deadlines(director, clock) if exploring and virtual else None  # type: ignore[arg-type]
        if not virtual:
            director.lose_control("the real clock")

        self._main = trio.lowlevel.current_task()
        self._records = {task: _Record(task, 0, role=_Role.TRIO) for task in all_tasks()}
        self._current: _Record | None = _Record(self._main, -1, role=_Role.HARNESS, age=1)
        self._records[self._main] = self._current
        self._ages = count(2)
        self._numbers = count(-2, -1)
        self._threads = threading.active_count()

        self._rested = False  # No task was runnable, and none has stepped since.
        self._users: list[Runnable] = []
        self._turn: _Record | None = None  # Its step is part of a drain, and so in a set order.
        self._eventful = (
            False  # In this pass, the loop and the user's code had to do with each other.
        )
        self._free_step = False
        self._slots: list[Pick] = []
        self._eventful_slots: list[Pick] = []

    def script_begins(self) -> None:
        """Count from here, so that a schedule means the same in `replay` and under the mark."""
        if (record := self._current) is not None:
            record.number, record.steps = 1, 1
        self._numbers = count(2)
        if self._deadlines is not None:
            self._deadlines.script_begins()

    # Passes

    def arrange(self, batch: list[Task]) -> list[Task]:
        self.in_control = True
        self.guard.check()
        trios: list[_Record] = []
        records: list[_Record] = []
        for record in self._look_up(batch):
            (trios if record.role is _Role.TRIO else records).append(record)
        if self._exploring and active_thread_count():
            records = self._admit(records)
            if records and not self._arrivals.listening:
                trios = []
        order = self._arrange(records) if records else []
        return [each.task for each in (*trios, *order)]

    def _look_up(self, batch: list[Task]) -> list[_Record]:
        records = self._records
        new = [task for task in batch if task not in records]
        if self._fixtures:
            # pytest-trio starts a test and its fixtures from a set, in no stable order.
            for task in sorted(filter(self._is_mains_child, new), key=attrgetter("name")):
                self._register(task, _Role.HARNESS)
        for task in new:
            if task not in records:
                self._register(task, _Role.USER)
        return sorted((records[task] for task in batch), key=attrgetter("age"))

    def _is_mains_child(self, task: Task) -> bool:
        return task.parent_nursery is not None and task.parent_nursery.parent_task is self._main

    def _register(self, task: Task, role: _Role) -> None:
        if is_own_task(task):
            self._records[task] = _Record(task, 0, role=_Role.LOOP)
        else:
            self._records[task] = _Record(
                task, next(self._numbers), role=role, age=next(self._ages)
            )

    def _admit(self, records: list[_Record]) -> list[_Record]:
        racing = any(record.role is not _Role.LOOP for record in records)
        if racing or (self._deadlines is not None and self._deadlines.any_pending):
            self._director.lose_control("a thread")
        self._threads = threading.active_count()
        admitted = self._arrivals.admit([record.task for record in records], racing=racing)
        self._rested &= len(admitted) == len(records) and not self.guard.outside.jobs()
        return [self._records[task] for task in admitted]

    def _arrange(self, records: list[_Record]) -> list[Runnable]:
        eventful = self._end_pass()
        users: list[Runnable] = []
        fixed: list[Runnable] = []
        for record in records:
            role = record.role
            is_users = role is _Role.USER or (
                role is _Role.HARNESS and is_in_users_code(record.task)
            )
            (users if is_users else fixed).append(record)
        if not self._exploring:
            return fixed + users
        if threading.active_count() > self._threads:
            self._director.lose_control("a thread")
        deadlines, tasks = self._deadlines, [each.task for each in users]
        if deadlines is not None and deadlines.stall(tasks, len(records)):
            return []
        users, fixed = self._ordering.hold_back(users, fixed, self._rested, eventful)
        if users and self.canceller.blocks:
            tasks = [each.task for each in users]
            self.canceller.pass_begins(tasks, users[0].number, users[0].steps + 1)
        self._users, self._rested = users, False
        order, self._slots = self._ordering.order(users, fixed)
        return order

    def _end_pass(self) -> bool:
        """Where the loop steps only shifts it by a pass, which only a free step can tell."""
        eventful = self._eventful
        if eventful:
            self._eventful_slots += self._slots
        if self._free_step:
            for slot in self._eventful_slots:
                slot.matters = True
            self._eventful_slots.clear()
        self._slots, self._eventful, self._free_step = [], False, False
        return eventful

    # Trio's news

    def before_io_wait(self, timeout: float) -> None:
        if self.guard.is_any_runnable():
            return
        director = self._director
        if self._exploring and not self._rested:
            self._end_pass()
            self._eventful_slots.clear()
            self._rested = not active_thread_count()
            if not director.beyond_control and has_descriptors(trio.lowlevel.current_statistics()):
                for task in self._records:
                    self._look_for_io(task)
        self.guard.idle(timeout)

    def task_scheduled(self, task: Task) -> None:
        self.guard.scheduled(task)
        current = self._current
        if current is None:
            if self._exploring and not self._director.beyond_control:
                self._look_for_io(task)
        elif self._slots and (current.role is _Role.LOOP) != is_own_task(task):
            self._eventful = True

    def _look_for_io(self, task: Task) -> None:
        record = self._records.get(task)
        if record is not None and record.number and waits_on_descriptor(task):
            self._director.lose_control("a socket or a pipe")

    def before_task_step(self, task: Task) -> None:
        if task not in self._records:  # Trio has no hook for us.
            self._register(task, _Role.USER)
        record = self._current = self._records[task]
        record.steps += 1
        self.guard.step_begins(task, is_trios=record.role is _Role.TRIO)

    def task_exited(self, task: Task) -> None:
        self._records.pop(task).exited = True
        self.guard.task_exited(task)
        if self._deadlines is not None:
            self._deadlines.task_exited(task)

    def after_task_step(self, task: Task) -> None:
        record, self._current = self._current, None
        if not self._exploring or record is None or not record.number:
            return
        if record is not self._turn and (record.role is _Role.USER or record in self._users):
            self._free_step = True
            self._director.disturb()
        if not record.exited:
            if self._deadlines is not None:
                self._deadlines.step_ended(task)
            if self.canceller.blocks:
                self.canceller.step_ended(task, record.number, record.steps)

    # The loops' news

    def queued(self, work: Work) -> None:
        self._eventful = True
        if self._deadlines is not None:
            self._deadlines.deadline_set()
        if kind_of(work) in _FROM_OUTSIDE:
            self._director.lose_control("a socket, a signal or a thread")

    def started(self, work: Work) -> None:
        self._eventful = True
        self._turn = self._current

    def finished(self, work: Work) -> None:
        self._turn = None

    def cleared(self, work: Work) -> None:
        self._eventful = True
