"""The model's loop: the drain, the timers' lists and the phases, as in `_core`.

Where a task's step falls among the callbacks depends on how many passes of trio's scheduler the
loop takes. So `LoopModel.passes` yields wherever the real loop waits for one.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from typing import TYPE_CHECKING

from ..._core import Phase
from .._records import JOBS, MICROTASKS, QUEUES, TICKS, QueueRecord
from ._history import is_timer

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from ._model_trio import TrioModel

_PHASES = [phase.value for phase in Phase if phase is not Phase.MAIN]
_KEEP_POLL_AWAKE = ("pending", "idle", "check", "close")


class LoopModel:
    """`first` is the place in `_PHASES` to begin at, or None to begin after the main script."""

    def __init__(self, trio: TrioModel, first: int | None) -> None:
        self._trio = trio
        self._queues: dict[str, deque[QueueRecord]] = defaultdict(deque)
        self._lists: dict[float | None, deque[tuple[int, QueueRecord]]] = {}
        self._expiries: dict[float | None, int] = {}  # Of the lists, oldest entry first.
        self._alarm = self._next_expiry = math.inf
        self._startup = self._last_reading = 0
        self._in_microtasks = self._waits_for_drain = False
        self._phase = "main" if first is None else "poll"
        self._phases_with_tasks = set[str]() if first is None else set(_PHASES)
        self.turn: QueueRecord | None = None  # The one that the drain is waiting for.
        self.is_runnable = True
        self.wakes_at = math.inf
        self.callbacks = 0
        self.passes = self._run(first)

    def add(self, record: QueueRecord, due: int = 0) -> None:
        if not is_timer(record):
            self._queues[QUEUES[record.kind]].append(record)
            if record.kind not in JOBS:
                self.wake()
            return
        self._startup = max(self._startup, record.startup)
        if record.series in (None, record.serial):
            self._last_reading = self._trio.now
        if record.delay not in self._lists:
            if due < self._next_expiry:
                self._alarm = self._next_expiry = due
                self.wake()
            self._lists[record.delay], self._expiries[record.delay] = deque(), due
        self._lists[record.delay].append((due, record))

    def wake(self) -> None:
        if not self._waits_for_drain:
            self.is_runnable, self.wakes_at = True, math.inf

    def has_jobs(self) -> bool:
        return self.turn is None and bool(self._queues[TICKS] or self._queues[MICROTASKS])

    def drain(self) -> None:
        ticks, microtasks = self._queues[TICKS], self._queues[MICROTASKS]
        while self.turn is None and (ticks or microtasks):
            self._in_microtasks = bool(microtasks) and (self._in_microtasks or not ticks)
            job = (microtasks if self._in_microtasks else ticks).popleft()
            if job.is_turn:
                # A spawned task is the child of its phase's task, which may have to start first.
                is_slow = job.kind == "task" and self._phase not in self._phases_with_tasks
                if is_slow:
                    self._phases_with_tasks.add(self._phase)
                self.turn = job
                self._trio.wake(job, is_slow=is_slow)
            else:
                self._trio.run(job)
        if self.turn is None:
            self._in_microtasks = False
            if self._waits_for_drain:
                self._waits_for_drain, self.is_runnable = False, True

    def end_turn(self) -> None:
        self.turn = None
        microtasks = self._queues[MICROTASKS]
        if not self.has_jobs() or (microtasks and microtasks[0].is_turn):
            self.drain()
        elif self._phase == "main":  # The task that waits for this drain is woken to run it.
            self._waits_for_drain, self.is_runnable = False, True

    def _run(self, first: int | None) -> Iterator[None]:
        if first is None:
            yield from self._finish_drain()
            yield from self._start_up()
        place = first or 0
        while True:
            phase = _PHASES[place % len(_PHASES)]
            place += 1
            if not self._has_work(phase):
                continue
            self._phase = phase
            batch = self._due_timers() if phase == "timers" else self._take(phase)
            yield
            self._phases_with_tasks.add(phase)
            if phase == "check":
                yield
            if phase == "poll":
                batch = [*batch, *self._take(phase)]
                while not batch and self._may_sleep() and self._alarm > self._trio.now:
                    yield from self._sleep(self._alarm)
                    batch = self._take(phase)
            for callback in batch:
                yield from self._finish_drain()
                if callback is not None:
                    self.callbacks += 1
                    self._trio.run(callback)
            yield from self._finish_drain()

    def _start_up(self) -> Iterator[None]:
        limit = self._trio.now + self._startup
        dues = (due for timers in self._lists.values() for due, _ in timers if due <= limit)
        until = max(dues, default=0)
        if until > self._trio.now:
            yield
        while until > self._trio.now:
            yield from self._sleep(until)

    def _has_work(self, phase: str) -> bool:
        if phase == "timers" and self._lists:
            self._trio.stall_before_timers()
            return self._alarm <= self._trio.now
        return bool(self._queues[phase]) or (phase == "poll" and self._may_sleep())

    def _take(self, phase: str) -> Iterable[QueueRecord | None]:
        return self._queues.pop(phase, ())

    def _may_sleep(self) -> bool:
        return not any(self._queues[phase] for phase in _KEEP_POLL_AWAKE)

    def _first_expiry(self) -> float:
        return min(self._expiries.values(), default=math.inf)

    def _due_timers(self) -> Iterator[QueueRecord | None]:
        now = self._last_reading = self._trio.now
        self._next_expiry = math.inf
        while self._first_expiry() <= now:
            delay = min(self._expiries, key=self._expiries.__getitem__)
            timers = self._lists[delay]
            yield None
            while timers and timers[0][0] <= now:
                yield timers[0][1]
                timers.popleft()
            del self._expiries[delay]
            if timers:
                self._expiries[delay] = timers[0][0]
            else:
                del self._lists[delay]
        self._alarm = self._next_expiry = self._first_expiry()
        if self._alarm <= self._last_reading:
            self._alarm = self._last_reading + 1000

    def _sleep(self, until: float) -> Iterator[None]:
        self.is_runnable, self.wakes_at = False, until
        yield

    def _finish_drain(self) -> Iterator[None]:
        self.drain()
        while self.turn is not None:
            self._waits_for_drain, self.is_runnable = True, False
            yield
            self.drain()


def place_after(before: QueueRecord) -> int | None:
    """Where in `_PHASES` a loop goes on after an event. A step does not end the loop's phase."""
    phase = before.event.phase
    return None if phase is Phase.MAIN else _PHASES.index(phase.value) + (before.kind != "step")
