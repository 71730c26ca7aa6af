"""Stalls the loop's clock before each reading on which the order of its timers depends."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING, Any

import trio

from ...._core import (
    MILLISECOND,
    NEVER,
    SECOND,
    Handle,
    Nanos,
    TimeBase,
    TimerList,
    TimerQueue,
    describe,
)
from ..._runtime.virtual_time import is_virtual
from ..._search.kinds import ARM, PERIOD, TIMERS, WAIT
from .symbolic import Bound, Instant

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from ..._search.chooser import Describe
    from ..._search.schedule import ChoiceId
    from .script_view import ScriptView
    from .stalls import Stalls


def name_handle(handle: Handle) -> str:
    description = describe(handle)
    line = f" (line {description.origin.lineno})" if description.origin else ""
    kind = "thread job" if description.kind == "thread" else description.kind
    return f"{kind} {description.name}{line}"


class StallingTime(TimeBase):
    """A time base that stalls before each clock reading on which the order depends."""

    def __init__(
        self,
        timers: TimerQueue,
        stalls: Stalls,
        script: ScriptView,
        has_other_work: Callable[[], bool],
    ) -> None:
        super().__init__(timers.loop.clock)
        clock = trio.lowlevel.current_clock()
        assert is_virtual(clock)
        self._timers = timers
        self._stalls = stalls
        self.script = script
        self._has_other_work = has_other_work
        self._clock = clock
        self._now = Instant.of(int(self._read_clock()), stalls.shifts[0], self._compared)
        self.first_in_phase = False
        self._arming = False
        self._lists_are_apart: bool | None = None

    def now(self) -> Instant:
        reading, alarm = int(self._read_clock()), self._timers.alarm
        if reading != int(self._now):
            woke_on_time = isinstance(alarm, Instant) and int(alarm) == reading
            self._now = alarm if woke_on_time else self._now + (reading - int(self._now))  # type: ignore[assignment]
        return self._now

    def _stall(
        self, choice_id: ChoiceId, most: int, about: Callable[[], object], description: Describe
    ) -> Instant:
        now = self.now()
        shift = self._stalls.stall(choice_id, now.shift, most, about, description)
        nanos = int(now) + (shift.value - now.shift.value) * MILLISECOND
        if nanos != int(now):
            self._clock.jump(nanos / SECOND - self._clock.current_time())
        self._now = Instant.of(nanos, shift, self._compared)
        return self._now

    def before_timers_phase(self) -> Nanos:
        self.first_in_phase = True
        iteration = self._timers.loop.iteration
        which = "first timers phase" if iteration <= 1 else f"timers phase of iteration {iteration}"
        in_script = self.script.would_look_at_alarm(int(self.now()))
        return self._stall(
            self._stalls.next_id(TIMERS, in_script=in_script),
            self._stalls.max_stall,
            self.script.shortest_duration,
            lambda ms: f"{ms} ms passed before the {which}",
        )

    def before_interval_runs(self, interval: Handle, duration: Nanos) -> Nanos:
        return self._stall(
            self._stalls.next_id(PERIOD, in_script=self.script.owns(interval)),
            # With no callback since the phase read the clock, there was no time to stall in.
            0 if self.first_in_phase else self._stalls.max_stall,
            lambda: duration,
            lambda ms: f"{ms} ms passed before a run of {name_handle(interval)}",
        )

    def before_arming(self, timer: Handle, duration: Nanos, start: Nanos | None) -> Nanos:
        if start is None:
            start = self._stall(
                self._stalls.next_id(ARM, in_script=self.script.owns(timer)),
                0 if self._timers.alarm == NEVER else self._stalls.max_stall,
                lambda: duration,
                lambda ms: f"{ms} ms passed before {name_handle(timer)} was set",
            )
        self.script.armed(timer, start + duration, duration)
        self._arming = True
        return start

    def after_arming(self) -> None:
        self._arming = self.first_in_phase = False
        self._lists_are_apart = None
        self._stalls.mark_dependent()

    def seconds_to_timers(self) -> list[float]:
        """How far off the first two lists of timers are, which are among the heap's first three."""
        if not self._timers.heap:
            return []
        now = int(self._read_clock())
        expiries = sorted(
            int(expiry) for expiry, _, _ in self._timers.heap[:3] if isinstance(expiry, int)
        )
        return [max(0, expiry - now) / SECOND for expiry in expiries[:2]]

    def wait_for(self, job: Handle) -> None:
        """Let poll sleep for any time, up to the alarm, before a job finishes."""
        alarm, now = self._timers.alarm, self.now()
        assert isinstance(alarm, Instant)
        most = now.slack_before(alarm) + alarm.shift.most
        now = self._stall(
            self._stalls.next_id(WAIT, in_script=True),
            most,
            lambda: "job",
            lambda ms: f"the loop slept for {ms} ms before {name_handle(job)} finished",
        )
        self._stalls.require(Bound(now.shift.number, alarm.shift.number, now.slack_before(alarm)))

    def _compared(self, bound: Bound) -> None:
        other_work = self._arming or self._has_other_work()
        self._stalls.compared(bound, order_independent=not other_work and self._are_lists_apart())

    def _are_lists_apart(self) -> bool:
        """Whether, whatever the stalls, each list will run out before the next is due."""
        if self._lists_are_apart is None:
            # The first few usually show that they are not, and there may be thousands.
            first = [ring for _, _, ring in self._timers.heap[:3] if not ring.is_removed]
            every = self._timers.lists.values()
            self._lists_are_apart = self._are_apart(first) and self._are_apart(every)
        return self._lists_are_apart and all(
            ring.is_removed or ((span := ring.span()) is not None and span[0] is expiry)
            for expiry, _, ring in self._timers.heap
            if expiry != NEVER
        )

    def _are_apart(self, lists: Iterable[TimerList]) -> bool:
        rings = [ring for ring in lists if ring.duration != NEVER]
        spans: list[Any] = [ring.span() for ring in rings]
        margin = (self._stalls.max_stall + 1) * MILLISECOND
        return all(map(_is_plain, rings)) and all(
            earlier[1].is_always_before(later[0], margin)
            for earlier, later in pairwise(sorted(spans, key=lambda span: int(span[0])))
        )


def _is_plain(ring: TimerList) -> bool:
    """Whether a list has timers, and none that runs only if it shares a phase with another."""
    refs = [timer.has_ref() for timer in ring]
    return len(refs) == 1 or (bool(refs) and all(refs))
