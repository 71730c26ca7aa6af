"""Decides when threads finish, as far as trio's tasks can tell, so that a run repeats.

By default they finish once every task is waiting. A thread that takes longer than
`GRACE` from then may be waiting for a task, and is left to finish when it will.
"""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from .._schedules.schedule import Kind
from .._waiting.waits import name_task

if TYPE_CHECKING:
    from trio.lowlevel import Task

    from .._schedules.director import Director
    from .._waiting.outside import Outside

GRACE = 0.1

# Tasks that poll for a thread's result would never all be waiting.
_MOST_PASSES = 50


class Arrivals:
    def __init__(self, director: Director, outside: Outside) -> None:
        self._director = director
        self._outside = outside
        self._passes = 0
        self.listening = False  # Whether trio may take calls from threads in this pass.

    def admit(self, runnable: list[Task], *, racing: bool) -> list[Task]:
        """Those that may step. `racing` says whether any of them is the user's."""
        jobs = self._outside.jobs()
        busy = [task for task in runnable if task not in jobs]
        if busy and jobs and not self.listening and not self._hurry(busy[0], racing):
            return busy
        self.listening = True
        if self._outside.is_working(GRACE, but=set(runnable)):
            time.sleep(0.0001)
            return []
        self.listening, self._passes = not runnable, 0
        done = [task for task in runnable if task in jobs]
        if len(done) < 2:
            return runnable
        alone = self._director.choose(
            self._director.next_place(Kind.FINISH),
            len(done) + 1,
            lambda value: f"the thread of {name_task(done[value - 1])} finished first",
        ).value
        return [
            task for task in runnable if not alone or task not in jobs or task is done[alone - 1]
        ]

    def _hurry(self, task: Task, racing: bool) -> bool:
        self._passes += 1
        if self._passes > _MOST_PASSES or not racing:
            return self._passes > _MOST_PASSES
        place = self._director.next_place(Kind.HURRY)
        words = "a thread finished before {} ran"
        return bool(self._director.choose(place, 2, lambda _: words.format(name_task(task))).value)
