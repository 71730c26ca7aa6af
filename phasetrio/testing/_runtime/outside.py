"""What goes on outside trio's thread, and virtual time has to wait for."""

from __future__ import annotations

import sys
import threading
from typing import TYPE_CHECKING

import attrs
import trio
from trio.testing import active_thread_count

from ..._system.descriptors import count_io_waits
from ..._system.loopback import request_acknowledgements
from ..._trio_internals.stacks import (
    count_calls_from_threads,
    is_idle_worker,
    thread_job_of,
)
from .._real_time import real_seconds, really_sleep
from .._search.chooser import Limits
from .waits import all_tasks

if TYPE_CHECKING:
    from collections.abc import Callable, Collection
    from types import FrameType

    from trio.lowlevel import RunStatistics, Task

PATIENCE = Limits().patience

# A thread that takes more real seconds than this may be waiting for a task. The explorer then
# lets the tasks go on.
_GRACE = 0.1

# The whole process may pause for longer than that, in a garbage collection or on a busy machine.
# The thread could not work then, so at most this much of a gap between checks counts as waiting.
_LONGEST_GAP = 0.005


@attrs.define
class _Job:
    call: FrameType
    waited: float = 0
    grace_used: float = 0
    _last_check: float | None = None

    def count_wait(self, now: float) -> None:
        gap = 0 if self._last_check is None else now - self._last_check
        self._last_check = now
        self.waited += gap
        self.grace_used += min(gap, _LONGEST_GAP)


class Outside:
    """The thread jobs and descriptors of one run."""

    def __init__(self, patience: float) -> None:
        self.patience = patience
        self.settling = 0  # Tasks that wait for the run to come to rest.
        self._jobs: dict[Task, _Job] = {}
        # Only a task that has stepped can have a new job. None if nobody tells us which have.
        self.stepped: dict[Task, None] | None = None

    def jobs(self) -> Collection[Task]:
        """The tasks that wait for a thread. One that runs a call for its thread does not."""
        known = self._jobs
        jobs = {task: job for task, job in known.items() if thread_job_of(task) is job.call}
        if len(jobs) < active_thread_count():
            for task in all_tasks() if self.stepped is None else self.stepped:
                if task not in jobs and (call := thread_job_of(task)) is not None:
                    jobs[task] = _Job(call)
            if self.stepped and not trio.lowlevel.in_trio_task():  # Else some have yet to step.
                self.stepped.clear()
        self._jobs = jobs
        return jobs.keys()

    def is_working(self) -> bool:
        """Whether a thread is at work, and `patience` has not run out for it."""
        return self._any_at_work(lambda job: job.waited < self.patience)

    def may_finish_soon(self, *, but: Collection[Task] = ()) -> bool:
        """Whether a thread is at work, and we have waited less than `_GRACE` for it.

        Long gaps between calls hardly count as waiting, so call again after a short sleep.
        """
        return self._any_at_work(lambda job: job.grace_used < _GRACE, but)

    def _any_at_work(self, counts: Callable[[_Job], bool], but: Collection[Task] = ()) -> bool:
        if not active_thread_count():
            return False
        now, working = real_seconds(), 0
        for task in self.jobs():
            if task not in but:
                job = self._jobs[task]
                job.count_wait(now)
                working += counts(job)
        return working > 0 and working > count_calls_from_threads()

    def deliver_bytes(self, statistics: RunStatistics) -> bool:
        """Whether bytes were on their way to a socket of ours. They have arrived by now."""
        return has_descriptors(statistics) and wait_for_loopback(self.patience)


def wait_for_loopback(patience: float) -> bool:
    """Block until every byte sent has arrived, or has unread bytes waiting ahead of it.

    Returns whether there were any, and they arrived in time.
    """
    if not request_acknowledgements():
        return False
    give_up = real_seconds() + patience
    while request_acknowledgements():
        if real_seconds() > give_up:
            return False
        really_sleep(0.0001)
    return True


def has_descriptors(statistics: RunStatistics) -> bool:
    """Whether anything waits for I/O, beside the task in which trio takes calls from threads."""
    return count_io_waits(statistics) > 1


def other_threads() -> list[threading.Thread]:
    """Those that might call into this run: not this one, nor trio's idle workers."""
    ignored = (threading.current_thread(), threading.main_thread())
    threads = [
        thread
        for thread in threading.enumerate()
        # Where there is no `SIGALRM`, every test has pytest-timeout's timer beside it.
        if thread not in ignored and not thread.name.startswith("pytest_timeout ")
    ]
    if not threads:
        return []
    really_sleep(0.001)  # Let a worker that has just been given a job begin it.
    stacks = sys._current_frames()
    return [
        thread
        for thread in threads
        if thread.ident not in stacks or not is_idle_worker(stacks[thread.ident])
    ]


# The run's own, if it is under our control.
OUTSIDE = trio.lowlevel.RunVar[Outside | None]("phasetrio outside", default=None)
