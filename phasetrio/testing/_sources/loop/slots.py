"""Follows single steps, from when the program first uses a loop or `cancel_anywhere`.

Its main job is to tell which of the loop's slots among the user's tasks could have mattered.
One does only if its pass was *eventful*: the loop and the user's code had to do with each
other. Even then it only shifts the loop by a pass, and that can be seen only by a *free*
step, one that is no part of a drain, before the run next comes to rest.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import trio

from ...._core import Kind, Observer, Work, is_own_task, kind_of, nursery_of
from ..._runtime.tasks import LOOP
from ..._runtime.trio_internals import is_delivering_cancellation
from ..._runtime.waits import ancestors
from ..cancellation import Canceller

if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Mapping

    from trio.lowlevel import Task

    from ..._runtime.tasks import Tracked
    from ..._search.chooser import Chooser, Pick

_FROM_OUTSIDE = frozenset({Kind.IO, Kind.THREADSAFE, Kind.SIGNAL})


class Hooks(trio.abc.Instrument):
    """An instrument that is cheap to install: trio looks at each name that it lists."""

    def __init__(self, **hooks: Callable[..., None]) -> None:
        vars(self).update(hooks)

    def __dir__(self) -> list[str]:
        return list(vars(self))


class StepWatch(Observer):
    def __init__(self, chooser: Chooser, tracked: Mapping[Task, Tracked]) -> None:
        self.canceller = Canceller(chooser, self._install)
        self._chooser = chooser
        self._tracked = tracked
        self._installed = False
        self._current: Tracked | None = None
        self._users: Collection[Tracked] = ()
        self._turn: Task | None = None  # Its step is part of a drain.
        self._cancelled: Task | None = None  # In this step its scope has queued work, on cancel.
        self._eventful = self._free_step = False
        self._slots: list[Pick] = []
        self._eventful_slots: list[Pick] = []

    def _install(self) -> None:
        if not self._installed:
            self._installed = True
            if trio.lowlevel.in_trio_task():
                self._current = self._tracked.get(trio.lowlevel.current_task())
            trio.lowlevel.add_instrument(
                Hooks(
                    task_scheduled=self._task_scheduled,
                    before_task_step=self._before_task_step,
                    after_task_step=self._after_task_step,
                )
            )

    # The scheduler's news

    def loop_task_started(self, task: Task) -> None:
        """One that a task of the user's has started keeps a scope."""
        assert task.parent_nursery is not None
        parent = self._tracked.get(task.parent_nursery.parent_task)
        if not self._installed and parent is not None and parent.number > 0 and parent.steps:
            self._eventful = self._free_step = True
            self._install()

    def pass_begins(self, users: list[Tracked], slots: list[Pick]) -> None:
        self._users, self._slots = set(users), slots
        if users and self.canceller.blocks:
            self.canceller.pass_begins(users)

    def pass_ended(self) -> bool:
        """Whether it was eventful."""
        eventful = self._eventful
        if eventful:
            self._eventful_slots += self._slots
        if self._free_step:
            for slot in self._eventful_slots:
                slot.matters = True
            self._eventful_slots.clear()
        self._users, self._slots = (), []
        self._eventful = self._free_step = False
        return eventful

    def came_to_rest(self) -> None:
        self.pass_ended()
        self._eventful_slots.clear()

    # Trio's news

    def _task_scheduled(self, task: Task) -> None:
        if self._slots and (current := self._current) is not None:
            self._eventful |= (current.role is LOOP) != is_own_task(task)

    def _before_task_step(self, task: Task) -> None:
        self._current, self._cancelled = self._tracked.get(task), None

    def _after_task_step(self, task: Task) -> None:
        current, self._current = self._current, None
        if current is None or not current.number:
            return
        if task is not self._turn and current in self._users:
            self._free_step = True
            self._chooser.disturb()
        if self.canceller.blocks and task in self._tracked:
            self.canceller.step_ended(current)

    # The loops' news

    def queued(self, work: Work) -> None:
        self._eventful = True
        self._install()
        if kind_of(work) in _FROM_OUTSIDE:
            self._chooser.lose_control("a socket, a signal or a thread")
        elif is_delivering_cancellation() and (nursery := nursery_of(work)) is not None:
            earlier, self._cancelled = self._cancelled, nursery.parent_task
            if earlier is not None and earlier not in ancestors(nursery.parent_task):
                self._chooser.lose_control("the order in which trio cancels two scopes")

    def started(self, work: Work) -> None:
        self._eventful = True
        self._turn = trio.lowlevel.current_task()
        if kind_of(work) is not Kind.MAIN:
            self._install()

    def finished(self, work: Work) -> None:
        self._turn = None

    def cleared(self, work: Work) -> None:
        self._eventful = True
