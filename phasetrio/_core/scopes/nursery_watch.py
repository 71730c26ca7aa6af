"""Tells scopes that have no keeper when their nursery closes, in a step of its parent."""

from __future__ import annotations

from typing import TYPE_CHECKING

import trio

from ..base.safety import never_raising

if TYPE_CHECKING:
    from collections.abc import Callable

    from .owner import Owner


class NurseryWatch(trio.abc.Instrument):
    """It slows every task's every step, so it is installed only while it has a scope."""

    def __init__(self, on_error: Callable[[BaseException], None]) -> None:
        self._by_parent: dict[trio.lowlevel.Task, dict[Owner, None]] = {}
        self.after_task_step = never_raising(self._look, on_error)  # type: ignore[method-assign,assignment]

    def add(self, owner: Owner, parent: trio.lowlevel.Task) -> None:
        if not self._by_parent:
            trio.lowlevel.add_instrument(self)
        self._by_parent.setdefault(parent, {})[owner] = None

    def discard(self, owner: Owner, parent: trio.lowlevel.Task) -> None:
        if owner in self._by_parent.get(parent, ()):
            del self._by_parent[parent][owner]
            if not self._by_parent[parent]:
                del self._by_parent[parent]
                if not self._by_parent:
                    trio.lowlevel.remove_instrument(self)

    def _look(self, task: trio.lowlevel.Task) -> None:
        if task in self._by_parent:
            for owner in list(self._by_parent[task]):
                owner.notice_closing()
