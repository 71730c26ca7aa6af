"""Decides which of trio's runnable tasks step in each pass, and in what order.

The user's tasks are permuted. The tasks of the loop, and those of pytest-trio while they
are in no code of the user's, are *fixed*: they keep their order among themselves, and each
takes a slot among the user's.

Nearly all of this is done once for each pass, since a hook for each step would double the
cost of a run. `StepWatch` has the rest.
"""

from __future__ import annotations

import math
import threading
from itertools import count
from operator import attrgetter
from typing import TYPE_CHECKING

import trio
from trio.testing import active_thread_count

from ..._core import is_own_task
from .._sources.loop.slots import Hooks, StepWatch
from .._sources.threads import Arrivals
from .deadlines import Deadlines
from .ordering import Ordering
from .outside import has_descriptors
from .tasks import HARNESS, LOOP, TRIO, USER, Role, Tracked
from .trio_internals import is_any_runnable
from .virtual_time import is_virtual
from .waits import all_tasks, is_in_users_code, waits_on_descriptor

if TYPE_CHECKING:
    from trio.lowlevel import Task

    from .._search.chooser import Chooser
    from .idle import Guard


class Scheduler:
    """Made in the first step of the run's main task.

    Unless `exploring`, the oldest task goes first and there are no other choices. With
    `fixtures`, the main task's children are pytest-trio's.
    """

    def __init__(self, chooser: Chooser, guard: Guard, *, exploring: bool, fixtures: bool) -> None:
        self.guard = guard
        self._chooser = chooser
        self._exploring = exploring
        self._fixtures = fixtures
        self._ordering = Ordering(chooser)
        self._arrivals = Arrivals(chooser, guard.outside)
        self._deadlines: Deadlines | None = None
        if not is_virtual(clock := trio.lowlevel.current_clock()):
            chooser.lose_control("the real clock")
        elif exploring:
            self._deadlines = Deadlines(chooser, clock)

        self._main = trio.lowlevel.current_task()
        self._tracked = {task: Tracked(task, TRIO) for task in all_tasks()}
        self._tracked[self._main] = Tracked(self._main, HARNESS, number=-1, age=1)
        self._ages = count(2)
        self._numbers = count(-2, -1)
        self.watch = StepWatch(chooser, self._tracked)

        self._threads = threading.active_count()
        self._stepped: list[Tracked] = []  # In the last pass, of those that have a number.
        self._may_have_deadline = False
        self._rested = False  # No task was runnable, and none has stepped since.
        trio.lowlevel.add_instrument(
            Hooks(before_io_wait=self._before_io_wait, task_exited=self._task_exited)
        )

    def script_begins(self) -> None:
        """Count from here, so that a schedule means the same in `replay` and under the mark."""
        script = self._tracked[trio.lowlevel.current_task()]
        script.number = script.steps = 1
        self._numbers = count(2)
        self.guard.script_begins()
        if self._deadlines is not None:
            self._deadlines.script_begins()

    def arrange(self, batch: list[Task]) -> list[Task]:
        """Given the runnable tasks, oldest first, return those that step now, in order."""
        tracked = self._tracked
        trios: list[Task] = []
        others: list[Tracked] = []
        for task in batch:
            each = tracked.get(task) or self._register(batch, task)
            if each.role is TRIO:
                trios.append(task)
            else:
                others.append(each)
        if self._fixtures:
            others.sort(key=_AGE)
        if self._exploring and self._main in tracked and active_thread_count():
            others = self._admit(others)
            if others and not self._arrivals.listening:
                trios = []
        if trios:
            self.guard.trio_steps()
        if not others:
            return trios
        return trios + self._count(self._arrange(others))

    def follow(self, task: Task) -> None:
        """In place of `arrange`, on a trio that has no hook for it: this task is about to step."""
        each = self._tracked.get(task) or self._register([task], task)
        if each.role is TRIO:
            self.guard.trio_steps()
        else:
            self._count([each])

    def _register(self, batch: list[Task], wanted: Task) -> Tracked:
        new = [task for task in batch if task not in self._tracked]
        if self._fixtures:
            # pytest-trio starts a test and its fixtures from a set, in no stable order.
            for task in sorted(filter(self._is_mains_child, new), key=attrgetter("name")):
                self._track(task, HARNESS)
        for task in new:
            if task not in self._tracked:
                self._track(task, USER)
        return self._tracked[wanted]

    def _is_mains_child(self, task: Task) -> bool:
        return task.parent_nursery is not None and task.parent_nursery.parent_task is self._main

    def _track(self, task: Task, role: Role) -> None:
        if is_own_task(task):
            self._tracked[task] = Tracked(task, LOOP)
            if self._exploring:
                self.watch.loop_task_started(task)
        else:
            self._tracked[task] = Tracked(task, role, next(self._numbers), next(self._ages))

    def _admit(self, runnable: list[Tracked]) -> list[Tracked]:
        racing = any(each.number for each in runnable)
        if racing or (self._deadlines is not None and self._deadlines.any_pending):
            self._chooser.lose_control("a thread")
        self._threads = threading.active_count()
        admitted = self._arrivals.admit(runnable)
        self._rested &= len(admitted) == len(runnable) and not self.guard.outside.jobs()
        return admitted

    def _arrange(self, runnable: list[Tracked]) -> list[Tracked]:
        users: list[Tracked] = []
        fixed: list[Tracked] = []
        for each in runnable:
            if each.role is USER or (each.role is HARNESS and is_in_users_code(each.task)):
                users.append(each)
            else:
                fixed.append(each)
        if len(fixed) > 1:
            fixed.sort(key=_AGE)
        if not self._exploring:
            return fixed + users
        watch, ordering = self.watch, self._ordering
        eventful = watch.pass_ended()
        if (deadlines := self._deadlines) is not None and self._may_have_deadline:
            if eventful:
                deadlines.note_new_deadline()  # It may have been a timer's.
            # Among themselves, the loop's timers have stalls of their own.
            if (users or deadlines.any_pending) and deadlines.stall(users, len(runnable)):
                return []
        rested, self._rested = self._rested, False
        if not users:
            return fixed
        users, fixed = ordering.hold_back(users, fixed, rested, eventful)
        order, slots = ordering.order(users, fixed)
        watch.pass_begins(users, slots)
        return order

    def _count(self, order: list[Tracked]) -> list[Task]:
        tasks = []
        for each in order:
            tasks.append(each.task)
            each.steps += 1
            if each.number:
                self._stepped.append(each)
                if not each.steps % 16:
                    self.guard.made_steps(each.task, 16)
        self.guard.others_step(tasks)
        return tasks

    def _before_io_wait(self, timeout: float) -> None:
        self._may_have_deadline = True
        if stepped := self._stepped:
            self._stepped = []
            if self._exploring:
                self._look_at_waits([each.task for each in stepped if each.task in self._tracked])
        if timeout or not is_any_runnable():
            if self._exploring and not self._rested:
                self.watch.came_to_rest()
                self._rested = not active_thread_count()
            try:
                self.guard.idle(timeout)
            except BaseException as error:
                # It may sleep, and a signal handler may raise. Trio would just drop this hook.
                self.guard.end_with(error)

    def _look_at_waits(self, tasks: list[Task]) -> None:
        """What these tasks, which have just stepped, are now waiting for."""
        chooser, statistics = self._chooser, trio.lowlevel.current_statistics()
        self._may_have_deadline = statistics.seconds_to_next_deadline < math.inf
        if self._deadlines is not None:
            self._deadlines.look_at(tasks, any_set=self._may_have_deadline)
        if chooser.uncontrolled is None and not chooser.is_sampled:
            if threading.active_count() > self._threads and not active_thread_count():
                chooser.lose_control("a thread")
            elif has_descriptors(statistics) and any(map(waits_on_descriptor, tasks)):
                chooser.lose_control("a socket or a pipe")

    def _task_exited(self, task: Task) -> None:
        self._tracked.pop(task, None)
        self.guard.task_exited(task)
        if self._deadlines is not None:
            self._deadlines.task_exited(task)


_AGE = attrgetter("age")
