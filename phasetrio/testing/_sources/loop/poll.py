"""The loop's poll phase, with a choice of what it serves next and of when thread jobs finish."""

from __future__ import annotations

from typing import TYPE_CHECKING

import trio

from ...._core import (
    NEVER,
    Dispatcher,
    Handle,
    ImmediateQueue,
    Poller,
    ThreadJob,
    ThreadJobs,
    TimerQueue,
    kind_of,
    with_repeats,
)
from ..._runtime.outside import OUTSIDE
from .timers import StallingTime, name_handle

if TYPE_CHECKING:
    from .stalls import Stalls


class ChosenPoll:
    """A source of ready I/O that serves in a chosen order.

    Each thread job is held back until its turn, so that its effects are in order too.
    """

    def __init__(self, dispatcher: Dispatcher, stalls: Stalls) -> None:
        self._dispatcher = dispatcher
        self._stalls = stalls
        self._loop = dispatcher.loop
        self._poller = dispatcher.queues[Poller]
        self._timers = dispatcher.queues[TimerQueue]
        held, time = dispatcher.queues[ThreadJobs].held, self._timers.time
        assert held is not None
        assert isinstance(time, StallingTime)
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
            points = len(self._stalls.chooser.points)
            sleepy = not ready and dispatcher.may_sleep() and timers.alarm > now()
            certain = points == len(self._stalls.chooser.points)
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
                self._stalls.went_idle()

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
                    self._stalls.chooser.lose_control("a thread job against a fixture's timers")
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

        def describe(value: int) -> str:
            if value < len(candidates):
                return f"{name_handle(candidates[value])} overtook {name_handle(candidates[0])}"
            names = " and ".join(map(name_handle, candidates))
            return f"{names} had not finished by the poll of iteration {self._loop.iteration}"

        value = self._stalls.pick(kinds, describe, in_script=in_script)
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
