"""Moves virtual time by hand. The real loop does the rest, so the order is the real one."""

from __future__ import annotations

import math
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, TypeGuard

import trio
from trio.testing import MockClock, wait_all_tasks_blocked

from ..._core import SECOND, Delay, TimerQueue, live_loop, running_loops, to_seconds
from ..._trio_internals.deadlines import set_real_clock
from .._real_time import real_seconds
from .needs_trio import check_in_trio
from .outside import OUTSIDE, PATIENCE, Outside
from .runaway import RunawayDetector, StuckError

if TYPE_CHECKING:
    from collections.abc import Iterator

# While time is moved by hand: to where. The explorer's stalls go no further.
ADVANCING = trio.lowlevel.RunVar[float]("phasetrio advancing", default=math.inf)

_EPSILON = 1e-6
_MAX_JOBS = 100_000


def new_virtual_clock(autojump_threshold: float) -> MockClock:
    clock = MockClock(autojump_threshold=autojump_threshold)
    # It reads the real time at every call, which through one of our wrappers would be slow.
    set_real_clock(clock, real_seconds)
    return clock


def is_virtual(clock: trio.abc.Clock) -> TypeGuard[MockClock]:
    """Whether real time has no say in it."""
    return isinstance(clock, MockClock) and not clock.rate


def seconds_to_next_deadline() -> float:
    return trio.lowlevel.current_statistics().seconds_to_next_deadline


class _Settler(RunawayDetector):
    """Waits, without moving time, until no task can run and no thread is at work."""

    def __init__(self, max_iterations: int) -> None:
        if max_iterations < 1:
            raise ValueError(f"max_iterations must be at least 1, not {max_iterations!r}")
        super().__init__(max_iterations, max(_MAX_JOBS, max_iterations), self._give_up)
        live_loop()  # This tells a run that was made without its loop that we need it.
        self._loops = running_loops()
        self._outside = OUTSIDE.get() or Outside(PATIENCE)
        OUTSIDE.set(self._outside)
        self._wait = trio.CancelScope()
        self._complaint: str | None = None

    def __enter__(self) -> _Settler:
        self._outside.settling += 1
        for loop in self._loops:
            loop.observe(self)
            loop.wake()
        return self

    def __exit__(self, *_: object) -> None:
        self._outside.settling -= 1
        for loop in self._loops:
            loop.stop_observing(self)

    def _give_up(self, complaint: str) -> None:
        self._complaint = complaint
        self._wait.cancel()

    async def settle(self) -> None:
        __tracebackhide__ = True
        self.restart_count()
        with trio.CancelScope() as self._wait:
            # A clock does not jump by itself while any task is in this wait.
            await wait_all_tasks_blocked()
            outside = self._outside
            while outside.is_working() or outside.deliver_bytes(trio.lowlevel.current_statistics()):
                await wait_all_tasks_blocked(0.001)
        if self._complaint is not None:
            raise StuckError(self._complaint)


async def run_until_idle(max_iterations: int = 10_000) -> None:
    """Run everything that needs no time to pass, such as ticks, immediates and thread jobs.

    A timer takes at least a millisecond, so even one with no delay does not run.

    Raises:
        StuckError: if the loop is still busy after `max_iterations`.
    """
    __tracebackhide__ = True
    settler = _Settler(max_iterations)
    if (loop := live_loop()) is not None:
        loop.startup = 0
    with settler, _going_no_further_than(trio.current_time()):
        await settler.settle()


async def advance(seconds: Delay, *, max_iterations: int = 10_000) -> None:
    """Move virtual time on by `seconds`, and run everything that falls due, in order.

    Whatever is due at the very end runs too.

    Raises:
        StuckError: if the loop runs `max_iterations` at one instant.
    """
    __tracebackhide__ = True
    seconds = to_seconds(seconds)
    if not 0 <= seconds < math.inf:
        raise ValueError(f"can advance only by a finite time that is not negative, not {seconds}")
    clock = _virtual_clock("advance")
    with _Settler(max_iterations) as settler:
        await _advance_to(_on_grid(clock.current_time() + seconds), clock, settler)


async def _advance_to(target: float, clock: MockClock, settler: _Settler) -> None:
    __tracebackhide__ = True
    with _going_no_further_than(target):
        while True:
            await settler.settle()
            now = clock.current_time()
            deadline = now + seconds_to_next_deadline()
            # Floating point can put a deadline just past the end that it was meant for.
            if deadline < target + max(_EPSILON, 4 * math.ulp(target)):
                clock.jump(max(0, max(deadline, _on_grid(deadline)) - now))
            elif now < target:
                clock.jump(target - now)
            else:
                return


async def advance_to_next(*, max_iterations: int = 10_000) -> float | None:
    """Run until idle, move virtual time to the next deadline, and run until idle again.

    The deadline may be a timer's or one of trio's. Returns the seconds moved, or None
    if there is no deadline.

    Raises:
        StuckError: if the loop runs `max_iterations` at one instant.
    """
    __tracebackhide__ = True
    clock = _virtual_clock("advance_to_next")
    start = clock.current_time()
    with _Settler(max_iterations) as settler:
        await _advance_to(start, clock, settler)
        if (deadline := _next_live_deadline()) == math.inf:
            return None
        await _advance_to(_on_grid(deadline), clock, settler)
    return _on_grid(clock.current_time() - start)


def _next_live_deadline() -> float:
    """A loop's alarm is one of trio's deadlines, but it stays set when its timer is cleared."""
    deadlines = []
    with ExitStack() as stack:
        for loop in running_loops():
            if (sleep := loop.sleep_scope) is not None:
                alarm, sleep.deadline = sleep.deadline, math.inf
                stack.callback(setattr, sleep, "deadline", alarm)
                for timers in loop.queues[TimerQueue].lists.values():
                    if (span := timers.span()) is not None:
                        deadlines.append(max(alarm, loop.clock.to_trio(span[0])))
        return min([trio.current_time() + seconds_to_next_deadline(), *deadlines])


def _virtual_clock(caller: str) -> MockClock:
    check_in_trio(caller)
    clock = trio.lowlevel.current_clock()
    if not isinstance(clock, MockClock):
        raise RuntimeError(
            f"{caller} needs virtual time, but this run is on the real clock. Use "
            "@pytest.mark.phasetrio, or run under trio.testing.MockClock"
        )
    return clock


@contextmanager
def _going_no_further_than(time: float) -> Iterator[None]:
    token = ADVANCING.set(time)
    try:
        yield
    finally:
        ADVANCING.reset(token)


def _on_grid(time: float) -> float:
    return round(time * SECOND) / SECOND
