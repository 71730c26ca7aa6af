"""Finds out which of the loop's slots among the user's tasks could have mattered.

Whenever one of the loop's tasks shares a pass with the user's, it could go before or after each
of them. Trying every such slot would multiply the runs of a program that hardly uses the loop.

A slot can matter only if the loop and the user's code dealt with each other in that pass: one
woke the other, or work was queued, run or cleared. Even then, it only moves the loop by one pass.
Only a *free* step can see that, which is a step that the loop does not wait for. And the
difference is gone once the run is idle.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import trio

from ...._core import Observer, SimulatedReadiness, Work, WorkKind, is_own_task, kind_of, nursery_of
from ...._trio_internals.stacks import is_delivering_cancellation
from ..._runtime.tasks import LOOP
from ..._runtime.waits import ancestors

if TYPE_CHECKING:
    from collections.abc import Callable, Collection

    from trio.lowlevel import Task

    from ..._runtime.scheduler import Scheduler
    from ..._runtime.tasks import Pass, Tracked
    from ..._search.points import Pick

_FROM_OUTSIDE = frozenset({WorkKind.IO, WorkKind.THREADSAFE, WorkKind.SIGNAL})


class SlotWatch(Observer):
    def __init__(self, scheduler: Scheduler, on_free_step: Callable[[], None]) -> None:
        self._chooser = scheduler.chooser
        self._tracked = scheduler.tracked
        self._steps = scheduler.steps
        self._on_free_step = on_free_step
        self._awaited: Task | None = None  # The loop waits for this task's step.
        self._cancelled: Task | None = None  # In this step, its scope queued work when cancelled.

        # Of the present pass.
        self._users: Collection[Tracked] = ()
        self._slots: list[Pick] = []
        self._had_loop_work = self._had_free_step = False

        self._slots_with_loop_work: list[Pick] = []  # They matter if a free step follows.

        scheduler.on_task_started.append(self._task_started)
        scheduler.on_runnable.append(self._before_pass)
        scheduler.on_pass_decided.append(self._pass_decided)
        scheduler.on_idle.append(self._went_idle)
        self._steps.on_scheduled.append(self._task_scheduled)
        self._steps.on_ended.append(self._step_ended)

    # Events of the scheduler

    def _task_started(self, started: Tracked) -> None:
        """If one of the user's tasks has started one of the loop's, it has opened a scope."""
        if started.role is LOOP and not self._steps.is_following:
            assert started.task.parent_nursery is not None
            parent = self._tracked.get(started.task.parent_nursery.parent_task)
            if parent is not None and parent.number > 0 and parent.steps:
                self._had_loop_work = self._had_free_step = True
                self._steps.follow()

    def _before_pass(self, this_pass: Pass) -> None:
        if this_pass.others:
            this_pass.follows_loop_work = self._had_loop_work
            self._end_pass()

    def _pass_decided(self, this_pass: Pass) -> None:
        self._users, self._slots = set(this_pass.users), this_pass.slots

    def _end_pass(self) -> None:
        if self._had_loop_work:
            self._slots_with_loop_work += self._slots
        if self._had_free_step:
            for slot in self._slots_with_loop_work:
                slot.matters = True
            self._slots_with_loop_work.clear()
        self._users, self._slots = (), []
        self._had_loop_work = self._had_free_step = False

    def _went_idle(self) -> None:
        self._end_pass()
        self._slots_with_loop_work.clear()

    def _task_scheduled(self, task: Task) -> None:
        if self._slots and (current := self._steps.current) is not None:
            self._had_loop_work |= (current.role is LOOP) != is_own_task(task)

    def _step_ended(self, stepped: Tracked) -> None:
        self._cancelled = None
        if stepped.task is not self._awaited and stepped in self._users:
            self._had_free_step = True
            self._on_free_step()

    # Events of the loops

    def queued(self, work: Work) -> None:
        self._had_loop_work = True
        self._steps.follow()
        if kind_of(work) in _FROM_OUTSIDE and not isinstance(work, SimulatedReadiness):
            self._chooser.lose_control("a socket, a signal or a thread")
        elif is_delivering_cancellation() and (nursery := nursery_of(work)) is not None:
            # Trio cancels sibling tasks in the order of a set, which differs from run to run.
            earlier, self._cancelled = self._cancelled, nursery.parent_task
            if earlier is not None and earlier not in ancestors(nursery.parent_task):
                self._chooser.lose_control("the order in which trio cancels two scopes")

    def started(self, work: Work) -> None:
        self._had_loop_work = True
        self._awaited = trio.lowlevel.current_task()
        if kind_of(work) is not WorkKind.MAIN:
            self._steps.follow()

    def finished(self, work: Work) -> None:
        self._awaited = None

    def cleared(self, work: Work) -> None:
        self._had_loop_work = True
