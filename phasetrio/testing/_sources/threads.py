"""Decides when threads finish, as far as trio's tasks can tell, so that a run repeats.

By default they finish once every task is waiting. A thread that takes longer than
`GRACE` from then may be waiting for a task, and is left to finish when it will.
"""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from .._search.schedule import Kind

if TYPE_CHECKING:
    from .._runtime.outside import Outside
    from .._runtime.tasks import Tracked
    from .._search.chooser import Chooser

GRACE = 0.1

# Tasks that poll for a thread's result would never all be waiting.
_MOST_PASSES = 50


class Arrivals:
    def __init__(self, chooser: Chooser, outside: Outside) -> None:
        self._chooser = chooser
        self._outside = outside
        self._passes = 0
        self._admitted: dict[Tracked, int] = {}  # Until their next step, for which they may lag.
        self.listening = False  # Whether trio may take calls from threads in this pass.

    def admit(self, runnable: list[Tracked]) -> list[Tracked]:
        """Those that may step."""
        jobs = self._outside.jobs()
        self._admitted = {
            each: steps for each, steps in self._admitted.items() if each.steps == steps
        }
        done = [each for each in runnable if each.task in jobs and each not in self._admitted]
        busy = [each for each in runnable if each.task not in jobs or each in self._admitted]
        out = len(jobs) > len(self._admitted)
        if busy and out and not self.listening and not self._hurry(busy):
            return busy
        self.listening = True
        if self._outside.is_working(GRACE, but={each.task for each in runnable}):
            time.sleep(0.0001)
            return []
        self.listening, self._passes = not runnable, 0
        if len(done) > 1:
            alone = self._chooser.choose(
                self._chooser.next_id(Kind.FINISH),
                len(done) + 1,
                lambda value: f"the thread of {done[value - 1]} finished first",
            ).value
            done = done[alone - 1 : alone] if alone else done
        self._admitted |= {each: each.steps for each in done}
        return [each for each in runnable if each.task not in jobs or each in self._admitted]

    def _hurry(self, busy: list[Tracked]) -> bool:
        self._passes += 1
        if self._passes > _MOST_PASSES:
            return True
        first = next((each for each in busy if each.number), None)
        if first is None:
            return False
        place = self._chooser.next_id(Kind.HURRY)
        return bool(
            self._chooser.choose(place, 2, lambda _: f"a thread finished before {first} ran").value
        )
