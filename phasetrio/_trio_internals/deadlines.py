"""Tells of each deadline as it is set, and whether it counts from the present moment.

``trio.sleep(1)`` and ``move_on_after(1)`` end later if they begin later, and ``move_on_at(4)``
does not. But trio keeps only the absolute time of each. So we listen in two places:

- ``Runner.deadlines.add`` is called with each new deadline. We also count how many expire at once.
- The clock is read by `trio.sleep`, and by ``CancelScope.__enter__`` for a relative scope. Their
  frames say what they are about to add to the reading.

Any deadline that we cannot account for in this way is reported as fixed, which is the safe answer.
"""

from __future__ import annotations

import math
import sys
from typing import TYPE_CHECKING, Any

import trio

from .._frames import is_trios_frame, is_users_frame
from .scheduling import current_runner

if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType

    from trio.testing import MockClock

_SLEEP = trio.sleep.__code__
_ENTER = trio.CancelScope.__enter__.__code__


class DeadlineWatch:
    """Calls ``on_set(deadline, scope, is_relative)`` for the current run, until `close`.

    Attributes:
        tied_at: The last time at which several deadlines expired together.
    """

    def __init__(
        self, clock: MockClock, on_set: Callable[[float, trio.CancelScope, bool], None]
    ) -> None:
        self.tied_at = math.nan
        self._clock = clock
        self._removed = 0
        self._on_set = on_set
        self._relative = math.nan  # The deadline that trio has just computed.
        self._program_read_at = math.nan
        self._read_clock = clock.current_time
        runner = current_runner()
        self._deadlines, runner.deadlines = runner.deadlines, self
        vars(clock)["current_time"] = self._current_time

    def close(self) -> None:
        del vars(self._clock)["current_time"]

    def note_reading(self) -> None:
        """The program knows the time, and could turn a fixed deadline into ``sleep(rest)``."""
        self._program_read_at = self._read_clock()

    def _current_time(self) -> float:
        now = self._read_clock()
        caller: FrameType = sys._getframe(1)
        while caller.f_code.co_name == "current_time" and is_trios_frame(caller) and caller.f_back:
            caller = caller.f_back
        if caller.f_code is _SLEEP:
            self._relative = now + caller.f_locals.get("seconds", math.nan)
        elif caller.f_code is _ENTER:
            seconds = getattr(caller.f_locals.get("self"), "_relative_deadline", math.inf)
            if seconds < math.inf:
                self._relative = now + seconds
        elif is_users_frame(caller):
            self._program_read_at = now
        return now

    # This object stands in for `Runner.deadlines`.

    def add(self, deadline: float, scope: trio.CancelScope) -> None:
        self._deadlines.add(deadline, scope)
        is_relative = deadline == self._relative and self._program_read_at != self._read_clock()
        self._relative = math.nan
        self._on_set(deadline, scope, is_relative)

    def remove(self, deadline: float, scope: trio.CancelScope) -> None:
        self._removed += 1
        self._deadlines.remove(deadline, scope)

    def expire(self, now: float) -> bool:
        self._removed = 0
        any_expired: bool = self._deadlines.expire(now)
        if self._removed > 1:
            self.tied_at = now
        return any_expired

    def __getattr__(self, name: str) -> Any:
        vars(self)[name] = method = getattr(self._deadlines, name)
        return method


def is_pending(deadline: float, scope: trio.CancelScope) -> bool:
    """False once the scope has been left, cancelled or given another deadline."""
    return getattr(scope, "_registered_deadline", deadline) == deadline


def set_real_clock(clock: MockClock, read: Callable[[], float]) -> None:
    """Replace the `time.perf_counter` that a clock took when it was made."""
    clock._real_clock = read
