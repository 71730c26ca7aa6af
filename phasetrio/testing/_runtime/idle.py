"""What happens when no task can run.

An autojumping clock would now leap to the next deadline. But if a thread is still at work, or
bytes are on their way over loopback, a 60-second timeout would then beat a 20 ms read. So we hold
the clock until those have finished, by giving it an autojump threshold that is never met.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import trio
from trio.testing import MockClock

from ..._trio_internals.scheduling import next_deadline
from .._real_time import really_sleep

if TYPE_CHECKING:
    from .deadlock import DeadlockDetector
    from .outside import Outside
    from .waker import Waker

_FOREVER = 24 * 60 * 60  # Trio's longest sleep.
_HELD = 1e9  # Infinity would mean a manual clock.


class IdleHandler:
    def __init__(
        self, outside: Outside, waker: Waker, deadlock: DeadlockDetector, *, exploring: bool
    ) -> None:
        self._outside = outside
        self._waker = waker
        self._deadlock = deadlock
        self._exploring = exploring
        self._clock = trio.lowlevel.current_clock()
        self._now = self._clock.current_time
        self._threshold: float | None = None  # The clock's own, while it is held.

    def went_idle(self, timeout: float) -> None:
        """Trio is about to wait for `timeout`, and then perhaps to let the clock jump."""
        if next_deadline() <= self._now():
            return
        statistics = trio.lowlevel.current_statistics()
        if statistics.run_sync_soon_queue_size:
            self._waker.wake()  # The thread that made the call may have yet to wake trio.
            return
        outside = self._outside
        working = outside.is_working()
        if isinstance(self._clock, MockClock):
            outside.deliver_bytes(statistics)  # Trio will see them, and then does not jump.
            if working and (outside.settling or (self._exploring and outside.may_finish_soon())):
                # Tasks in `wait_all_tasks_blocked` would wake now, and race with the thread.
                really_sleep(0.0001)
                self._waker.wake()
                return
            nowhere_to_jump = statistics.seconds_to_next_deadline == math.inf
            if working or nowhere_to_jump:
                if self._hold_clock(self._clock) and not nowhere_to_jump:
                    self._waker.wake()  # Trio has already decided to jump after this wait.
            elif self.release_clock():
                self._waker.wake()  # Trio has already decided not to.
                return
        if timeout >= _FOREVER:
            self._deadlock.check(statistics, thread_is_working=working)

    def went_busy(self) -> None:
        """A task other than trio's own is about to step."""
        self._waker.pause()
        self._deadlock.restart_wait()
        if self._threshold is not None:
            self.release_clock()

    def _hold_clock(self, clock: MockClock) -> bool:
        if clock.autojump_threshold >= _HELD:
            return False
        self._threshold, clock.autojump_threshold = clock.autojump_threshold, _HELD
        return True

    def release_clock(self) -> bool:
        """Returns whether it was held."""
        if self._threshold is None or not isinstance(self._clock, MockClock):
            return False
        self._clock.autojump_threshold, self._threshold = self._threshold, None
        return True
