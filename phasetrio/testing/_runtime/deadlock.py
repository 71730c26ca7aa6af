"""Decides whether a run that has nothing to do, and no deadline, will ever wake."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import outcome
import trio
from trio.testing import active_thread_count

from ..._core import WorkKind, active_handles, is_manual_clock, running_loops
from ..._trio_internals.stacks import has_signal_receiver
from .._real_time import real_seconds
from .outside import Outside, has_descriptors, other_threads
from .runaway import bullets
from .virtual_time import seconds_to_next_deadline
from .waits import all_tasks, waiting_line

if TYPE_CHECKING:
    from collections.abc import Callable

    from trio.lowlevel import RunStatistics

    from ..._core import Handle
    from .._search.chooser import Chooser
    from .stopping import Stopper
    from .waker import Waker


class DeadlockDetector:
    """If nothing could wake the run, it is stopped at once. Otherwise we wait for `patience`."""

    def __init__(
        self,
        chooser: Chooser,
        outside: Outside,
        waker: Waker,
        stopper: Stopper,
        on_found: Callable[[], None],
    ) -> None:
        self._on_found = on_found
        self._chooser = chooser
        self._outside = outside
        self._waker = waker
        self._stopper = stopper
        self._quiet_since: float | None = None
        stopper.on_try.append(self.restart_wait)

    def restart_wait(self) -> None:
        self._quiet_since = None

    def check(self, statistics: RunStatistics, *, thread_is_working: bool) -> None:
        jobs, patience = self._outside.jobs(), self._outside.patience
        now = real_seconds()
        self._quiet_since = self._quiet_since or now
        if thread_is_working:
            self._waker.wake_regularly()
        elif jobs and self._stopper.failure is not None:
            for task in list(jobs):  # Cancelling cannot reach a stuck thread.
                trio.lowlevel.reschedule(task, outcome.Error(self._stopper.failure))
            self._waker.wake()
        elif not self._may_hear_from_outside(statistics):
            self._report("every task is waiting, and nothing can wake one")
        elif now - self._quiet_since <= patience:
            self._chooser.lose_control("something outside the run")
            self._waker.wake_regularly()
        else:
            self._report(
                f"nothing has happened for {patience:g} real seconds",
                "\nIf it waits for something slow outside, raise patience in the mark.",
            )

    def _may_hear_from_outside(self, statistics: RunStatistics) -> bool:
        return (
            bool(active_thread_count())
            or has_descriptors(statistics)
            or has_signal_receiver()
            or any(handle.kind == WorkKind.SIGNAL for handle in _handles_of_every_loop())
            or any(thread is not self._waker.thread for thread in other_threads())
            # This comes last, since a thread may have made its call and ended just now.
            or bool(trio.lowlevel.current_statistics().run_sync_soon_queue_size)
        )

    def _report(self, why: str, advice: str = "") -> None:
        self._on_found()
        text = f"Deadlock: {why}."
        if lines := [line for task in all_tasks() if (line := waiting_line(task))]:
            text += f"\nWaiting:{bullets(sorted(lines))}"
        if handles := _handles_of_every_loop():
            text += f"\nActive handles:{bullets(handles)}"
        if is_manual_clock(trio.lowlevel.current_clock()) and seconds_to_next_deadline() < math.inf:
            text += "\nThe clock is manual: move it with 'await phasetrio.testing.advance(...)'."
        self._stopper.stop_soon(text + advice)


def _handles_of_every_loop() -> list[Handle]:
    return [handle for loop in running_loops() for handle in active_handles(loop)]
