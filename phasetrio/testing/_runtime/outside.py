"""What goes on outside trio's thread, and virtual time has to wait for."""

from __future__ import annotations

import inspect
import signal
import sys
import threading
import time
import traceback
from typing import TYPE_CHECKING

import attrs
import trio
from trio.testing import active_thread_count

from ..._core import Kind, package_of, running_engines
from .loopback import wait_for_loopback
from .waits import all_tasks, frames_of, thread_job_of, waits_on_descriptor

if TYPE_CHECKING:
    from collections.abc import Collection
    from types import FrameType

    from trio.lowlevel import RunStatistics, Task

PATIENCE = 5.0

_THREADS_FILE = trio.from_thread.run.__code__.co_filename
_SIGNALS_FILE = inspect.unwrap(trio.open_signal_receiver).__code__.co_filename


@attrs.define
class _Job:
    call: FrameType
    awaited_since: float | None = None


class Outside:
    """The thread jobs and descriptors of one run."""

    def __init__(self, patience: float) -> None:
        self.patience = patience
        self.settling = 0  # Tasks that wait for the run to come to rest.
        self._jobs: dict[Task, _Job] = {}

    def jobs(self) -> Collection[Task]:
        """The tasks that wait for a thread. One that runs a call for its thread does not."""
        known = self._jobs
        jobs = {task: job for task, job in known.items() if thread_job_of(task) is job.call}
        if len(jobs) < active_thread_count():
            for task in all_tasks():
                if task not in jobs and (call := thread_job_of(task)) is not None:
                    jobs[task] = _Job(call)
        self._jobs = jobs
        return jobs.keys()

    def is_working(self, within: float | None = None, *, but: Collection[Task] = ()) -> bool:
        """Whether a thread is at work that has been waited for no longer than `within`."""
        if not active_thread_count():
            return False
        limit = self.patience if within is None else within
        now, working = time.perf_counter(), 0
        for task in self.jobs():
            if task not in but:
                job = self._jobs[task]
                job.awaited_since = job.awaited_since or now
                working += now - job.awaited_since < limit
        return working > 0 and working > _calls_from_threads()

    def deliver_bytes(self) -> bool:
        """Whether bytes were on their way to a socket of ours. They have arrived by now."""
        statistics = trio.lowlevel.current_statistics()
        return has_descriptors(statistics) and wait_for_loopback(self.patience)


def has_descriptors(statistics: RunStatistics) -> bool:
    """Whether any task waits on one, beside the task in which trio takes calls from threads."""
    io = statistics.io_statistics
    if io.backend == "epoll":
        return io.tasks_waiting_read + io.tasks_waiting_write > 1
    return sum(map(waits_on_descriptor, all_tasks())) > 1


def _calls_from_threads() -> int:
    """How many calls of `trio.from_thread.run` are running as system tasks."""
    root = trio.lowlevel.current_root_task()
    assert root is not None
    return sum(
        frames_of(task)[0].f_code.co_filename == _THREADS_FILE
        for nursery in root.child_nurseries
        for task in nursery.child_tasks
    )


def has_signal_receiver() -> bool:
    handles = (handle for engine in running_engines() for handle in engine.handles())
    handlers = map(signal.getsignal, signal.valid_signals())
    return any(handle.kind == Kind.SIGNAL for handle in handles) or any(
        inspect.isfunction(handler) and handler.__code__.co_filename == _SIGNALS_FILE
        for handler in handlers
    )


def other_threads() -> list[threading.Thread]:
    """Those that might call into this run: not this one, nor trio's idle workers."""
    ignored = (threading.current_thread(), threading.main_thread())
    threads = [thread for thread in threading.enumerate() if thread not in ignored]
    if not threads:
        return []
    time.sleep(0.001)  # Let a worker that has just been given a job begin it.
    stacks = sys._current_frames()
    return [
        thread
        for thread in threads
        if thread.ident not in stacks or not _is_idle_worker(stacks[thread.ident])
    ]


def _is_idle_worker(innermost: FrameType) -> bool:
    packages = [package_of(frame) for frame, _ in traceback.walk_stack(innermost)]
    return [package for package in packages if package != "threading"] == ["trio"]


# The run's own, if it has a guard.
OUTSIDE = trio.lowlevel.RunVar[Outside | None]("phasetrio outside", default=None)
