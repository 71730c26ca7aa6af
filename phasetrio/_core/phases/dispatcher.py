"""Runs a phase's callbacks with a drain between them, and sleeps when there are none."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

import trio
from trio.lowlevel import cancel_shielded_checkpoint

from ..scheduling.cancel_watcher import PARKED
from ..scheduling.drain import IN_PHASE
from .callbacks import CloseQueue, IdleQueue, PendingQueue
from .immediates import ImmediateQueue
from .poller import Poller, with_repeats
from .timer_queue import TimerQueue

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Iterable

    from ..base.clock import Nanos
    from ..scheduling.handle import Handle
    from ..scheduling.loop_state import LoopState

# What one phase has to run. None asks for a drain and nothing else.
Batch: TypeAlias = "Iterable[Handle | None]"

# A phase with many callbacks would starve trio's other tasks, so it yields this often, in seconds.
TIME_SLICE = 0.005


class Dispatcher:
    def __init__(self, loop: LoopState) -> None:
        self._loop = loop
        self._immediates = loop.queues[ImmediateQueue]
        self._awake_for = [loop.queues[kind] for kind in (PendingQueue, IdleQueue, CloseQueue)]

    async def serve(self, batch: Batch) -> None:
        """Run callbacks, with a drain before each and after the last."""
        loop, drain, stopwatch = self._loop, self._loop.drain, self._loop.clock.stopwatch
        drain.enter_phase()
        served = 0
        for handle in batch:
            if drain.state is not IN_PHASE and not drain.enter_phase():
                await self._wait_until_ready(handle)
            if handle is None:
                continue
            if handle._scope.cancel_watcher.state is not PARKED:
                await self._wait_until_ready(handle)
            if stopwatch() >= loop.slice_ends:
                await self._wait_until_ready(handle, must_yield=True)
                loop.slice_ends = stopwatch() + TIME_SLICE
            # `_fn` is read last, since a finalizer may cancel the handle during any call.
            if handle._is_due() and (fn := handle._fn) is not None:
                served += 1
                if loop.observers:
                    loop.run_observed(handle, handle._fire, fn)
                else:
                    handle._fire(fn)
        loop.meter.callbacks[loop.phase] += served
        if drain.state is not IN_PHASE and not drain.enter_phase():
            await self._wait_until_ready(None)
        drain.leave_phase()

    async def _wait_until_ready(self, handle: Handle | None, *, must_yield: bool = False) -> None:
        """Return when the drain is done, and we know whether `handle`'s scope is cancelled.

        Only a parked cancel watcher can tell us that, and a nursery's scope may not have one yet.
        """
        drain = self._loop.drain
        drain.run()
        drain.leave_phase()
        if must_yield:
            await cancel_shielded_checkpoint()
        while True:
            await drain.wait_until_done()
            if handle is not None and _needs_cancel_watcher(handle):
                handle._scope.prepare_for_callback()
                await trio.lowlevel.checkpoint()  # Only a crash cancels a phase.
            elif drain.enter_phase():
                return

    def may_sleep(self) -> bool:
        loop = self._loop
        if self._immediates.keeps_poll_awake() or loop.ended or loop.next_script is not None:
            return False
        for queue in self._awake_for:
            if queue.waiting:
                return False
        out_of_work = loop.scopes.out_of_work
        return not out_of_work or all(scope.refs for scope in list(out_of_work))

    async def sleep(self, until: Nanos, wait: Callable[[], Awaitable[object]]) -> None:
        """Await ``wait()``, until a time or until the loop is woken."""
        loop = self._loop
        loop.wake_if_crashed()
        loop.meter.note_sleeping()
        with trio.CancelScope(deadline=loop.clock.deadline_for(until)) as loop.sleep_scope:
            await wait()
        loop.sleep_scope = None
        loop.meter.note_waking()
        loop.slice_ends = loop.clock.stopwatch() + TIME_SLICE


def _needs_cancel_watcher(handle: Handle) -> bool:
    scope = handle._scope
    return scope.cancel_watcher.state is not PARKED and not scope.stopped and handle._fn is not None


class PollPhase:
    """Decides what the poll phase serves, and when. The explorer has a subclass."""

    def __init__(self, loop: LoopState) -> None:
        self._dispatcher = Dispatcher(loop)
        self._poller = loop.queues[Poller]
        self._timers = loop.queues[TimerQueue]
        # Whether a loop that must not sleep needs a poll phase all the same.
        self.has_work: Callable[[], bool] = self._poller.has_work

    async def run(self) -> None:
        """Sleep until something is ready or a timer is due, and serve what is ready."""
        dispatcher, timers = self._dispatcher, self._timers
        ready = self._poller.take()
        while not ready and dispatcher.may_sleep() and (alarm := timers.alarm) > timers.time.now():
            await dispatcher.sleep(alarm, lambda: self._wait(alarm))
            ready = self._poller.take()
        await dispatcher.serve(with_repeats(ready))

    async def _wait(self, alarm: Nanos) -> None:
        # `loop.wake` did nothing until now, and a finalizer may have added work just before.
        is_unchanged = self._timers.alarm is alarm and not self._poller.completions
        if is_unchanged and self._dispatcher.may_sleep():
            await self._poller.wait()
