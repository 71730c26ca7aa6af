"""The loop's poll phase, with a choice of what it serves next and of when thread jobs finish."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import attrs
import trio

from ...._core import (
    NEVER,
    Handle,
    ImmediateQueue,
    LoopState,
    PollPhase,
    ThreadJob,
    WorkKind,
    kind_of,
    with_repeats,
)
from ..._runtime.outside import OUTSIDE
from .timers import StallingTime, name_handle

if TYPE_CHECKING:
    from collections.abc import Sequence

    from ..._search.chooser import Describe
    from .stalls import Stalls

_MOST_NAMED = 5


@attrs.define
class _Candidates:
    """What poll could serve next: things that are ready, and then jobs that are held back."""

    ready: list[Handle]
    jobs: list[Handle]

    def __len__(self) -> int:
        return len(self.ready) + len(self.jobs)

    def __getitem__(self, index: int) -> Handle:
        return self.ready[index] if index < len(self.ready) else self.jobs[index - len(self.ready)]

    def pop(self, index: int) -> Handle:
        ready = len(self.ready)
        return self.ready.pop(index) if index < ready else self.jobs.pop(index - ready)


@attrs.frozen
class _Kinds:
    """The kind of each candidate, for a schedule's checksum. There may be thousands of jobs."""

    first: list[str]
    jobs: int
    last: list[str]

    def __str__(self) -> str:
        return ",".join(self.first + [WorkKind.THREAD.value] * self.jobs + self.last)


class ChosenPoll(PollPhase):
    """A poll phase that serves in a chosen order.

    Each thread job is held back until its turn, so that its effects are in order too.
    """

    def __init__(
        self, loop: LoopState, stalls: Stalls, time: StallingTime, held: list[ThreadJob]
    ) -> None:
        super().__init__(loop)
        self.has_work = self._has_work
        self._stalls = stalls
        self._loop = loop
        self._held = held
        self._time = time
        self._script = time.script
        self._passed_over: set[Handle] = set()
        self.any_cleared = False  # Whether a handle has been, since we last looked at the jobs.

    def _has_work(self) -> bool:
        self._script.poll_is_due()
        return bool(self._held) or self._poller.has_work()

    def could_come_between_timers(self) -> bool:
        """Whether it matters if two timers share a phase, since other work could run between."""
        return bool(self._held or self._loop.queues[ImmediateQueue].waiting)

    async def run(self) -> None:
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
            jobs: Sequence[Handle] = [] if rung else self._held
            # And so it does if only a fixture has woken the loop.
            for_others = (ready and slept) or (not slept and self._script.is_asleep)
            if for_others and not any(map(self._script.owns, ready)) and self._could_go_on():
                jobs = [job for job in jobs if job not in self._passed_over]
            if await self._serve_as_chosen(ready, jobs, sleepy) or not sleepy:
                return await dispatcher.serve(())
            await dispatcher.sleep(timers.alarm, self._poller.wait)
            slept = True
            if certain:
                self._stalls.went_idle()

    async def _serve_as_chosen(
        self, ready: Sequence[Handle], jobs: Sequence[Handle], sleepy: bool
    ) -> bool:
        """Returns whether anything was served."""
        served = served_script = False
        held = self._held
        scripts, fixtures = _Candidates([], []), _Candidates([], [])
        for handle in ready:
            (scripts if self._script.owns(handle) else fixtures).ready.append(handle)
        for handle in jobs:
            (scripts if self._script.owns(handle) else fixtures).jobs.append(handle)
        self.any_cleared = True
        while self._drop_inactive(scripts, fixtures):
            if (chosen := self._choose(scripts, fixtures)) is None:
                self._passed_over = {*scripts.jobs, *fixtures.jobs}
                break
            handle, in_script = chosen, self._script.owns(chosen)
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

    def _drop_inactive(self, *groups: _Candidates) -> bool:
        """A callback may have cancelled some. Returns whether any are left."""
        for group in groups:
            group.ready = [each for each in group.ready if each.active]
            if self.any_cleared:
                group.jobs = [each for each in group.jobs if each.active]
        self.any_cleared = False
        return any(groups)

    def _choose(self, scripts: _Candidates, fixtures: _Candidates) -> Handle | None:
        """Take out the next to serve, or return None to leave the jobs for a later poll."""
        if fixtures:
            last = [kind_of(scripts[0]).value] if scripts else []

            def describe(index: int) -> str:
                return _overtook(fixtures[index] if index < len(fixtures) else scripts[0], fixtures)

            if (index := self._pick(fixtures, last, describe, in_script=False)) < len(fixtures):
                return fixtures.pop(index)
        may_leave = not scripts.ready and self._could_go_on()
        describe_own = partial(self._describe, scripts)
        index = self._pick(scripts, ["later"] * may_leave, describe_own, in_script=True)
        return scripts.pop(index) if index < len(scripts) else None

    def _pick(
        self, candidates: _Candidates, last: list[str], describe: Describe, *, in_script: bool
    ) -> int:
        """`last` names one more option, if there is one."""
        first = [kind_of(each).value for each in candidates.ready]
        kinds = _Kinds(first, len(candidates.jobs), last)
        return self._stalls.pick(len(candidates) + len(last), kinds, describe, in_script=in_script)

    def _describe(self, candidates: _Candidates, index: int) -> str:
        if index < len(candidates):
            return _overtook(candidates[index], candidates)
        names = [name_handle(job) for job in candidates.jobs[:_MOST_NAMED]]
        if more := len(candidates) - len(names):
            names.append(f"{more} more")
        iteration = self._loop.iteration
        return f"{' and '.join(names)} had not finished by the poll of iteration {iteration}"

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


def _overtook(handle: Handle, candidates: _Candidates) -> str:
    return f"{name_handle(handle)} overtook {name_handle(candidates[0])}"
