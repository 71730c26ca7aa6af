"""Runs a phase's callbacks with a drain between them, and sleeps when there are none."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

import trio
from trio.lowlevel import cancel_shielded_checkpoint

from .callbacks import CloseQueue, IdleQueue, PendingQueue
from .immediates import ImmediateQueue
from .poller import Poller, with_repeats
from .timer_queue import TimerQueue

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Iterable

    from ..base.durations import Nanos
    from ..scheduling.handle import Handle
    from ..scheduling.loop_state import LoopState


# What one phase has to run. None asks for a drain and nothing else.
Batch: TypeAlias = "Iterable[Handle | None]"

# A long phase gives other tasks a turn this often, in seconds.
TIME_SLICE = 0.005


class Dispatcher:
    def __init__(self, loop: LoopState) -> None:
        self.loop = loop
        self._drain = loop.drain
        self._immediates = loop.queues[ImmediateQueue]
        self._awake_for = [loop.queues[kind] for kind in (PendingQueue, IdleQueue, CloseQueue)]

    async def serve(self, batch: Batch) -> None:
        """Run callbacks, with a drain before each and after the last."""
        loop, drain, stopwatch = self.loop, self._drain, self.loop.clock.stopwatch
        drain.attended = True
        served = 0
        for handle in batch:
            if drain.busy:
                drain.run()
                if drain.busy:
                    await self.wait_until_ready(handle)
            if handle is None:
                continue
            if not handle._scope.listening:
                await self.wait_until_ready(handle)
            if stopwatch() >= loop.slice_ends:
                await self.wait_until_ready(handle, give_turn=True)
                loop.slice_ends = stopwatch() + TIME_SLICE
            # `_fn` is read last, since a finalizer may cancel the handle during any call.
            if handle._is_due() and (fn := handle._fn) is not None:
                served += 1
                if loop.observers:
                    loop.run_observed(handle, handle._fire, fn)
                else:
                    handle._fire(fn)
        loop.meter.callbacks[loop.phase] += served
        while drain.busy:
            await self.wait_until_ready(None)
        drain.attended = False

    async def wait_until_ready(self, handle: Handle | None, *, give_turn: bool = False) -> None:
        """Return when the drain is done, and `handle`'s scope can notify of cancellation."""
        drain = self._drain
        attended, drain.attended = drain.attended, False
        drain.run()
        if give_turn:
            await cancel_shielded_checkpoint()
        while True:
            if drain.busy:
                await drain.when_done.park()
            elif handle is not None and _must_listen_first(handle):
                await handle._scope.listen()
                await trio.lowlevel.checkpoint_if_cancelled()  # By a crash.
            elif not drain.busy:
                break
        drain.attended = attended

    def may_sleep(self) -> bool:
        if self._immediates.keeps_poll_awake() or self.loop.ended or self.loop.next_script:
            return False
        for queue in self._awake_for:
            if queue.waiting:
                return False
        out_of_work = self.loop.scopes.out_of_work
        return not out_of_work or all(scope.refs for scope in list(out_of_work))

    async def sleep(self, until: Nanos, wait: Callable[[], Awaitable[object]]) -> None:
        """Await ``wait()``, until a time or until the loop is woken."""
        loop = self.loop
        loop.wake_if_crashed()
        loop.meter.note_sleeping()
        with trio.CancelScope(deadline=loop.clock.deadline_for(until)) as loop.sleep_scope:
            await wait()
        loop.sleep_scope = None
        loop.meter.note_waking()
        loop.slice_ends = loop.clock.stopwatch() + TIME_SLICE


class PollPhase:
    """Decides what the poll phase serves, and when. The explorer has a subclass."""

    def __init__(self, loop: LoopState) -> None:
        self._dispatcher = Dispatcher(loop)
        self._poller = loop.queues[Poller]
        self._timers = loop.queues[TimerQueue]

    def has_work(self) -> bool:
        """Whether a loop that must not sleep needs a poll phase all the same."""
        return self._poller.has_work()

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


def _must_listen_first(handle: Handle) -> bool:
    scope = handle._scope
    return not scope.listening and not scope.stopped and handle._fn is not None
