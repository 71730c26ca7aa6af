"""Stalls the clock against trio's deadlines, of which the loop's alarm is one.

Each time that the clock wakes at a deadline, it has `max_stall` to spend before it next
does. Before any pass it may move on to the next deadline within that, which then expires
*together* with whatever is runnable. Or the wake-up may simply be *late*. That shifts the
deadlines that are set afterwards, and matters only if one of them comes close to another.
"""

from __future__ import annotations

import heapq
import math
from typing import TYPE_CHECKING

from ..._trio_internals.scheduling import deadlines_around
from .._search.kinds import LATE, TOGETHER
from .virtual_time import ADVANCING, seconds_to_next_deadline
from .waits import name_task

if TYPE_CHECKING:
    from collections.abc import Iterator

    from trio.lowlevel import Task
    from trio.testing import MockClock

    from .._search.chooser import Chooser
    from .._search.points import Pick
    from .tasks import Tracked

_EPSILON = 1e-9


class Deadlines:
    def __init__(
        self, chooser: Chooser, clock: MockClock, numbers: Iterator[int], *, may_wake_late: bool
    ) -> None:
        self.stalled_by_loop = 0  # Milliseconds.
        self._numbers = numbers
        self._may_wake_late = may_wake_late
        self._chooser = chooser
        self._clock = clock
        self._max_stall = chooser.limits.max_stall
        self._waiting: dict[Task, float] = {}  # The user's tasks that have a deadline.
        self._wakes, self._passes = next(numbers), 0
        self._unstalled = clock.current_time()  # The time at the last pass, less the loop's stalls.
        self._limit = self._limit_from(clock.current_time())

        # A late wake-up, with the first deadline that it could shift another against.
        self._latest: tuple[float, int, Pick] | None = None
        self._distant: list[tuple[float, int, Pick]] = []
        self._near: list[Pick] = []
        self._reach = self._max_stall  # How far the near ones could shift a deadline.

    @property
    def any_pending(self) -> bool:
        return bool(self._waiting)

    def script_begins(self) -> None:
        self._wakes, self._passes = next(self._numbers), 0

    def look_at(self, tasks: list[Task], *, any_set: bool) -> None:
        """These have just stepped."""
        if not any_set:
            self._waiting.clear()
            return
        for task in tasks:
            if not math.isfinite(deadline := next(deadlines_around(task), math.inf)):
                self._waiting.pop(task, None)
            elif self._waiting.get(task) != deadline:
                self._waiting[task] = deadline
                self.note_new_deadline()

    def task_exited(self, task: Task) -> None:
        self._waiting.pop(task, None)

    def note_new_deadline(self) -> None:
        if self._latest is not None:
            heapq.heappush(self._distant, self._latest)
            self._latest = None

    def stall(self, users: list[Tracked], runnable: int) -> bool:
        """Before a pass. True if the clock has moved, and trio must look at it first."""
        now = self._clock.current_time()
        woke = now - self.stalled_by_loop / 1000 > self._unstalled + _EPSILON + 4 * math.ulp(now)
        if woke:
            self._wakes, self._passes = next(self._numbers), 0
            self._limit = self._limit_from(now)
        self._passes += 1
        self._limit = min(self._limit, ADVANCING.get())
        moved = (woke and self._wake_late(now, users, runnable)) or self._expire_together(now)
        now = self._clock.current_time() if moved else now
        self._unstalled = now - self.stalled_by_loop / 1000
        return moved

    def _limit_from(self, now: float) -> float:
        """A clock that is moved by hand stalls only on the way to where it was sent."""
        by_hand = self._clock.autojump_threshold == ADVANCING.get() == math.inf
        return now if by_hand else now + self._max_stall

    def _wake_late(self, now: float, users: list[Tracked], runnable: int) -> bool:
        chooser, choice_id = self._chooser, (LATE, 0, self._wakes)
        gap = seconds_to_next_deadline()
        self._note_gap(now, 0 if runnable > 1 else gap)
        self._latest = None
        most = chooser.stored_value(choice_id)
        if gap < math.inf and self._may_wake_late:
            most = max(most, int((self._limit - now + _EPSILON) * 1000))
        if most < 1:
            return False
        pick = chooser.choose(
            choice_id,
            most + 1,
            lambda ms: f"{users[0] if users else 'the loop'} woke {ms} ms late",
            checksum_input="late",
        )
        pick.matters = False
        self._latest = now + gap, self._wakes, pick
        self._clock.jump(pick.value / 1000)
        return bool(pick.value)

    def _note_gap(self, now: float, gap: float) -> None:
        """If two deadlines are this close, earlier wake-ups might have changed their order."""
        while self._distant and self._distant[0][0] <= now + gap + _EPSILON < math.inf:
            self._near.append(heapq.heappop(self._distant)[2])
            self._reach += self._max_stall
        if gap <= self._reach + _EPSILON:
            for pick in self._near:
                pick.matters = True
            self._near.clear()

    def _expire_together(self, now: float) -> bool:
        chooser, choice_id = self._chooser, (TOGETHER, self._wakes, self._passes)
        planned = chooser.stored_value(choice_id)
        if not planned and self._limit <= now:
            return False
        gap = seconds_to_next_deadline()
        if not 0 < gap < math.inf or not (planned or now + gap <= self._limit + _EPSILON):
            return False

        def describe(_: int) -> str:
            due = (
                task for task, time in self._waiting.items() if abs(time - now - gap) <= _EPSILON
            )
            whose = next((f"the deadline of {name_task(task)}" for task in due), "a deadline")
            return f"the clock stalled for {gap * 1000:.3g} ms, up to {whose}"

        if not chooser.choose(choice_id, 2, describe, checksum_input=f"{gap:.6f}").value:
            return False
        while (rest := seconds_to_next_deadline()) > 0:  # One jump may be rounded short.
            self._clock.jump(rest)
        return True
