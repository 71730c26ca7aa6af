"""Calls a function when a packet is due.

A task that made these calls would take part in the order of tasks, and a reader would always wake
one pass after a sleep that ended at the same time. So an instrument makes them, between two passes
of trio's scheduler, where trio also sees real I/O. A task is needed only to hold the deadline that
makes the clock stop there.
"""

from __future__ import annotations

import heapq
import math
from itertools import count
from typing import TYPE_CHECKING

import trio

from ...._core import own_task
from ...._trio_internals.tasks import start_system_task
from ..._runtime.instruments import Hooks

if TYPE_CHECKING:
    from collections.abc import Callable

    from ..._runtime.deadlines import Deadlines


class Timeline:
    """`deadlines` are the explorer's, which has to tell an arrival from the program's timeouts."""

    def __init__(self, deadlines: Deadlines | None) -> None:
        self.now = (
            trio.lowlevel.current_clock().current_time if deadlines is None else deadlines.now
        )
        self._deadlines = deadlines
        self._calls: list[tuple[float, int, Callable[[], object]]] = []  # A heap.
        self._serials = count()
        self._is_closed = False
        self._renew_alarm()
        self._hooks = Hooks(before_io_wait=self._make_due_calls)
        trio.lowlevel.add_instrument(self._hooks)
        start_system_task(Timeline._hold_alarm, self, name="phasetrio network")

    def close(self) -> None:
        self._is_closed = True
        self._calls.clear()
        self._alarm.cancel()
        if self._deadlines is not None:
            self._deadlines.network_alarm = None
        trio.lowlevel.remove_instrument(self._hooks)

    def call_at(self, time: float, fn: Callable[[], object]) -> None:
        heapq.heappush(self._calls, (time, next(self._serials), fn))
        if time < self._alarm.deadline:
            self._alarm.deadline = time
        elif self._deadlines is not None:
            self._deadlines.note_later_arrival()

    def _make_due_calls(self, timeout: float) -> None:
        if (calls := self._calls) and calls[0][0] <= (now := self.now()):
            while calls and calls[0][0] <= now:
                heapq.heappop(calls)[2]()
            self._alarm.deadline = self._next_time()
            if self._deadlines is not None:
                self._deadlines.note_arrival(now)

    def _next_time(self) -> float:
        return self._calls[0][0] if self._calls else math.inf

    def _renew_alarm(self) -> None:
        self._alarm = trio.CancelScope(deadline=self._next_time())
        if self._deadlines is not None:
            self._deadlines.network_alarm = self._alarm

    @own_task
    async def _hold_alarm(self) -> None:
        """On a virtual clock the alarm is moved on before it expires, so this seldom wakes."""
        while True:
            with self._alarm:
                await trio.sleep_forever()
            if self._is_closed:
                return
            self._renew_alarm()
