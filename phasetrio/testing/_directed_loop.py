"""The real loop, with a director at each place where real timing would have a say."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING, Any

import trio
from trio.testing import MockClock

from .._core import (
    MILLISECOND,
    NEVER,
    SECOND,
    Dispatcher,
    Handle,
    ImmediateQueue,
    Nanos,
    Observer,
    Poller,
    Seams,
    ThreadJob,
    ThreadJobs,
    TimerList,
    TimerQueue,
    Work,
    describe,
    kind_of,
    with_repeats,
)
from .._core import Kind as WorkKind
from ._schedule import Kind, Place
from ._symbolic import Bound, Instant
from ._virtual_time import SETTLING

if TYPE_CHECKING:
    from collections.abc import Callable

    from ._director import Director


def _name(handle: Handle) -> str:
    description = describe(handle)
    line = f" (line {description.origin.lineno})" if description.origin else ""
    kind = "thread job" if description.kind == "thread" else description.kind
    return f"{kind} {description.name}{line}"


class DirectedTime:
    """A time base that stalls before each clock reading on which the order depends."""

    def __init__(
        self, timers: TimerQueue, director: Director, has_other_work: Callable[[], bool]
    ) -> None:
        clock = trio.lowlevel.current_clock()
        assert isinstance(clock, MockClock)
        self._timers = timers
        self._director = director
        self._has_other_work = has_other_work
        self._clock = clock
        self._read_clock = timers.loop.clock.now
        self._now = Instant.of(int(self._read_clock()), director.shifts[0], self._compared)
        self.first_in_phase = False
        self._arming = False
        self._lists_are_apart: bool | None = None

    def now(self) -> Instant:
        reading, alarm = int(self._read_clock()), self._timers.alarm
        if reading != int(self._now):
            woke_on_time = isinstance(alarm, Instant) and int(alarm) == reading
            self._now = alarm if woke_on_time else self._now + (reading - int(self._now))  # type: ignore[assignment]
        return self._now

    def any_pending(self) -> bool:
        timers = self._timers
        return timers.alarm != NEVER and any(ring.span() for ring in timers.lists.values())

    def _stall(self, place: Place, most: int, stake: str, words: Callable[[int], str]) -> Instant:
        now = self.now()
        shift = self._director.stall(place, now.shift, most, stake, words)
        nanos = int(now) + (shift.value - now.shift.value) * MILLISECOND
        if nanos != int(now):
            self._clock.jump(nanos / SECOND - self._clock.current_time())
        self._now = Instant.of(nanos, shift, self._compared)
        return self._now

    def before_timers_phase(self) -> Nanos:
        self.first_in_phase = True
        iteration = self._timers.loop.iteration
        which = "first timers phase" if iteration <= 1 else f"timers phase of iteration {iteration}"
        return self._stall(
            self._director.next_place(Kind.TIMERS),
            self._director.max_stall,
            str(min(self._timers.lists, default=0)),
            lambda ms: f"{ms} ms passed before the {which}",
        )

    def before_interval_runs(self, interval: Handle, duration: Nanos) -> Nanos:
        return self._stall(
            self._director.next_place(Kind.PERIOD),
            # With no callback since the phase read the clock, there was no time to stall in.
            0 if self.first_in_phase else self._director.max_stall,
            str(duration),
            lambda ms: f"{ms} ms passed before a run of {_name(interval)}",
        )

    def before_arming(self, timer: Handle, duration: Nanos, start: Nanos | None) -> Nanos:
        if start is None:
            start = self._stall(
                self._director.next_place(Kind.ARM),
                0 if self._timers.alarm == NEVER else self._director.max_stall,
                str(duration),
                lambda ms: f"{ms} ms passed before {_name(timer)} was set",
            )
        self._arming = True
        return start

    def after_arming(self) -> None:
        self._arming = self.first_in_phase = False
        self._lists_are_apart = None
        self._director.disturb()

    def wait_for(self, job: Handle) -> None:
        """Let poll sleep for any time, up to the alarm, before a job finishes."""
        alarm, now = self._timers.alarm, self.now()
        assert isinstance(alarm, Instant)
        most = now.slack_before(alarm) + alarm.shift.most
        now = self._stall(
            self._director.next_place(Kind.WAIT),
            most,
            "job",
            lambda ms: f"the loop slept for {ms} ms before {_name(job)} finished",
        )
        self._director.require(Bound(now.shift.number, alarm.shift.number, now.slack_before(alarm)))

    def _compared(self, bound: Bound) -> None:
        other_work = self._arming or self._has_other_work()
        self._director.compared(bound, calm=not other_work and self._are_lists_apart())

    def _are_lists_apart(self) -> bool:
        """Whether, whatever the stalls, each list will run out before the next is due."""
        if self._lists_are_apart is None:
            rings = [ring for ring in self._timers.lists.values() if ring.duration != NEVER]
            spans: list[Any] = [ring.span() for ring in rings]
            margin = (self._director.max_stall + 1) * MILLISECOND
            self._lists_are_apart = all(map(_is_plain, rings)) and all(
                earlier[1].is_always_before(later[0], margin)
                for earlier, later in pairwise(sorted(spans, key=lambda span: int(span[0])))
            )
        return self._lists_are_apart and all(
            ring.is_removed or ((span := ring.span()) is not None and span[0] is expiry)
            for expiry, _, ring in self._timers.heap
            if expiry != NEVER
        )


def _is_plain(ring: TimerList) -> bool:
    """Whether a list has timers, and none that runs only if it shares a phase with another."""
    refs = [timer.has_ref() for timer in ring]
    return len(refs) == 1 or (bool(refs) and all(refs))


class DirectedPoll:
    """A source of ready I/O that serves in a chosen order.

    Each thread job is held back until its turn, so that its effects are in order too.
    """

    def __init__(self, dispatcher: Dispatcher, director: Director) -> None:
        self._dispatcher = dispatcher
        self._director = director
        self._loop = dispatcher.loop
        self._poller = dispatcher.queues[Poller]
        self._timers = dispatcher.queues[TimerQueue]
        held, time = dispatcher.queues[ThreadJobs].held, self._timers.time
        assert held is not None
        assert isinstance(time, DirectedTime)
        self._held = held
        self._time = time

    def has_work(self) -> bool:
        return bool(self._held) or self._poller.has_work()

    def could_come_between_timers(self) -> bool:
        return bool(self._held or self._dispatcher.queues[ImmediateQueue].waiting)

    async def poll(self) -> None:
        dispatcher, timers, now = self._dispatcher, self._timers, self._time.now
        slept = False
        while True:
            ready = self._poller.take()
            forks = len(self._director.forks)
            sleepy = not ready and dispatcher.may_sleep() and timers.alarm > now()
            certain = forks == len(self._director.forks)
            # A job that has been passed over for the alarm stays so, until the next poll.
            rung = slept and not ready and timers.alarm <= now()
            jobs = [] if rung else self._held
            if await self._serve_as_chosen([*ready, *jobs], sleepy) or not sleepy:
                return await dispatcher.serve(())
            await dispatcher.sleep(timers.alarm, self._poller.wait)
            slept = True
            if certain:
                self._director.rest()

    async def _serve_as_chosen(self, candidates: list[Handle], sleepy: bool) -> bool:
        served = False
        held = self._held
        while candidates := [each for each in candidates if each.active]:
            handle = self._choose(candidates)
            if handle is None:
                break
            candidates.remove(handle)
            if isinstance(handle, ThreadJob) and handle in held:
                if sleepy and not served and self._time.any_pending():
                    self._time.wait_for(handle)
                held.remove(handle)
                await self._finish(handle)
            await self._dispatcher.serve(with_repeats([handle]))
            served = True
        held[:] = [job for job in held if job.active]
        return served

    def _choose(self, candidates: list[Handle]) -> Handle | None:
        """The next to serve, or None to leave the remaining jobs for a later poll."""
        kinds = [kind_of(each).value for each in candidates]
        if all(each in self._held for each in candidates) and self._could_go_on():
            kinds.append("later")

        def words(value: int) -> str:
            if value < len(candidates):
                return f"{_name(candidates[value])} overtook {_name(candidates[0])}"
            names = " and ".join(map(_name, candidates))
            return f"{names} had not finished by the poll of iteration {self._loop.iteration}"

        value = self._director.pick(kinds, words)
        return candidates[value] if value < len(candidates) else None

    def _could_go_on(self) -> bool:
        """Whether anything else can happen while jobs are out."""
        if not self._dispatcher.may_sleep():
            return True
        if not self._time.any_pending():
            return False
        settling = any(count for each, count in SETTLING.items() if each.state is self._loop)
        return not settling or self._timers.alarm <= self._time.now()

    async def _finish(self, job: ThreadJob) -> None:
        job.start()
        while job.active and job not in self._poller.completions:
            await self._dispatcher.sleep(NEVER, trio.sleep_forever)
        self._poller.completions.pop(job, None)


class DirectedLoop(Observer):
    """Directs one loop: give it `seams`. As its observer, this tells of other callbacks."""

    _time: DirectedTime
    _poll: DirectedPoll

    def __init__(self, director: Director) -> None:
        clock = trio.lowlevel.current_clock()
        if not isinstance(clock, MockClock) or clock.rate:
            raise RuntimeError("exploring and replaying need virtual time, not the real clock")
        self._director = director
        self.seams = Seams(
            self._make_time_base, self._make_ready_source, holds_thread_jobs=True, observer=self
        )

    def _make_time_base(self, timers: TimerQueue) -> DirectedTime:
        self._time = DirectedTime(
            timers, self._director, lambda: self._poll.could_come_between_timers()
        )
        return self._time

    def _make_ready_source(self, dispatcher: Dispatcher) -> DirectedPoll:
        self._poll = DirectedPoll(dispatcher, self._director)
        return self._poll

    def queued(self, work: Work) -> None:
        if isinstance(work, Handle) and kind_of(work) not in (WorkKind.TIMEOUT, WorkKind.TASK):
            self._director.disturb()

    started = queued

    def finished(self, work: Work) -> None:
        if kind_of(work) is WorkKind.TIMEOUT:
            self._time.first_in_phase = False
