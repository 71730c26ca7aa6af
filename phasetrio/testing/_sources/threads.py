"""Decides when the jobs of `trio.to_thread` finish, as far as trio's tasks can tell.

A real thread finishes when it will, so no two runs would be alike. So we hold back each task
whose thread has finished. By default, we wait until every other task is waiting and every thread
has finished, and then let all of those tasks go together. The explorer may instead have the
threads finish before any earlier pass, and may let just one of the tasks go.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from trio.testing import active_thread_count

from .._real_time import really_sleep
from .._runtime.control import Source
from .._search.descriptions import Description
from .._search.kinds import FINISH_ALONE, FINISH_EARLY

if TYPE_CHECKING:
    from .._runtime.scheduler import Scheduler
    from .._runtime.tasks import Pass, Tracked

# Tasks that poll for a thread's result would never all be waiting.
_MOST_PASSES = 50


class Threads(Source):
    def attach(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._passes = 0
        # Tasks that were let go, with their count of steps. They may lag before their next one.
        self._released: dict[Tracked, int] = {}
        self._is_collecting = False  # Whether we are waiting for the threads to finish.
        scheduler.on_runnable.append(self._hold_back)

    def _hold_back(self, this_pass: Pass) -> None:
        scheduler = self._scheduler
        if not active_thread_count() or scheduler.main not in scheduler.tracked:
            return
        runnable = this_pass.others
        has_deadline = scheduler.deadlines is not None and scheduler.deadlines.any_pending
        # If no task is seen to wait for the thread, we cannot hold its result back.
        if has_deadline or any(each.number for each in runnable) or not scheduler.outside.jobs():
            self.chooser.lose_control("a thread")
        this_pass.others = self._those_that_may_step(runnable)
        if len(this_pass.others) < len(runnable) or scheduler.outside.jobs():
            this_pass.follows_idle = False
        if this_pass.others and not self._is_collecting:
            this_pass.trios = []  # One of those would deliver the threads' results.

    def _those_that_may_step(self, runnable: list[Tracked]) -> list[Tracked]:
        outside = self._scheduler.outside
        jobs = outside.jobs()
        self._released = {
            each: steps for each, steps in self._released.items() if each.steps == steps
        }
        done = [each for each in runnable if each.task in jobs and each not in self._released]
        busy = [each for each in runnable if each.task not in jobs or each in self._released]
        any_out = len(jobs) > len(self._released)
        if busy and any_out and not self._is_collecting and not self._finish_early(busy):
            return busy
        self._is_collecting = True
        if outside.may_finish_soon(but={each.task for each in runnable}):
            really_sleep(0.0001)
            return []
        self._is_collecting, self._passes = not runnable, 0
        if len(done) > 1:
            alone = self.chooser.choose(
                self.chooser.next_id(FINISH_ALONE),
                len(done) + 1,
                lambda value: _finished_first(done[value - 1]),
            ).value
            done = done[alone - 1 : alone] if alone else done
        self._released |= {each: each.steps for each in done}
        return [each for each in runnable if each.task not in jobs or each in self._released]

    def _finish_early(self, busy: list[Tracked]) -> bool:
        self._passes += 1
        if self._passes > _MOST_PASSES:
            return True
        first = next((each for each in busy if each.number), None)
        if first is None:
            return False
        choice_id = self.chooser.next_id(FINISH_EARLY)
        pick = self.chooser.choose(choice_id, 2, lambda _: _finished_before(first))
        return bool(pick.value)


def _finished_first(each: Tracked) -> Description:
    phrase = f"the thread of {each} finished first"
    return Description(phrase, "its thread finished before the others", each.at())


def _finished_before(each: Tracked) -> Description:
    phrase = f"a thread finished before {each} ran"
    return Description(phrase, "a thread finished before this task went on", each.at())
