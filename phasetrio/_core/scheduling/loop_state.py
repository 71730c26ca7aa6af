"""What all the parts of one loop share."""

from __future__ import annotations

import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol

import trio

from ..base.errors import NoLoopError
from ..base.kinds import Phase
from ..base.parking import ParkingSpot
from ..base.statistics import Meter

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable
    from contextvars import Context
    from weakref import WeakKeyDictionary

    from ..base.clock import Clock
    from ..base.origins import Origin
    from .observer import WorkObserver


class PhaseNurseries(Protocol):
    def start_soon(
        self, phase: Phase, context: Context, async_fn: Callable[[], Awaitable[object]], name: str
    ) -> None: ...


class CrashHandler:
    """``with loop.guard:`` goes around a change that an error would leave half done.

    After such an error the loop's records cannot be trusted, so it *crashes*: its task
    wakes, on a clean stack, and shuts everything down without them.
    """

    def __init__(self) -> None:
        self.errors: list[BaseException] = []
        self.loop_task = ParkingSpot()  # Where it waits.
        self._trio_token = trio.lowlevel.current_trio_token()

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            self.crash(error)

    def crash(self, error: BaseException) -> None:
        self.errors.append(error)
        self.wake_loop()

    def wake_loop(self) -> None:
        """Worth repeating while there are errors, since `crash` may have run out of stack."""
        with suppress(trio.RunFinishedError, OSError):
            self._trio_token.run_sync_soon(self.loop_task.unpark)


class LoopState:
    def __init__(
        self,
        clock: Clock,
        nurseries: PhaseNurseries,
        guard: CrashHandler,
        startup: float,
        debug: bool,
    ) -> None:
        self.clock = clock
        self.seconds = clock.seconds
        self.nurseries = nurseries
        self.startup = startup
        self.debug = debug
        self.thread = threading.get_ident()
        self.trio_token = trio.lowlevel.current_trio_token()
        self.guard = guard
        self.meter = Meter(clock)

        self.phase = Phase.MAIN
        self.iteration = 0
        self.ended = False
        self.script_is_waiting = False  # A new main script wants the loop to start again.
        self.sleep_scope: trio.CancelScope | None = None  # While it sleeps, or is about to.
        self.slice_ends = 0.0  # By the stopwatch: when a long phase must let other tasks run.

        self.observers: tuple[WorkObserver[Any], ...] = ()
        self.tracks_origins = debug  # Scheduling takes the general path, and notes its origin.
        self.origins: WeakKeyDictionary[Any, Origin] | None = None

    def wake(self) -> None:
        """Make a sleeping loop look again at what it has to do."""
        sleep_scope = self.sleep_scope
        if sleep_scope is not None:
            self.sleep_scope = None
            sleep_scope.cancel()

    def end(self) -> None:
        self.ended = True
        self.meter.note_end()
        self.wake()

    def runs_here(self) -> bool:
        return not self.ended and self.thread == threading.get_ident()

    def check_thread(self) -> None:
        if self.thread != threading.get_ident():
            raise NoLoopError(
                "this loop runs on another thread. From here, use "
                "scope.call_threadsafe(fn, *args), and schedule from inside fn"
            )

    def notify_queued(self, work: object) -> None:
        for observer in self.observers:
            observer.queued(work)

    def notify_raised(self, error: BaseException) -> None:
        for observer in self.observers:
            observer.raised(error)

    def run_observed(self, work: object, run: Callable[..., object], *args: object) -> None:
        observers = self.observers
        for observer in observers:
            observer.started(work)
        run(*args)
        for observer in observers:
            observer.finished(work)
