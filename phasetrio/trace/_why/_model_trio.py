"""The model's trio: passes of the scheduler, deadlines and locks.

Code takes no time here, apart from stalls. The model varies only what `explore` varies, so that
the explorer can find any swap that it shows. It also lets I/O come at once, or very late.
"""

from __future__ import annotations

import heapq
import math
from collections import defaultdict, deque
from typing import TYPE_CHECKING, NamedTuple

from .._records import QueueRecord, Wake
from ._history import is_from_outside, is_timer, wait_of
from ._model_loop import LoopModel, place_after

if TYPE_CHECKING:
    from ._model_program import Program


class Timing(NamedTuple):
    stall: int  # The longest.
    lag: int  # With 1, all tasks wait for `b`'s. With 2, `a`'s also wait for the rest.
    seed: int  # With 0, the model stalls in full wherever that seems to help. Otherwise at random.


class _OverError(Exception):
    """One of the two events has run, or the model cannot know what would come next."""


class TrioModel:
    def __init__(self, program: Program, timing: Timing) -> None:
        self._program, self._timing, self._random = program, timing, timing.seed
        self.now = program.start_time
        self.work = 0
        self._done: set[QueueRecord] = set()
        self._limit = self.now + timing.stall  # How far the clock may stall until it next wakes.
        self._arrived: dict[QueueRecord, int] = defaultdict(int)
        self._first_to_run = self._next_unexplained = 0
        self._runnable: list[QueueRecord] = []
        self._starting: list[QueueRecord] = []  # Runnable a pass later.
        self._yielding: list[QueueRecord] = []  # Woken with a loop, and waiting for its callback.
        self._sleepers: list[tuple[int, int, QueueRecord]] = []
        self._loops: dict[int, LoopModel] = {}
        self._lines: dict[int | None, deque[QueueRecord]] = defaultdict(deque)  # Holder first.
        self._held: dict[int | None, list[int | None]] = defaultdict(list)  # By task.
        self._timed_out = deque(program.timed_out)
        self._timers_for_b = self._sleeps_for_b = 0

    def swaps(self, budget: int) -> bool:
        """Whether `b` runs before `a` does, and before `work` exceeds the budget."""
        try:
            for record in self._program.waiting:
                self._queue(record, record.due)
            while self.work <= budget and self._pass():
                pass
        except _OverError:
            pass
        return self._program.b in self._done

    # Events

    def run(self, record: QueueRecord) -> None:
        program = self._program
        self._done.add(record)
        self.work += 1
        if record is program.a or record is program.b:
            raise _OverError
        while self._timed_out and self._timed_out[0] in self._done:
            self._timed_out.popleft()
        if self._timed_out and self._timed_out[0].event.index < record.event.index:
            raise _OverError
        began = self.now
        self._count_wait(record, -1)
        self._pass_on_locks(record)
        for child in program.children.get(record, ()):
            # An interval counts from the start of its last run.
            repeats = is_timer(child) and child.series is not None and child.series == record.series
            self._arrive(child, began + _delay(child) if repeats else None)
        events, unexplained = program.events, program.unexplained
        while events[self._first_to_run] in self._done:
            self._first_to_run += 1
        while self._next_unexplained < len(unexplained):
            each = unexplained[self._next_unexplained]
            if not program.is_free_to_queue(each, events[self._first_to_run].event.index):
                break
            self._next_unexplained += 1
            self._arrive(each, each.due and max(each.due, self.now + _delay(each)))

    def _arrive(self, record: QueueRecord, due: int | None = None) -> None:
        """One of the things that an event waits for has happened."""
        self._arrived[record] += 1
        if self._arrived[record] == self._program.needs[record] + self._program.takes_lock(record):
            self._queue(record, due)

    def _queue(self, record: QueueRecord, due: int | None) -> None:
        program = self._program
        if is_from_outside(record) and record in program.for_a:
            return
        self._count_wait(record, 1)
        if due is None and is_timer(record):
            self._stall_loop(helps=record in program.for_a)
        if due is None:
            due = self.now + _delay(record)
        if record.kind == "main":
            self._loops[record.loop] = LoopModel(self, None)
            self.run(record)
            self._loops[record.loop].end_turn()
        elif record.kind != "step":
            self._loop_of(record).add(record, due)
        elif record.wake is Wake.DEADLINE:
            heapq.heappush(self._sleepers, (due, record.event.index, record))
        else:
            self.wake(record)

    def _loop_of(self, record: QueueRecord) -> LoopModel:
        if record.loop not in self._loops:
            before = self._program.before
            first = place_after(before) if before and before.loop in (0, record.loop) else None
            self._loops[record.loop] = LoopModel(self, first)
        return self._loops[record.loop]

    def wake(self, step: QueueRecord, *, is_slow: bool = False) -> None:
        (self._starting if is_slow else self._runnable).append(step)

    def _count_wait(self, record: QueueRecord, change: int) -> None:
        if record in self._program.for_b:
            self._timers_for_b += change * is_timer(record)
            self._sleeps_for_b += change * (record.wake is Wake.DEADLINE)

    def _pass_on_locks(self, step: QueueRecord) -> None:
        if step.event.task is None:
            return
        held = self._held[step.event.task]
        while len(held) > step.locks_held:
            line = self._lines[held.pop()]
            line.popleft()
            if line:
                self._arrive(line[0])
        if asker := self._program.asks.get(step):
            held.append(asker.waited_on)
            line = self._lines[asker.waited_on]
            line.append(asker)
            if len(line) == 1:
                self._arrive(asker)

    # Stalls

    def _draw(self, count: int) -> int:
        """The page must draw the same numbers, so this is a generator that is simple to copy."""
        self._random = (self._random + 12345) * 48271 % 2147483647
        return self._random // 7 % count

    def _stall(self, *, helps: bool) -> int:
        most = self._timing.stall
        if not self._timing.seed:
            return most * helps
        if self._draw(6) >= (4 if helps else 1):
            return 0
        return min(most, 1000 * (1 + self._draw(most // 1000 + 1)))

    def _stall_loop(self, *, helps: bool) -> None:
        if not self._program.loop_may_stall:
            return
        stall = self._stall(helps=helps)
        self.now += stall
        self._limit += stall

    def stall_before_timers(self) -> None:
        self._stall_loop(helps=self._timers_for_b > 0)

    # Passes

    def _pass(self) -> bool:
        """Returns False if the run cannot go on."""
        loops = list(self._loops.values())
        is_idle = not (self._runnable or self._starting or self._yielding)
        is_idle &= not any(loop.is_runnable or loop.has_jobs() for loop in loops)
        if is_idle and not self._sleep(loops):
            return False
        self._expire(loops)
        running = [loop for loop in loops if loop.is_runnable]
        steps, self._runnable = self._runnable, []
        if is_idle and running and self._may_yield():
            self._yielding = [each for each in steps if each not in self._program.for_b]
            steps = [each for each in steps if each in self._program.for_b]
        elif not running:
            steps, self._yielding = steps + self._yielding, []
        going = self._going(steps)
        if steps and not going:
            return False
        if len(going) < len(steps):
            running = []  # The loop waits for a task that lags.
            self._runnable += set(steps).difference(going)
            self.work += len(steps) - len(going)
        else:
            self._runnable, self._starting = self._starting, []
        place = sum(each in self._program.for_b for each in going)
        if self._timing.seed and not self._draw(3):
            place = self._draw(len(going) + 1)
        for step in going[:place]:
            self._step(step)
        for loop in running:
            self._flush()
            callbacks = loop.callbacks
            next(loop.passes)
            if loop.callbacks > callbacks:
                self._runnable, self._yielding = self._runnable + self._yielding, []
        for step in going[place:]:
            self._step(step)
        if not going and not running:
            self._flush()
        return True

    def _may_yield(self) -> bool:
        return not self._timing.seed or bool(self._draw(2))

    def _next_deadline(self, loops: list[LoopModel]) -> float:
        sleeper = self._sleepers[0][0] if self._sleepers else math.inf
        return min([sleeper, *(loop.wakes_at for loop in loops)])

    def _sleep(self, loops: list[LoopModel]) -> bool:
        deadline = self._next_deadline(loops)
        if deadline == math.inf:
            return False
        self.now = max(self.now, int(deadline))
        self._limit = self.now + self._timing.stall
        if self._sleepers:
            due, _, first = self._sleepers[0]
            self.now += self._stall(helps=due <= self.now and first in self._program.for_a)
        return True

    def _expire(self, loops: list[LoopModel]) -> None:
        """Wake what is due, perhaps after a stall that takes the clock to the next deadline."""
        self._wake_due(loops)
        deadline = self._next_deadline(loops)
        is_near = deadline <= self._limit and (self._runnable or self._sleepers)
        if is_near and self._stall(helps=self._sleeps_for_b + self._timers_for_b > 0):
            self.now = int(deadline)
            self._wake_due(loops)

    def _wake_due(self, loops: list[LoopModel]) -> None:
        while self._sleepers and self._sleepers[0][0] <= self.now:
            self.wake(heapq.heappop(self._sleepers)[2])
        for loop in loops:
            if loop.wakes_at <= self.now:
                loop.wake()

    def _going(self, steps: list[QueueRecord]) -> list[QueueRecord]:
        """Those that do not lag in this pass, in their order."""
        program, lag = self._program, self._timing.lag

        def rank(step: QueueRecord) -> int:
            return 0 if step in program.for_b else 2 if step in program.for_a else 1

        going = sorted(steps, key=lambda step: (rank(step), step is program.a, step.event.index))
        free = [step for step in going if self._is_free(step)]
        if not lag:
            return going
        worst = rank(free[0]) if free and rank(free[0]) < lag else 2
        # A task that waits in the library's code never lags.
        return [s for s in free if rank(s) <= worst or s.is_turn or s.wake is Wake.UNSEEN]

    def _is_free(self, step: QueueRecord) -> bool:
        program = self._program
        last = program.after.get(step)
        if last is not None and last not in self._done and step is not program.b:
            return False
        return program.behind.get(step, 0) <= program.events[self._first_to_run].event.index

    def _step(self, step: QueueRecord) -> None:
        self._flush()
        if not self._is_free(step):
            raise _OverError
        self.run(step)
        if step.is_turn:
            self._loops[step.loop].end_turn()

    def _flush(self) -> None:
        for loop in list(self._loops.values()):
            if loop.has_jobs():
                loop.drain()


def _delay(record: QueueRecord) -> int:
    return wait_of(record) if record.delay is None else round(record.delay * 1e6)
