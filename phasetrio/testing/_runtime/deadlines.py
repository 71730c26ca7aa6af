"""Stalls the clock against trio's deadlines. A loop's alarm is one of those.

On virtual time, code takes no time to run, so a timeout never expires at an awkward moment. To
make up for that, each time that the clock wakes at a deadline it has `max_stall` to spend before
it next does. It can spend that in two ways:

- Before any pass, it may move on to the next deadline. That one then expires *together* with
  whatever is runnable.
- The wake-up itself may be *late*. `lateness` decides where that is worth trying.
"""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING

import trio

from ..._core import is_own_task
from ..._trio_internals.deadlines import DeadlineWatch
from ..._trio_internals.probe import find_mismatch
from ..._trio_internals.scheduling import deadlines_around, next_deadline
from .._search.descriptions import Description
from .._search.kinds import LATE, LATE_FRACTION, TOGETHER
from .lateness import EPSILON, Lateness, TryLate
from .virtual_time import ADVANCING, seconds_to_next_deadline
from .waits import name_task

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping

    from trio.lowlevel import Task
    from trio.testing import MockClock

    from .._search.chooser import Chooser
    from .._search.points import Pick
    from .tasks import Tracked

_OWN_CLOCK = "late wake-ups could matter, and are not tried for an unmarked test with its own clock"
_LOOP_WAKES = "late wake-ups could matter, and are not tried where only the loop's timers wake"


class Deadlines:
    """`numbers` gives each wake-up the number by which a schedule knows it.

    Attributes:
        now: Reads the clock, without the cost of `DeadlineWatch` looking at who asks.
        stalled_by_loop: Milliseconds that a loop has moved the clock on by itself.
        seconds_to_timers: How far off a loop's next two timers are. Trio knows of the first alone.
        network_alarm: While a simulated network is open, the deadline of its next arrival.
    """

    def __init__(
        self,
        chooser: Chooser,
        clock: MockClock,
        tracked: Mapping[Task, Tracked],
        numbers: Iterator[int],
        *,
        may_wake_late: bool,
    ) -> None:
        self.now = clock.current_time
        self.stalled_by_loop = 0
        self.seconds_to_timers: Callable[[], list[float]] = list
        self.network_alarm: trio.CancelScope | None = None
        self._chooser = chooser
        self._clock = clock
        self._tracked = tracked
        self._numbers = numbers
        self._may_wake_late = may_wake_late
        self._max_stall = chooser.limits.max_stall
        self._waiting: dict[Task, float] = {}  # The user's tasks that have a deadline.
        self._wake_up, self._passes = next(numbers), 0
        self._only_packets_at = math.nan
        self._earliest_deadline = math.inf  # Leaving out arrivals that this wake-up has caused.
        self._lateness = Lateness(self._max_stall)
        self._watch: DeadlineWatch | None = None
        self._measured_at = self._without_loop_stalls(clock.current_time())
        self._loop_wake_ups = 0  # Those in which no task of the user's took part.
        self._is_loop_wake_up = False
        self.restart_from_now()

    def close(self) -> None:
        if self._watch is not None:
            self._watch.close()

    @property
    def any_pending(self) -> bool:
        return bool(self._waiting) or self.network_alarm is not None

    def script_begins(self) -> None:
        self._wake_up, self._passes = next(self._numbers), 0

    def restart_from_now(self) -> None:
        """A source has moved the clock. That is no wake-up, but stalls now count from here."""
        now = self.now()
        self._last_time = self._measured_at = self._without_loop_stalls(now)
        self._limit = self._limit_from(now)  # No stall may go past this time.

    def note_reading(self) -> None:
        """The program has learnt the time, by some other way than `trio.current_time`."""
        if self._watch is not None:
            self._watch.note_reading()

    def note_arrival(self, now: float) -> None:
        """Packets have arrived. Their delay was a choice already, so this wake-up is on time."""
        if next_deadline() > now + EPSILON:
            self._only_packets_at = now

    def note_later_arrival(self) -> None:
        """A packet has been sent, and `network_alarm` stays where it was."""
        self._lateness.keep_latest()

    def look_at(self, tasks: list[Task], *, any_set: bool) -> None:
        """These have just stepped."""
        if not any_set:
            self._waiting.clear()
            return
        for task in tasks:
            if math.isfinite(deadline := next(deadlines_around(task), math.inf)):
                self._waiting[task] = deadline
                self._earliest_deadline = min(self._earliest_deadline, deadline)
            else:
                self._waiting.pop(task, None)

    def task_exited(self, task: Task) -> None:
        self._waiting.pop(task, None)

    def went_idle(self) -> None:
        """Count a deadline that woke no task, as when the task is shielded. No pass saw it."""
        if next_deadline() <= (now := self.now()):
            return  # The clock has jumped, and trio has yet to look at its deadlines.
        self._measure_gap(now, 0)
        if self._is_loop_wake_up:
            # A loop has stalls of its own, but tries them only against its own timers.
            self._is_loop_wake_up = False
            self._loop_wake_ups += 1
            self._could_be_late(math.inf, partial(self._chooser.leave_untried, _LOOP_WAKES))
            self._lateness.keep_latest()

    def before_pass(self, users: list[Tracked], runnable: int, *, follows_loop_work: bool) -> bool:
        """Perhaps stall. Returns True if the clock has moved, so trio must look at it first."""
        if follows_loop_work:
            self._lateness.keep_latest()  # The loop may have set a timer.
        now = self.now()
        is_new_time = self._measure_gap(now, runnable)
        if not users and not self.any_pending:
            self._is_loop_wake_up |= is_new_time and self._max_stall > 0
            return False
        self._is_loop_wake_up = False
        if woke := self._is_later(now, self._last_time):
            self._wake_up, self._passes = next(self._numbers), 0
            self._limit = self._limit_from(now)
            if self.network_alarm is not None:
                self._earliest_deadline = next_deadline()
        self._passes += 1
        self._limit = min(self._limit, ADVANCING.get())
        self._lateness.before_pass(now, is_tie=self._is_tie(now))
        may_be_late = woke and now != self._only_packets_at
        moved = (may_be_late and self._wake_late(now, users)) or self._expire_together(now)
        now = self.now() if moved else now
        self._last_time = self._measured_at = self._without_loop_stalls(now)
        return moved

    def _without_loop_stalls(self, now: float) -> float:
        return now - self.stalled_by_loop / 1000

    def _limit_from(self, now: float) -> float:
        """A clock that is moved by hand stalls only on the way to where it was sent."""
        by_hand = self._clock.autojump_threshold == ADVANCING.get() == math.inf
        return now if by_hand else now + self._max_stall

    def _is_later(self, now: float, earlier: float) -> bool:
        return self._without_loop_stalls(now) > earlier + EPSILON + 4 * math.ulp(now)

    def _is_tie(self, now: float) -> bool:
        return self._watch is not None and self._watch.tied_at == now

    def _measure_gap(self, now: float, runnable: int) -> bool:
        """If the clock has jumped, tell `Lateness` how close the next deadline is."""
        if not self._is_later(now, self._measured_at):
            return False
        self._measured_at = self._without_loop_stalls(now)
        gap = 0 if runnable > 1 or self._is_tie(now) else next_deadline() - now
        if timers := self.seconds_to_timers():
            if self.any_pending and self._loop_wake_ups and timers[0] <= self._lateness.most_late:
                self._chooser.leave_untried(_LOOP_WAKES)
            gap = min([gap, *timers[1:]])
        self._lateness.woke(now, gap)
        return True

    def _wake_late(self, now: float, users: list[Tracked]) -> bool:
        gap = min([next_deadline() - now, *filter(None, self.seconds_to_timers())])
        spare = round((self._limit - now) * 1e6)  # Microseconds.
        if spare > 0 and not self._may_wake_late:
            self._could_be_late(now + gap, partial(self._chooser.leave_untried, _OWN_CLOCK))
            spare = 0
        picks = list(self._choose_lateness(spare, users))
        if not picks:
            return False

        def try_late() -> None:
            for pick in picks:
                pick.matters = True

        self._could_be_late(now + gap, try_late)
        self._clock.jump(sum(pick.value / (1e3 if pick.id[0] is LATE else 1e6) for pick in picks))
        return any(pick.value for pick in picks)

    def _choose_lateness(self, spare: int, users: list[Tracked]) -> Iterator[Pick]:
        """Whole milliseconds, and then perhaps the fraction of one that `spare` has beyond them."""

        def describe(milliseconds: float) -> Description:
            action = f"woke {milliseconds:.10g} ms late"
            if not users:
                return Description(f"the loop {action}")
            others = f", as did {len(users) - 1} more with the same deadline" * (len(users) > 1)
            return Description(f"{users[0]} {action}", action + others, users[0].at())

        chooser = self._chooser
        whole, fraction = divmod(max(0, spare), 1000)
        choice_id = LATE, 0, self._wake_up
        if most := max(whole, chooser.stored_value(choice_id)):
            yield chooser.choose(
                choice_id,
                range(most + 1),
                describe,
                checksum_input="late",
                matters=False,
            )
        choice_id = LATE_FRACTION, 0, self._wake_up
        if fraction := chooser.stored_value(choice_id) or fraction:
            yield chooser.choose(
                choice_id,
                range(0, fraction + 1, fraction),
                lambda microseconds: describe(microseconds / 1000),
                matters=False,
            )

    def _could_be_late(self, deadline: float, try_late: TryLate) -> None:
        if self._chooser.is_sampled:
            return  # The search learns nothing from such a run.
        if self._watch is None and find_mismatch() is None:
            self._watch = DeadlineWatch(self._clock, self._deadline_was_set)
        self._lateness.add_wake_up(deadline, try_late)

    def _deadline_was_set(
        self, deadline: float, scope: trio.CancelScope, is_relative: bool
    ) -> None:
        # A loop's alarm is absolute, but each timer behind it counts from when it was set.
        is_alarm = trio.lowlevel.in_trio_task() and is_own_task(trio.lowlevel.current_task())
        self._lateness.keep_latest()
        if not (is_relative or is_alarm or scope is self.network_alarm):
            self._lateness.add_fixed(deadline, scope)

    def _expire_together(self, now: float) -> bool:
        chooser, choice_id = self._chooser, (TOGETHER, self._wake_up, self._passes)
        stored = chooser.stored_value(choice_id)
        if not stored and self._limit <= now:
            return False
        gap = next_deadline() - now
        if not 0 < gap < math.inf or not (stored or now + gap <= self._limit + EPSILON):
            return False
        is_arrival = (alarm := self.network_alarm) and alarm.deadline <= now + gap + EPSILON
        if is_arrival and not (stored or chooser.limits.max_lag or self._has_other_deadline(now)):
            return False

        def describe(_: int) -> Description | str:
            stall = f"the clock stalled for {gap * 1000:.3g} ms"
            for task, time in self._waiting.items():
                if abs(time - now - gap) <= EPSILON:
                    phrase = f"{stall}, up to the deadline of {name_task(task)}"
                    action = f"{stall}, so its deadline expired while other tasks were runnable"
                    return Description(phrase, action, self._tracked[task].at())
            return f"{stall}, up to {'an arrival on the network' if is_arrival else 'a deadline'}"

        if not chooser.choose(choice_id, 2, describe, checksum_input=f"{gap:.6f}").value:
            return False
        jump_to_next_deadline(self._clock)
        return True

    def _has_other_deadline(self, now: float) -> bool:
        """Whether a stall could reach anything but a packet that was sent at this very wake-up.

        With a latency below `max_stall`, each pass after a send would otherwise be a choice, and
        not even one request and its reply could be searched to the end. So we try that only with
        lag, which says that a checkpoint may take time.
        """
        limit = self._limit + EPSILON
        timers = self.seconds_to_timers()
        return self._earliest_deadline <= limit or (bool(timers) and now + timers[0] <= limit)


def jump_to_next_deadline(clock: MockClock) -> None:
    while (rest := seconds_to_next_deadline()) > 0:  # One jump may be rounded short.
        clock.jump(rest)
