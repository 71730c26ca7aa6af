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
    Engine,
    Handle,
    Interval,
    LoopOptions,
    Nanos,
    Observer,
    Poller,
    ThreadJob,
    Timeout,
    Timers,
    Work,
    describe,
)
from ._schedule import Kind, Place
from ._symbolic import Bound, Instant
from ._virtual_time import SETTLING

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from ._director import Director
    from ._recorder import Recorder


def _name(handle: Handle) -> str:
    description = describe(handle)
    line = f" (line {description.origin.lineno})" if description.origin else ""
    kind = "thread job" if description.kind == "thread" else description.kind
    return f"{kind} {description.name}{line}"


class DirectedTimers(Timers):
    """Stalls before each clock reading on which the order depends."""

    def __init__(self, engine: DirectedEngine, director: Director, clock: MockClock) -> None:
        super().__init__(engine)
        self._director = director
        self._clock = clock
        self._poller = engine.poller
        self._now = Instant.of(int(super().now()), director.shifts[0], self._compared)
        self._first_in_phase = False
        self._arming = False
        self._lists_are_apart: bool | None = None

    def now(self) -> Instant:
        reading = int(super().now())
        if reading != int(self._now):
            woke_on_time = isinstance(self.alarm, Instant) and int(self.alarm) == reading
            self._now = self.alarm if woke_on_time else self._now + (reading - int(self._now))  # type: ignore[assignment]
        return self._now

    def any_pending(self) -> bool:
        return self.alarm != NEVER and any(ring._next is not ring for ring in self.lists.values())

    def _stall(self, place: Place, most: int, stake: str, words: Callable[[int], str]) -> Instant:
        now = self.now()
        shift = self._director.stall(place, now.shift, most, stake, words)
        nanos = int(now) + (shift.value - now.shift.value) * MILLISECOND
        if nanos != int(now):
            self._clock.jump(nanos / SECOND - self._clock.current_time())
        self._now = Instant.of(nanos, shift, self._compared)
        return self._now

    def alarm_has_rung(self) -> bool:
        if self.alarm != NEVER:
            iteration = self._engine.iteration
            which = "first timers phase"
            if iteration > 1:
                which = f"timers phase of iteration {iteration}"
            self._stall(
                self._director.next_place(Kind.TIMERS),
                self._director.max_stall,
                str(min(self.lists, default=0)),
                lambda ms: f"{ms} ms passed before the {which}",
            )
        return super().alarm_has_rung()

    def arm(self, timer: Timeout, start: Nanos | None = None) -> None:
        if start is None:
            start = self.last_reading = self._stall(
                self._director.next_place(Kind.ARM),
                0 if self.alarm == NEVER else self._director.max_stall,
                str(timer._duration),
                lambda ms: f"{ms} ms passed before {_name(timer)} was set",
            )
        self._arming = True
        super().arm(timer, start)
        self._arming = False
        self._lists_are_apart = None
        self._director.disturb()

    def period_start(self, interval: Interval) -> Nanos:
        self._stall(
            self._director.next_place(Kind.PERIOD),
            # With no callback since the phase read the clock, there was no time to stall in.
            0 if self._first_in_phase else self._director.max_stall,
            str(interval._duration),
            lambda ms: f"{ms} ms passed before a run of {_name(interval)}",
        )
        return super().period_start(interval)

    def due(self) -> Iterator[Timeout | None]:
        self._first_in_phase = True
        for timer in super().due():
            yield timer
            self._first_in_phase &= timer is None

    def wait_for(self, job: Handle) -> None:
        """Let poll sleep for any time, up to the alarm, before a job finishes."""
        alarm, now = self.alarm, self.now()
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
        other_work = self._arming or self._engine.immediates.waiting or self._poller.held
        self._director.compared(bound, calm=not other_work and self._are_lists_apart())

    def _are_lists_apart(self) -> bool:
        """Whether, whatever the stalls, each list will run out before the next is due."""
        if self._lists_are_apart is None:
            rings = [ring for ring in self.lists.values() if ring.duration != NEVER]
            self._lists_are_apart = all(map(_is_plain, rings)) and all(
                earlier._previous._deadline.is_always_before(
                    later._next._deadline, (self._director.max_stall + 1) * MILLISECOND
                )
                for earlier, later in pairwise(sorted(rings, key=lambda r: int(r._next._deadline)))
            )
        return self._lists_are_apart and all(
            ring._next is None or (ring._next is not ring and ring._next._deadline is expiry)
            for expiry, _, ring in self._heap
            if expiry != NEVER
        )


def _is_plain(ring: Any) -> bool:
    """Whether a list has timers, and none that runs only if it shares a phase with another."""
    timer = ring._next
    if timer is ring or timer._next is ring:
        return timer is not ring
    while timer is not ring and timer._refd:
        timer = timer._next
    return timer is ring


class DirectedPoller(Poller):
    """Holds each thread job back until its turn, so that its effects are in order too."""

    def __init__(self, limit: int, wake: Callable[[], None]) -> None:
        super().__init__(limit)
        self._wake = wake
        self.held: list[ThreadJob] = []

    def launch(self, job: ThreadJob) -> None:
        self.held.append(job)
        self._wake()

    def has_work(self) -> bool:
        return bool(self.held) or super().has_work()


class Onlooker(Observer):
    """Tells the director of other callbacks, and of anything done outside the loop's order."""

    def __init__(self, director: Director, recorder: Recorder) -> None:
        self._director = director
        self._recorder = recorder
        self._recorded = len(recorder.entries)
        self._inside = False

    def queued(self, work: Work) -> None:
        self._director.uncontrolled |= not self._inside and work._origin is not None
        self._notice(work)

    def started(self, work: Work) -> None:
        self._inside = True
        self.ended(work._owner.engine)
        self._notice(work)

    def finished(self, work: Work) -> None:
        self._inside = False
        self._recorded = len(self._recorder.entries)

    def ended(self, engine: Engine) -> None:
        self._director.uncontrolled |= len(self._recorder.entries) != self._recorded

    def _notice(self, work: Work) -> None:
        if isinstance(work, Handle) and work._kind not in ("timeout", "task"):
            self._director.disturb()


class DirectedEngine(Engine):
    timers: DirectedTimers
    poller: DirectedPoller

    def __init__(self, options: LoopOptions, director: Director, recorder: Recorder) -> None:
        super().__init__(options)
        clock = trio.lowlevel.current_clock()
        if not isinstance(clock, MockClock) or clock.rate:
            raise RuntimeError("exploring and replaying need virtual time, not the real clock")
        self._director = director
        self.poller = DirectedPoller(options.poll_limit, self.wake)
        self.timers = DirectedTimers(self, director, clock)
        self.observe(Onlooker(director, recorder))

    def count_thread_job(self, change: int) -> None:
        super().count_thread_job(change)
        self.wake()

    async def _poll(self) -> tuple[()]:
        slept = False
        while True:
            ready = self.poller.collect()
            forks = len(self._director.forks)
            sleepy = not ready and self.may_sleep() and self.timers.alarm > self.timers.now()
            certain = forks == len(self._director.forks)
            # A job that has been passed over for the alarm stays so, until the next poll.
            rung = slept and not ready and self.timers.alarm <= self.timers.now()
            jobs = [] if rung else self.poller.held
            if await self._serve_as_chosen([*ready, *jobs], sleepy) or not sleepy:
                return ()
            await self._sleep(self.timers.alarm, self.poller.wait)
            slept = True
            if certain:
                self._director.rest()

    async def _serve_as_chosen(self, candidates: list[Handle], sleepy: bool) -> bool:
        served = False
        held = self.poller.held
        while candidates := [each for each in candidates if each.active]:
            handle = self._choose(candidates)
            if handle is None:
                break
            candidates.remove(handle)
            if isinstance(handle, ThreadJob) and handle in held:
                if sleepy and not served and self.timers.any_pending():
                    self.timers.wait_for(handle)
                held.remove(handle)
                await self._finish(handle)
            await self._serve([handle])
            served = True
        held[:] = [job for job in held if job.active]
        return served

    def _choose(self, candidates: list[Handle]) -> Handle | None:
        """The next to serve, or None to leave the remaining jobs for a later poll."""
        kinds = [each._kind for each in candidates]
        if all(each in self.poller.held for each in candidates) and self._could_go_on():
            kinds.append("later")

        def words(value: int) -> str:
            if value < len(candidates):
                return f"{_name(candidates[value])} overtook {_name(candidates[0])}"
            names = " and ".join(map(_name, candidates))
            return f"{names} had not finished by the poll of iteration {self.iteration}"

        value = self._director.pick(kinds, words)
        return candidates[value] if value < len(candidates) else None

    def _could_go_on(self) -> bool:
        """Whether anything else can happen while jobs are out."""
        if not self.may_sleep():
            return True
        if not self.timers.any_pending():
            return False
        return not SETTLING.get(self) or self.timers.alarm <= self.timers.now()

    async def _finish(self, job: ThreadJob) -> None:
        job.start()
        while job.active and job not in self.poller.completions:
            await self._sleep(NEVER, trio.sleep_forever)
        self.poller.completions.pop(job, None)
