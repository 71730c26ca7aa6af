"""Notices what takes part in a run without our control, so that no search is called exhaustive."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

import trio
from trio.testing import active_thread_count

from ..._trio_internals.stacks import waits_on_descriptor
from .._runtime.control import Source
from .._runtime.outside import has_descriptors

if TYPE_CHECKING:
    from trio.lowlevel import RunStatistics, Task

    from .._runtime.scheduler import Scheduler


class Interference(Source):
    def attach(self, scheduler: Scheduler) -> None:
        if not self.chooser.is_sampled:  # A sampled run proves nothing anyway.
            self._scheduler = scheduler
            self._threads = threading.active_count()
            scheduler.on_pass_ended.append(self._look_at_waits)
            scheduler.on_runnable.append(self._count_trios_threads)
            scheduler.on_trio_steps.append(self._look_at_calls)

    def _count_trios_threads(self, _: object) -> None:
        if active_thread_count():
            self._threads = threading.active_count()

    def _look_at_waits(self, tasks: list[Task], statistics: RunStatistics) -> None:
        if not self.chooser.uncontrolled:
            if threading.active_count() > self._threads and not active_thread_count():
                self.chooser.lose_control("a thread")
            elif has_descriptors(statistics) and any(map(waits_on_descriptor, tasks)):
                self.chooser.lose_control("a socket or a pipe")

    def _look_at_calls(self) -> None:
        scheduler = self._scheduler
        # Trio makes a call of its own after the main task, and so do we to end a stuck run.
        if scheduler.main in scheduler.tracked and not scheduler.stopper.is_pending:
            queued = trio.lowlevel.current_statistics().run_sync_soon_queue_size
            if queued > scheduler.waker.is_pending and not active_thread_count():
                self.chooser.lose_control("a call from a thread, a signal or a finalizer")
