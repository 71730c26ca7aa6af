"""Decides which of trio's runnable tasks step in each pass, and in what order.

The user's tasks may go in any order. A loop's tasks, and a test runner's while they are in no
code of the user's, are *fixed*: they keep their order among themselves, and each takes a slot
among the user's. Permuting those too would multiply the runs and show the user nothing new.
"""

from __future__ import annotations

import math
from functools import partial
from itertools import count
from operator import attrgetter
from typing import TYPE_CHECKING

import attrs
import trio
from trio.testing import active_thread_count

from ..._core import is_own_task
from ..._trio_internals.scheduling import is_any_runnable
from .._search.descriptions import Moment
from .deadlines import Deadlines
from .deadlock import DeadlockDetector
from .idle import IdleHandler
from .instruments import Hooks, Steps
from .ordering import Ordering
from .outside import Outside
from .step_limit import StepLimit
from .stopping import Abandoned, Stopper
from .tasks import LOOP, RUNNER, TRIO, USER, Pass, Role, Tracked
from .virtual_time import is_virtual
from .waits import all_tasks, is_in_users_code
from .waker import Waker

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    from trio.lowlevel import RunStatistics, Task

    from ..._core import Handle
    from .._search.chooser import Chooser

_AGE = attrgetter("age")
_STEPS_COUNTED_AT_ONCE = 16


@attrs.frozen(kw_only=True)
class RunStyle:
    """What we know of whoever started a trio run.

    Attributes:
        is_guest: It is in guest mode, where its host would hang if the main task ended early.
        abandoned: What to raise in a guest's tasks, as the last way to end them.
        main_is_script: The main task is the user's program, and no test runner's.
        has_fixture_tasks: The main task's children are pytest-trio's.
        keeps_exact_time: No wake-up may be late, unless that lets a second deadline expire.
        script_owns: Whether one of a loop's handles is the main script's, and not a fixture's.
    """

    is_guest: bool = False
    abandoned: type[Abandoned] = Abandoned
    main_is_script: bool = False
    has_fixture_tasks: bool = False
    keeps_exact_time: bool = False
    script_owns: Callable[[Handle], bool] = lambda _: True


@attrs.frozen
class Numbering:
    """A test may call `trio.run` many times. These count on, so that no two choices share an id."""

    tasks_before_script: Iterator[int] = attrs.Factory(lambda: count(-1, -1))
    tasks: Iterator[int] = attrs.Factory(lambda: count(1))
    wake_ups: Iterator[int] = attrs.Factory(lambda: count(1))
    passes: Iterator[int] = attrs.Factory(lambda: count(1))


class Scheduler:
    """Controls one trio run. It is made just before the main task's first step.

    Unless `exploring`, the oldest task goes first and there are no other choices.

    A source of choices adds its listeners to these lists, or to those of `steps`.

    Attributes:
        on_task_started: A task is about to make its first step.
        on_runnable: A pass is about to be decided. A listener may hold tasks back.
        on_pass_decided: Its order is known, and nothing has stepped yet.
        on_pass_ended: These of the user's tasks have stepped, and are waiting again.
        on_trio_steps: One of trio's own tasks is about to step.
        on_idle: No task is runnable.
        pass_number: Counts the passes of the whole execution.
    """

    def __init__(
        self,
        main: Task,
        chooser: Chooser,
        numbering: Numbering,
        style: RunStyle,
        *,
        exploring: bool,
    ) -> None:
        self.main = main
        self.chooser = chooser
        self.style = style
        self.on_task_started: list[Callable[[Tracked], None]] = []
        self.on_runnable: list[Callable[[Pass], None]] = []
        self.on_pass_decided: list[Callable[[Pass], None]] = []
        self.on_pass_ended: list[Callable[[list[Task], RunStatistics], None]] = []
        self.on_trio_steps: list[Callable[[], None]] = []
        self.on_idle: list[Callable[[], None]] = []

        assert main.parent_nursery is not None
        self.outside = Outside(chooser.limits.patience)
        self._may_have_job = self.outside.stepped = {main: None}
        self.waker = Waker()
        self.stopper = Stopper(
            self.waker,
            main.parent_nursery.cancel_scope,
            style.abandoned if style.is_guest else None,
        )
        self.step_limit = StepLimit(self.stopper, chooser.limits.max_iterations)
        deadlock = DeadlockDetector(
            chooser, self.outside, self.waker, self.stopper, self._note_waits
        )
        self._idle = IdleHandler(self.outside, self.waker, deadlock, exploring=exploring)

        self._exploring = exploring
        self.tracked = {task: Tracked(task, TRIO) for task in all_tasks()}
        self._ordering = Ordering(chooser)
        self.deadlines: Deadlines | None = None
        clock = self._clock = trio.lowlevel.current_clock()
        if not is_virtual(clock):
            chooser.lose_control("the real clock")
        elif exploring:
            self.deadlines = Deadlines(
                chooser,
                clock,
                self.tracked,
                numbering.wake_ups,
                may_wake_late=not style.keeps_exact_time,
            )

        self._numbering = numbering
        self.pass_number = next(numbering.passes)
        self._numbers = numbering.tasks_before_script
        self._ages = count(1)
        role = USER if style.main_is_script else RUNNER
        self.tracked[main] = Tracked(main, role, next(self._numbers), next(self._ages))
        self.steps = Steps(self.tracked)

        self._stepped: list[Tracked] = []  # In the last pass, of those that have a number.
        self._may_have_deadline = False
        self._was_idle = False  # No task was runnable, and none has stepped since.
        if style.main_is_script:
            self.script_begins(main)
        chooser.now = self._now
        trio.lowlevel.add_instrument(
            Hooks(before_io_wait=self._before_io_wait, task_exited=self._task_exited)
        )

    def close(self) -> None:
        self._idle.release_clock()
        self.waker.close()
        self.chooser.now = partial(Moment, self._clock.current_time(), self.pass_number)
        if self.deadlines is not None:
            self.deadlines.close()
        if not is_virtual(self._clock):  # The program may have given it a rate.
            self.chooser.lose_control("the real clock")

    def script_begins(self, task: Task) -> None:
        """Count from here, so that a schedule means the same in `replay` and under the mark."""
        script = self.tracked[task]
        self._numbers = self._numbering.tasks
        script.number, script.steps = next(self._numbers), 1
        if script not in self._stepped:  # The main task's first step came before we were made.
            self._stepped.append(script)
        self.step_limit.body = task
        if self.deadlines is not None:
            self.deadlines.script_begins()

    def stop_varying(self, tasks: Iterable[Task]) -> None:
        """The program cannot depend on the order of these tasks' remaining steps."""
        for task in tasks:
            if (each := self.tracked.get(task)) is not None and each.role is USER:
                each.is_varied = False

    def running(self) -> Tracked | None:
        in_task = trio.lowlevel.in_trio_task()
        return self.tracked.get(trio.lowlevel.current_task()) if in_task else None

    def _now(self) -> Moment:
        running = self.running()
        return Moment(
            self._clock.current_time(), self.pass_number, running.at() if running else None
        )

    def _note_waits(self) -> None:
        chooser = self.chooser
        if not chooser.is_quick and self.stopper.failure is None:
            now = self._now()
            users = (each for each in self.tracked.values() if each.number)
            chooser.deadlocked = [attrs.evolve(now, task=each.at()) for each in users]

    def arrange(self, batch: list[Task]) -> list[Task]:
        """Given the runnable tasks, oldest first, return those that step now, in order."""
        tracked, self.pass_number = self.tracked, next(self._numbering.passes)
        this_pass = Pass([], [], self._was_idle)
        for task in batch:
            each = tracked.get(task) or self._register(batch, task)
            if each.role is TRIO:
                this_pass.trios.append(task)
            else:
                this_pass.others.append(each)
        if self.style.has_fixture_tasks:
            this_pass.others.sort(key=_AGE)
        for listener in self.on_runnable:
            listener(this_pass)
        self._was_idle = this_pass.follows_idle
        if this_pass.trios:
            self._trio_steps()
        if not this_pass.others:
            return this_pass.trios
        return this_pass.trios + self._count_steps(self._decide(this_pass))

    def follow(self, task: Task) -> None:
        """In place of `arrange`, on a trio that has no hook for it: this task is about to step."""
        each = self.tracked.get(task) or self._register([task], task)
        if each.role is TRIO:
            self._trio_steps()
        else:
            self._count_steps([each])

    def _trio_steps(self) -> None:
        self.waker.pause()
        if self.stopper.must_crash:
            assert self.stopper.failure is not None
            raise self.stopper.failure
        for listener in self.on_trio_steps:
            listener()

    def _register(self, batch: list[Task], wanted: Task) -> Tracked:
        new = [task for task in batch if task not in self.tracked]
        if self.style.has_fixture_tasks:
            # pytest-trio starts a test and its fixtures from a set, in no stable order.
            for task in sorted(filter(self._is_mains_child, new), key=attrgetter("name")):
                self._track(task, RUNNER)
        for task in new:
            if task not in self.tracked:
                self._track(task, USER)
        return self.tracked[wanted]

    def _is_mains_child(self, task: Task) -> bool:
        return task.parent_nursery is not None and task.parent_nursery.parent_task is self.main

    def _track(self, task: Task, role: Role) -> None:
        if is_own_task(task):
            each = Tracked(task, LOOP)
        else:
            each = Tracked(task, role, next(self._numbers), next(self._ages))
        self.tracked[task] = each
        for listener in self.on_task_started:
            listener(each)

    def _decide(self, this_pass: Pass) -> list[Tracked]:
        users: list[Tracked] = []
        fixed: list[Tracked] = []
        unvaried: list[Tracked] = []
        for each in this_pass.others:
            if not each.is_varied:
                unvaried.append(each)
            elif each.role is USER or (each.role is RUNNER and is_in_users_code(each.task)):
                users.append(each)
            else:
                fixed.append(each)
        if len(fixed) > 1:
            fixed.sort(key=_AGE)
        if not self._exploring:
            return fixed + users
        if self.deadlines is not None and self._may_have_deadline:
            runnable, loop_work = len(this_pass.others), this_pass.follows_loop_work
            if self.deadlines.before_pass(users, runnable, follows_loop_work=loop_work):
                return []
        self._was_idle = False
        order = fixed
        if users:
            this_pass.users, fixed = self._ordering.hold_back(users, fixed, this_pass)
            order, this_pass.slots = self._ordering.order(this_pass.users, fixed)
        for listener in self.on_pass_decided:
            listener(this_pass)
        return sorted(unvaried, key=_AGE) + order if unvaried else order

    def _count_steps(self, order: list[Tracked]) -> list[Task]:
        tasks = []
        for each in order:
            tasks.append(each.task)
            self._may_have_job[each.task] = None
            each.steps += 1
            if each.number:
                self._stepped.append(each)
                if not each.steps % _STEPS_COUNTED_AT_ONCE:
                    self.step_limit.add_steps(each.task, _STEPS_COUNTED_AT_ONCE)
        self._idle.went_busy()
        self.step_limit.pass_begins(tasks)
        return tasks

    def _before_io_wait(self, timeout: float) -> None:
        self._may_have_deadline = True
        if stepped := self._stepped:
            self._stepped = []
            if self._exploring:
                self._look_at_waits([each.task for each in stepped if each.task in self.tracked])
        if timeout or not is_any_runnable():
            if self._exploring and not self._was_idle:
                for listener in self.on_idle:
                    listener()
                self._was_idle = not active_thread_count()
            if self.deadlines is not None:
                self.deadlines.went_idle()
            try:
                self._idle.went_idle(timeout)
            except BaseException as error:
                # It may sleep, and a signal handler may raise. Trio would just drop this hook.
                self.stopper.stop_with(error)

    def _look_at_waits(self, tasks: list[Task]) -> None:
        statistics = trio.lowlevel.current_statistics()
        self._may_have_deadline = statistics.seconds_to_next_deadline < math.inf
        if self.deadlines is not None:
            self.deadlines.look_at(tasks, any_set=self._may_have_deadline)
        for listener in self.on_pass_ended:
            listener(tasks, statistics)

    def _task_exited(self, task: Task) -> None:
        self.tracked.pop(task, None)
        self._may_have_job.pop(task, None)
        self.step_limit.task_exited(task)
        if self.deadlines is not None:
            self.deadlines.task_exited(task)
