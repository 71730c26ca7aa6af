"""Instruments that cost a run as little as they can."""

from __future__ import annotations

from typing import TYPE_CHECKING

import trio

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from trio.lowlevel import Task

    from .tasks import Tracked


class Hooks(trio.abc.Instrument):
    """An instrument that is cheap to add, because trio looks at each name that `dir` lists."""

    def __init__(self, **hooks: Callable[..., None]) -> None:
        vars(self).update(hooks)

    def __dir__(self) -> list[str]:
        return list(vars(self))


class Steps:
    """Tells sources of single steps.

    A hook at every step doubles the cost of a run, so this does nothing until a source calls
    `follow`. All share one instrument, so that the order in which they hear does not vary.
    """

    def __init__(self, tracked: Mapping[Task, Tracked]) -> None:
        self.is_following = False
        self.current: Tracked | None = None
        self.on_scheduled: list[Callable[[Task], None]] = []
        self.on_ended: list[Callable[[Tracked], None]] = []
        self._tracked = tracked

    def follow(self) -> None:
        if not self.is_following:
            self.is_following = True
            if trio.lowlevel.in_trio_task():
                self._before_task_step(trio.lowlevel.current_task())
            trio.lowlevel.add_instrument(
                Hooks(
                    task_scheduled=self._task_scheduled,
                    before_task_step=self._before_task_step,
                    after_task_step=self._after_task_step,
                )
            )

    def _task_scheduled(self, task: Task) -> None:
        for listener in self.on_scheduled:
            listener(task)

    def _before_task_step(self, task: Task) -> None:
        self.current = self._tracked.get(task)

    def _after_task_step(self, task: Task) -> None:
        current, self.current = self.current, None
        if current is not None:
            for listener in self.on_ended:
                listener(current)
