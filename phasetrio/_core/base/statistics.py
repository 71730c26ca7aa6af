"""What a loop counts and times about itself."""

from __future__ import annotations

import threading
import time
from functools import partial
from typing import TYPE_CHECKING

from .kinds import Phase

if TYPE_CHECKING:
    from collections.abc import Callable

    from .clock import Clock

_NO_CALLBACKS = dict.fromkeys(list(Phase)[1:], 0)


def _cpu_clock() -> Callable[[], float]:
    """This thread's CPU time, for a reader on any thread where the system allows that."""
    if hasattr(time, "pthread_getcpuclockid"):
        return partial(time.clock_gettime, time.pthread_getcpuclockid(threading.get_ident()))
    return time.thread_time


class Meter:
    """Other threads may read this at any time."""

    def __init__(self, clock: Clock) -> None:
        self.callbacks = _NO_CALLBACKS.copy()
        self.delay = self.max_delay = self.total_delay = 0.0
        self.delays = 0
        self._seconds = clock.seconds
        # Tasks that run while poll sleeps are no idleness. On virtual time they take none.
        self._cpu_seconds = _cpu_clock() if clock.is_real else float
        self._opened_at = clock.seconds()
        self._ended_at: float | None = None
        # The idle time so far, and both clocks' readings at the start of a sleep in progress.
        self._idleness: tuple[float, tuple[float, float] | None] = 0.0, None

    def note_delay(self, delay: float) -> None:
        self.delay = delay
        self.max_delay = max(self.max_delay, delay)
        self.total_delay += delay
        self.delays += 1

    def note_sleeping(self) -> None:
        self._idleness = self._idleness[0], (self._seconds(), self._cpu_seconds())

    def note_waking(self) -> None:
        self._idleness = self.idle_time(), None

    def note_end(self) -> None:
        self.note_waking()
        self._ended_at = self._seconds()

    def idle_time(self) -> float:
        idle, asleep_since = self._idleness
        if asleep_since is None:
            return idle
        seconds, cpu_seconds = asleep_since
        return idle + max(0.0, self._seconds() - seconds - (self._cpu_seconds() - cpu_seconds))

    def age(self) -> float:
        return (self._seconds() if self._ended_at is None else self._ended_at) - self._opened_at
