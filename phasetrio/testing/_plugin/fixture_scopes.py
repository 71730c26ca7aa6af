"""Gives each of a test's fixtures its own current scope.

pytest-trio runs them and the test in one context. So a fixture that opens a scope would
take it from one that had opened another, whose timers would then land in the wrong one.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import trio

from ..._core import CURRENT

if TYPE_CHECKING:
    from trio.lowlevel import Task


class FixtureScopes(trio.abc.Instrument):
    def __init__(self, parent: Task) -> None:
        self._parent = parent
        self._scopes: dict[Task, Any] = {}
        self._before: object = None

    def before_task_step(self, task: Task) -> None:
        if task in self._scopes:
            task.context.run(CURRENT.set, self._scopes[task])
        self._before = task.context.get(CURRENT)

    def after_task_step(self, task: Task) -> None:
        nursery = task.parent_nursery
        if nursery is None or nursery.parent_task is not self._parent:
            return
        if (scope := task.context.get(CURRENT)) is not self._before and self._before is not None:
            self._scopes[task] = scope
