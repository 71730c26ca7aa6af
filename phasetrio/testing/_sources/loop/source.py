"""Gives the first loop of each trio run a clock that stalls, and a poll phase that chooses."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...._core import (
    Handle,
    LoopState,
    Observer,
    Poller,
    ThreadJob,
    ThreadJobs,
    TimerQueue,
    Work,
    WorkKind,
    kind_of,
)
from ..._runtime.control import Source, observe_loops
from .poll import ChosenPoll
from .script_view import ScriptView
from .slots import SlotWatch
from .stalls import Stalls
from .timers import StallingTime

if TYPE_CHECKING:
    from ..._runtime.scheduler import Scheduler


class LoopChoices(Source):
    def attach(self, scheduler: Scheduler) -> None:
        loop = _FirstLoop(scheduler)
        observe_loops(scheduler, SlotWatch(scheduler, loop.mark_dependent))
        observe_loops(scheduler, _LoopCount(scheduler))
        if scheduler.deadlines is not None:  # Otherwise the clock is not one that we can stall.
            observe_loops(scheduler, loop)


class _LoopCount(Observer):
    def __init__(self, scheduler: Scheduler) -> None:
        self._chooser = scheduler.chooser
        self._loops = 0

    def opened(self, loop: LoopState) -> None:
        self._loops += 1
        if self._loops > 1:
            self._chooser.lose_control("a second loop")


class _FirstLoop(Observer):
    """Replaces the loop's time base and poll phase, and tells them of other callbacks."""

    _time: StallingTime
    _poll: ChosenPoll

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._stalls: Stalls | None = None

    def opened(self, loop: LoopState) -> None:
        if self._stalls is not None:
            loop.stop_observing(self)
            return
        deadlines = self._scheduler.deadlines
        assert deadlines is not None

        def note_stall(milliseconds: int) -> None:
            deadlines.stalled_by_loop += milliseconds

        stalls = self._stalls = Stalls(self._scheduler.chooser, note_stall)
        timers = loop.queues[TimerQueue]
        script = ScriptView(timers, self._scheduler.style.script_owns)
        self._time = timers.time = StallingTime(
            timers, stalls, script, lambda: self._poll.could_come_between_timers()
        )
        deadlines.seconds_to_timers = self._time.seconds_to_timers
        loop.queues[ThreadJobs].held = held = list[ThreadJob]()
        self._poll = loop.queues[Poller].phase = ChosenPoll(loop, stalls, self._time, held)

    def mark_dependent(self) -> None:
        if self._stalls is not None:
            self._stalls.mark_dependent()

    def queued(self, work: Work) -> None:
        if isinstance(work, Handle) and kind_of(work) not in (WorkKind.TIMEOUT, WorkKind.TASK):
            self.mark_dependent()

    def started(self, work: Work) -> None:
        self.queued(work)
        if isinstance(work, Handle) and kind_of(work) is not WorkKind.TASK:
            self._time.script.ran(work)

    def cleared(self, work: Work) -> None:
        self._poll.any_cleared = True

    def finished(self, work: Work) -> None:
        if kind_of(work) is WorkKind.TIMEOUT:
            self._time.first_in_phase = False
