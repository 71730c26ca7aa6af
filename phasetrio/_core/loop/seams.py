"""The parts of a loop that real timing has a say in. Test tools pass in their own."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol

import attrs

from ..phases.poller import Poller, with_repeats
from ..phases.time_base import ClockTimeBase, TimeBase
from ..phases.timer_queue import TimerQueue

if TYPE_CHECKING:
    from collections.abc import Callable

    from ..phases.dispatcher import Dispatcher
    from ..scheduling.observer import WorkObserver
    from ..scheduling.work import Work


class ReadySource(Protocol):
    """Decides what the poll phase serves, and when."""

    def has_work(self) -> bool:
        """Whether a loop that must not sleep needs a poll phase all the same."""

    async def poll(self) -> None:
        """One poll phase, with its sleep."""


class SystemReadySource:
    """Serves what the system says is ready."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._poller = dispatcher.queues[Poller]
        self._timers = dispatcher.queues[TimerQueue]
        self.has_work = self._poller.has_work

    async def poll(self) -> None:
        dispatcher, timers = self._dispatcher, self._timers
        ready = self._poller.take()
        while not ready and dispatcher.may_sleep() and (alarm := timers.alarm) > timers.time.now():
            await dispatcher.sleep(alarm, lambda: self._wait(alarm))
            ready = self._poller.take()
        await dispatcher.serve(with_repeats(ready))

    async def _wait(self, alarm: float) -> None:
        # Only now can the loop be woken, and a finalizer may have given it work meanwhile.
        as_it_was = self._timers.alarm is alarm and not self._poller.completions
        if as_it_was and self._dispatcher.may_sleep():
            await self._poller.wait()


@attrs.frozen
class Seams:
    time_base: Callable[[TimerQueue], TimeBase] = lambda timers: ClockTimeBase(timers.loop.clock)
    ready_source: Callable[[Dispatcher], ReadySource] = SystemReadySource
    holds_thread_jobs: bool = False  # If so, the source finds them in `ThreadJobs.held`.
    observer: WorkObserver[Work] | None = None


USUAL_SEAMS = Seams()

# Called for each loop that opens in this context.
SEAMS: ContextVar[Callable[[], Seams]] = ContextVar("phasetrio seams", default=lambda: USUAL_SEAMS)
