"""Moves virtual time by hand. The real loop does the rest, so the order is the real one."""

from __future__ import annotations

import math
from weakref import WeakKeyDictionary

import trio
import trio.testing

from .._core import SECOND, Delay, Engine, current_engine, to_seconds
from ._runaway import RunawayDetector, StuckError

# How many tasks are waiting for each loop to come to rest.
SETTLING: WeakKeyDictionary[Engine, int] = WeakKeyDictionary()

# Every loop of a test's run, its fixtures' included.
ALL_LOOPS = trio.lowlevel.RunVar[list[Engine]]("phasetrio loops")

_HAIR = 1e-6
_AGES = 1e9
_MAX_JOBS = 100_000


class _Settler(RunawayDetector):
    """Waits, without moving time, until no task can run and no thread job is out."""

    def __init__(self, engine: Engine, max_iterations: int) -> None:
        super().__init__(max_iterations, max(_MAX_JOBS, max_iterations), self._give_up)
        self._engine = engine
        self._engines = [each for each in ALL_LOOPS.get([engine]) if not each.state.ended]
        self._wait = trio.CancelScope()
        self._complaint: str | None = None

    def __enter__(self) -> _Settler:
        SETTLING[self._engine] = SETTLING.get(self._engine, 0) + 1
        for engine in self._engines:
            engine.observe(self)
        self._engine.state.wake()
        return self

    def __exit__(self, *_: object) -> None:
        SETTLING[self._engine] -= 1
        for engine in self._engines:
            engine.stop_observing(self)

    def thread_jobs_changed(self, engine: Engine) -> None:
        self._wait.cancel()

    def _give_up(self, complaint: str) -> None:
        self._complaint = complaint
        self._wait.cancel()

    async def settle(self) -> None:
        __tracebackhide__ = True
        self.forgive_iterations()
        while True:
            # A clock does not jump by itself while any task is in this wait.
            working = any(engine.state.thread_jobs for engine in self._engines)
            with trio.CancelScope() as self._wait:
                await trio.testing.wait_all_tasks_blocked(_AGES if working else 0)
            if self._complaint is not None:
                raise StuckError(self._complaint)
            if not self._wait.cancel_called:
                return


async def run_until_idle(max_iterations: int = 10_000) -> None:
    """Run everything that needs no time to pass, thread and file jobs included.

    Time stands still, so in the main script this does not wait out ``startup``:
    immediates run, and a zero timer does not.

    Raises:
        StuckError: if the loop is still busy after `max_iterations`.
    """
    __tracebackhide__ = True
    if max_iterations < 1:
        raise ValueError(f"max_iterations must be at least 1, not {max_iterations!r}")
    engine = current_engine()
    engine.state.startup = 0
    with _Settler(engine, max_iterations) as settler:
        await settler.settle()


async def advance(seconds: Delay, *, max_iterations: int = 10_000) -> None:
    """Move virtual time on, stopping at every deadline to run until idle.

    Whatever is due at the very end runs too.

    Raises:
        StuckError: if the loop runs `max_iterations` at one instant.
    """
    __tracebackhide__ = True
    seconds = to_seconds(seconds)
    if not 0 <= seconds < math.inf:
        raise ValueError(f"can advance only by a finite time that is not negative, not {seconds}")
    engine = current_engine()
    clock = trio.lowlevel.current_clock()
    if not isinstance(clock, trio.testing.MockClock):
        raise RuntimeError(
            "advance needs virtual time, but this run is on the real clock. Use "
            "@pytest.mark.phasetrio, or run under trio.testing.MockClock"
        )
    target = _on_grid(clock.current_time() + seconds)
    with _Settler(engine, max_iterations) as settler:
        while True:
            await settler.settle()
            now = clock.current_time()
            deadline = now + trio.lowlevel.current_statistics().seconds_to_next_deadline
            # Floating point can put a deadline a hair past the end that it was meant for.
            if deadline < target + max(_HAIR, 4 * math.ulp(target)):
                clock.jump(max(0, max(deadline, _on_grid(deadline)) - now))
            elif now < target:
                clock.jump(target - now)
            else:
                return


def _on_grid(time: float) -> float:
    return round(time * SECOND) / SECOND
