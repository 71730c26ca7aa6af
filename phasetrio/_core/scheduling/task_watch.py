"""Tells a nursery's scope of what trio has no callback for: a task's step, or its exit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import trio

from ..base.safety import never_raising

if TYPE_CHECKING:
    from collections.abc import Callable


class TaskWatch(trio.abc.Instrument):
    """It costs every task a call, so it is installed only while it has something to watch."""

    def __init__(
        self,
        hook: Literal["after_task_step", "task_exited"],
        on_error: Callable[[BaseException], None],
    ) -> None:
        self._by_task: dict[trio.lowlevel.Task, dict[object, Callable[[], None]]] = {}
        setattr(self, hook, never_raising(self._tell, on_error))

    def add(self, task: trio.lowlevel.Task, key: object, fn: Callable[[], None]) -> None:
        if not self._by_task:
            trio.lowlevel.add_instrument(self)
        self._by_task.setdefault(task, {})[key] = fn

    def discard(self, task: trio.lowlevel.Task, key: object) -> None:
        del self._by_task[task][key]
        if not self._by_task[task]:
            del self._by_task[task]
            if not self._by_task:
                trio.lowlevel.remove_instrument(self)

    def _tell(self, task: trio.lowlevel.Task) -> None:
        if task in self._by_task:
            for fn in list(self._by_task[task].values()):
                fn()
