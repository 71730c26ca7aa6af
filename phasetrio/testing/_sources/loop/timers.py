"""The real loop, with a chooser at each place where real timing would have a say."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING, Any

import trio

from ...._core import (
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
from ...._core import Kind as WorkKind
from ..._runtime.outside import OUTSIDE
from ..._runtime.virtual_time import is_virtual
from ..._search.schedule import ChoiceId, Kind
from .script_view import ScriptView
from .symbolic import Bound, Instant

if TYPE_CHECKING:
    from collections.abc import Callable

    from ..._search.chooser import Chooser


def _name(handle: Handle) -> str:
    description = describe(handle)
    line = f" (line {description.origin.lineno})" if description.origin else ""
    kind = "thread job" if description.kind == "thread" else description.kind
    return f"{kind} {description.name}{line}"


class DirectedTime:
    """A time base that stalls before each clock reading on which the order depends."""

    def __init__(
        self,
        timers: TimerQueue,
        chooser: Chooser,
        script: ScriptView,
        has_other_work: Callable[[], bool],
    ) -> None:
        clock = trio.lowlevel.current_clock()
        assert is_virtual(clock)
        self._timers = timers
        self._chooser = chooser
        self.script = script
        self._has_other_work = has_other_work
        self._clock = clock
        self._read_clock = timers.loop.clock.now
        self._now = Instant.of(int(self._read_clock()), chooser.shifts[0], self._compared)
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
        self, place: ChoiceId, most: int, checksum_input: str, words: Callable[[int], str]
    ) -> Instant:
        now = self.now()
        shift = self._chooser.stall(place, now.shift, most, checksum_input, words)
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
            self._chooser.next_id(Kind.TIMERS, in_script=in_script),
            self._chooser.max_stall,
            str(self.script.shortest_duration()),
            lambda ms: f"{ms} ms passed before the {which}",
        )

    def before_interval_runs(self, interval: Handle, duration: Nanos) -> Nanos:
        return self._stall(
            self._chooser.next_id(Kind.PERIOD, in_script=self.script.owns(interval)),
            # With no callback since the phase read the clock, there was no time to stall in.
            0 if self.first_in_phase else self._chooser.max_stall,
            str(duration),
            lambda ms: f"{ms} ms passed before a run of {_name(interval)}",
        )

    def before_arming(self, timer: Handle, duration: Nanos, start: Nanos | None) -> Nanos:
        if start is None:
            start = self._stall(
                self._chooser.next_id(Kind.ARM, in_script=self.script.owns(timer)),
                0 if self._timers.alarm == NEVER else self._chooser.max_stall,
                str(duration),
                lambda ms: f"{ms} ms passed before {_name(timer)} was set",
            )
        self.script.armed(timer, start + duration, duration)
        self._arming = True
        return start

    def after_arming(self) -> None:
        self._arming = self.first_in_phase = False
        self._lists_are_apart = None
        self._chooser.disturb()

    def wait_for(self, job: Handle) -> None:
        """Let poll sleep for any time, up to the alarm, before a job finishes."""
        alarm, now = self._timers.alarm, self.now()
        assert isinstance(alarm, Instant)
        most = now.slack_before(alarm) + alarm.shift.most
        now = self._stall(
            self._chooser.next_id(Kind.WAIT),
            most,
            "job",
            lambda ms: f"the loop slept for {ms} ms before {_name(job)} finished",
        )
        self._chooser.require(Bound(now.shift.number, alarm.shift.number, now.slack_before(alarm)))

    def _compared(self, bound: Bound) -> None:
        other_work = self._arming or self._has_other_work()
        self._chooser.compared(bound, calm=not other_work and self._are_lists_apart())

    def _are_lists_apart(self) -> bool:
        """Whether, whatever the stalls, each list will run out before the next is due."""
        if self._lists_are_apart is None:
            rings = [ring for ring in self._timers.lists.values() if ring.duration != NEVER]
            spans: list[Any] = [ring.span() for ring in rings]
            margin = (self._chooser.max_stall + 1) * MILLISECOND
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

    def __init__(self, dispatcher: Dispatcher, chooser: Chooser) -> None:
        self._dispatcher = dispatcher
        self._chooser = chooser
        self._loop = dispatcher.loop
        self._poller = dispatcher.queues[Poller]
        self._timers = dispatcher.queues[TimerQueue]
        held, time = dispatcher.queues[ThreadJobs].held, self._timers.time
        assert held is not None
        assert isinstance(time, DirectedTime)
        self._held = held
        self._time = time
        self._script = time.script
        self._passed_over: list[Handle] = []

    def has_work(self) -> bool:
        self._script.poll_is_due()
        return bool(self._held) or self._poller.has_work()

    def could_come_between_timers(self) -> bool:
        return bool(self._held or self._dispatcher.queues[ImmediateQueue].waiting)

    async def poll(self) -> None:
        dispatcher, timers, now = self._dispatcher, self._timers, self._time.now
        self._script.poll_is_due()
        slept = False
        while True:
            ready = self._poller.take()
            points = len(self._chooser.points)
            sleepy = not ready and dispatcher.may_sleep() and timers.alarm > now()
            certain = points == len(self._chooser.points)
            # A job that has been passed over for the alarm stays so, until the next poll.
            rung = slept and not ready and timers.alarm <= now()
            jobs = [] if rung else self._held
            # And so it does if only a fixture has woken the loop.
            for_others = (ready and slept) or (not slept and self._script.is_asleep)
            if for_others and not any(map(self._script.owns, ready)) and self._could_go_on():
                jobs = [job for job in jobs if job not in self._passed_over]
            if await self._serve_as_chosen([*ready, *jobs], sleepy) or not sleepy:
                return await dispatcher.serve(())
            await dispatcher.sleep(timers.alarm, self._poller.wait)
            slept = True
            if certain:
                self._chooser.rest()

    async def _serve_as_chosen(self, candidates: list[Handle], sleepy: bool) -> bool:
        served = served_script = False
        held = self._held
        while candidates := [each for each in candidates if each.active]:
            handle = self._choose(candidates)
            if handle is None:
                self._passed_over = candidates
                break
            candidates.remove(handle)
            in_script = self._script.owns(handle)
            if isinstance(handle, ThreadJob) and handle in held:
                if self._script.shares_timers:
                    self._chooser.lose_control("a thread job against a fixture's timers")
                if sleepy and not served_script and in_script and self._script.any_timer():
                    self._time.wait_for(handle)
                held.remove(handle)
                await self._finish(handle)
            await self._dispatcher.serve(with_repeats([handle]))
            served, served_script = True, served_script or in_script
        held[:] = [job for job in held if job.active]
        return served

    def _choose(self, candidates: list[Handle]) -> Handle | None:
        """The next to serve, or None to leave the remaining jobs for a later poll."""
        own = list(filter(self._script.owns, candidates))
        if len(own) < len(candidates):
            others = [each for each in candidates if each not in own] + own[:1]
            if (chosen := self._pick(others, may_leave=False, in_script=False)) not in own:
                return chosen
        may_leave = all(each in self._held for each in own) and self._could_go_on()
        return self._pick(own, may_leave=may_leave, in_script=True)

    def _pick(self, candidates: list[Handle], *, may_leave: bool, in_script: bool) -> Handle | None:
        kinds = [kind_of(each).value for each in candidates] + ["later"] * may_leave

        def words(value: int) -> str:
            if value < len(candidates):
                return f"{_name(candidates[value])} overtook {_name(candidates[0])}"
            names = " and ".join(map(_name, candidates))
            return f"{names} had not finished by the poll of iteration {self._loop.iteration}"

        value = self._chooser.pick(kinds, words, in_script=in_script)
        return candidates[value] if value < len(candidates) else None

    def _could_go_on(self) -> bool:
        """Whether anything else can happen while jobs are out."""
        if not self._dispatcher.may_sleep():
            return True
        if not self._script.any_timer():
            return False
        outside = OUTSIDE.get()
        return not (outside and outside.settling) or self._timers.alarm <= self._time.now()

    async def _finish(self, job: ThreadJob) -> None:
        job.start()
        while job.active and job not in self._poller.completions:
            await self._dispatcher.sleep(NEVER, trio.sleep_forever)
        self._poller.completions.pop(job, None)


class DirectedLoop(Observer):
    """Directs one loop: give it `seams`. As its observer, this tells of other callbacks."""

    _time: DirectedTime
    _poll: DirectedPoll

    def __init__(self, chooser: Chooser, owns: Callable[[Handle], bool] = lambda _: True) -> None:
        """`owns` says whether a handle is the main script's, and not a fixture's."""
        if not is_virtual(trio.lowlevel.current_clock()):
            raise RuntimeError("exploring and replaying need virtual time, not the real clock")
        self._chooser = chooser
        self._owns = owns
        self.seams = Seams(
            self._make_time_base, self._make_ready_source, holds_thread_jobs=True, observer=self
        )

    def _make_time_base(self, timers: TimerQueue) -> DirectedTime:
        self._time = DirectedTime(
            timers,
            self._chooser,
            ScriptView(timers, self._owns),
            lambda: self._poll.could_come_between_timers(),
        )
        return self._time

    def _make_ready_source(self, dispatcher: Dispatcher) -> DirectedPoll:
        self._poll = DirectedPoll(dispatcher, self._chooser)
        return self._poll

    def queued(self, work: Work) -> None:
        if isinstance(work, Handle) and kind_of(work) not in (WorkKind.TIMEOUT, WorkKind.TASK):
            self._chooser.disturb()

    def started(self, work: Work) -> None:
        self.queued(work)
        if isinstance(work, Handle) and kind_of(work) is not WorkKind.TASK:
            self._time.script.ran(work)

    def finished(self, work: Work) -> None:
        if kind_of(work) is WorkKind.TIMEOUT:
            self._time.first_in_phase = False
