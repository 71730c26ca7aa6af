"""The drain: all ticks, then all microtasks, again until both are empty.

Then come unhandled rejections, tasks in `flush`, and scopes that may be finished.

`Drain.run` is synchronous. A phase calls it between callbacks; for jobs queued by
any other task, the `Flusher` calls it before the next step of any task. It returns
early, with `busy` still set, when a microtask is a *turn*: one step of a trio task. The
drain is then *blocked* until that step ends. No callback starts while `busy` is set.
"""

from __future__ import annotations

from itertools import repeat
from operator import length_hint
from typing import TYPE_CHECKING, Any

from trio.lowlevel import cancel_shielded_checkpoint

from ..base.calling import call_each
from ..base.parking import ParkingSpot
from .chains import ChainCounter
from .channels import JobChannel
from .handle import run_close_callbacks_now
from .jobs import Tick, TickEntry
from .wake_log import INSTRUMENT_COST

if TYPE_CHECKING:
    from collections import deque
    from contextvars import Context

    from .loop_state import LoopState
    from .scope import ScopeState
    from .work import AnyPromise, Job, Work

# A drain that has run this many jobs more than it began with yields to trio.
_JOBS_PER_YIELD = 10_000

# A drain that has yielded this many times is taken to be endless.
_ENDLESS = 25


class Drain:
    def __init__(self, loop: LoopState) -> None:
        self.loop = loop
        self.flusher = loop.trio_run.flusher
        self.ticks: JobChannel[TickEntry] = JobChannel()
        self.microtasks: JobChannel[Job] = JobChannel()
        self.flushes: dict[Job, None] = {}
        self._rejections: list[AnyPromise] = []
        self._scopes_to_check: dict[ScopeState, None] = {}

        self.busy = False
        self.blocked = False
        self.attended = False  # A phase's task is mid-step, and will run us itself.
        self.step_is_coming = False  # An awaiting task has seen to that, so ours may sleep.
        self.closed = False  # The loop's task has ended, so nothing may block us.
        self.when_done = ParkingSpot()  # For the phase that waits for us.

        self._in_progress: JobChannel[Any] | None = None
        self._budget: int | None = None
        self._chains: ChainCounter | None = None
        self._observed_turn: Work | None = None
        self._loop_task = loop.loop_task
        self._wake_when_done = self._yielding = False
        self._yields = 0

    def is_running_code(self) -> bool:
        """Whether the caller is a callback, a job or a task in its turn, not a plain task."""
        if self.blocked:
            return self.flusher.in_turn is self
        return self.attended or self._in_progress is not None

    # Queuing

    def may_extend_chain(self, context: Context) -> bool:
        """Whether a stopped scope may queue one more job, to run in `context`."""
        self._chains = self._chains or ChainCounter()
        return self._chains.allows(context)

    def add_tick(self, entry: TickEntry) -> None:
        self.ticks.batch.append(entry)
        if not self.ticks.sent:
            self.send(self.ticks)

    def add_microtask(self, job: Job) -> None:
        channel = self.microtasks
        channel.batch.append(job)
        if self.loop.observers:
            with self.loop.crash_on_error:
                self.loop.notify_queued(job)
        if not channel.sent:
            self.send(channel)

    def send(self, channel: JobChannel[Any]) -> None:
        try:
            channel.sent = True
            (channel.send or channel.open())(channel.batch)
            if not self.busy:
                self.request()
        except BaseException as error:
            self.loop.crash(error)
            raise

    def add_rejection(self, promise: AnyPromise) -> None:
        if self.attended or not self.closed:
            self._rejections.append(promise)
            self.request()

    def check_done_later(self, scope: ScopeState) -> None:
        self._scopes_to_check[scope] = None
        self.request()

    def request(self) -> None:
        if self.busy:
            return
        self.busy = True
        if self.attended:
            return
        if self.closed:
            self.run()  # No user code is left: only promises passing on their outcomes.
        else:
            self._enlist()

    def _enlist(self) -> None:
        self.flusher.waiting[self] = None
        if self.flusher.before_steps.idle_steps_left != INSTRUMENT_COST:
            self.flusher.before_steps.install()
        if not self.step_is_coming:
            self._loop_task.unpark()

    def step_came(self) -> None:
        self.step_is_coming = False
        if self in self.flusher.waiting:
            self._loop_task.unpark()

    async def supply_steps(self, *, only_once: bool = False) -> None:
        """Make sure that a step, and so a flush, follows every request.

        This goes on until the loop has ended or, with `only_once`, until we are next done.
        """
        loop = self.loop
        self._wake_when_done = only_once
        while (self.busy or not (only_once or loop.ended)) and not loop.crashes:
            if self._yielding:
                self._yielding = False
                await cancel_shielded_checkpoint()
                self.begin_turn(None)
            if self._needs_a_step():
                await cancel_shielded_checkpoint()
            else:
                await self._loop_task.park(unless=self._needs_a_step)  # For a finalizer's job.

    def _needs_a_step(self) -> bool:
        return self in self.flusher.waiting

    # Running

    def run(self) -> None:
        ticks: JobChannel[Any] = self.ticks
        microtasks: JobChannel[Any] = self.microtasks
        while self.busy and not self.blocked:
            channel = self._in_progress
            if channel is None or not channel.batch:
                if not (ticks.batch or microtasks.batch):
                    self._in_progress = None
                    self._run_afterwards()
                    continue
                channel = self._in_progress = ticks if ticks.batch else microtasks
            batch, budget = channel.received, self._budget
            if batch is None:
                batch = channel.received = channel.receive()
            if budget is None:
                budget = len(ticks.batch) + len(microtasks.batch) + _JOBS_PER_YIELD
            if not budget:
                self._yield_to_trio()
            elif channel is ticks:
                self._budget = self._run_ticks(batch, budget)
            else:
                self._budget = self._run_microtasks(batch, budget)

    def _run_ticks(self, batch: deque[TickEntry], budget: int) -> int:
        countdown = repeat(None, budget)  # Counts down without making an int each time.
        first = batch[0]
        try:
            result = call_each(batch, countdown)
        except BaseException as error:
            # Ctrl-C can also strike just after the last one.
            Tick(*(batch.popleft() if batch else first)).failed(error)
        else:
            if result is not None:
                Tick(*batch.popleft()).returned(result)
        left = length_hint(countdown)
        self.loop.meter.ticks += budget - left
        return left

    def _run_microtasks(self, batch: deque[Job], budget: int) -> int:
        loop, countdown = self.loop, repeat(None, budget)
        for _ in countdown:
            job = batch.popleft()
            if loop.observers and not job._wakes_a_task:
                loop.run_observed(job, job._run)
            else:
                job._run()
            if not batch or self.blocked:
                break
        left = length_hint(countdown)
        self.loop.meter.microtasks += budget - left
        return left

    def _run_afterwards(self) -> None:
        if self._rejections or self.flushes:
            # These, too, can make an endless chain.
            if self._budget == 0:
                self._yield_to_trio()
                return
            self._budget = (self._budget or _JOBS_PER_YIELD) - 1
        if self._rejections:
            rejections, self._rejections = self._rejections, []
            for promise in rejections:
                promise._report_if_unhandled()
        elif self.flushes:
            job = next(iter(self.flushes))
            del self.flushes[job]
            job._run()
        elif self._scopes_to_check:
            scopes, self._scopes_to_check = self._scopes_to_check, {}
            for scope in scopes:
                scope.check_done()
        elif not (self.ticks.batch or self.microtasks.batch):  # A finalizer may have queued more.
            self.busy = self.ticks.sent = self.microtasks.sent = False
            self.ticks.received = self.microtasks.received = None
            self._budget = self._chains = None
            self._yields = 0
            self.when_done.unpark()
            if self._wake_when_done or self.loop.ended:
                self._loop_task.unpark()

    def _yield_to_trio(self) -> None:
        """Let other tasks, deadlines and Ctrl-C in."""
        self._budget = None
        if self.closed:
            return
        self._yields += 1
        if self._yields >= _ENDLESS:
            self._see_stopped_scopes_out()
        if not self.blocked:
            self.blocked = self._yielding = True
            self._loop_task.unpark()

    def _see_stopped_scopes_out(self) -> None:
        """Another scope's chain may never end, and must not trap these, or their errors."""
        ticks, microtasks = self.ticks.batch, self.microtasks.batch
        other_ticks, other_jobs = [], []
        while (ticks or microtasks) and not self.blocked:
            if ticks and ticks[0][-1].stopped:
                self._run_ticks(ticks, 1)
            elif ticks:
                other_ticks.append(ticks.popleft())
            elif microtasks[0]._scope.stopped:
                self._run_microtasks(microtasks, 1)
            else:
                other_jobs.append(microtasks.popleft())
        ticks.extendleft(reversed(other_ticks))
        microtasks.extendleft(reversed(other_jobs))
        if self.blocked:
            return
        rejections, self._rejections = self._rejections, []
        for promise in rejections:
            if promise._scope.stopped:
                promise._report_if_unhandled()
            else:
                self._rejections.append(promise)
        run_close_callbacks_now([each for each in list(self.loop.scopes.active) if each.stopped])
        if len(ticks) + len(microtasks) == len(other_ticks) + len(other_jobs):
            for scope in [scope for scope in list(self._scopes_to_check) if scope.stopped]:
                del self._scopes_to_check[scope]
                scope.check_done()

    def run_after_crash(self) -> None:
        """Run what is queued, whatever state we were left in. Tasks get no more countdown."""
        self.closed = self.attended = self.busy = True
        self.blocked = False
        self._in_progress = self._observed_turn = None
        self.send(self.ticks)  # If that was done before, the spare one does no harm.
        self.send(self.microtasks)
        self.run()

    # Turns

    def reserve_turn(self) -> None:
        """Block for a main script that is about to begin."""
        self.busy = self.blocked = True

    def begin_turn(self, work: Work | None) -> None:
        """Called by the task for which the drain is blocked, as its step begins."""
        if self.closed:
            return
        self.busy = self.blocked = True
        self.flusher.in_turn = self
        if self.flusher.after_steps.idle_steps_left != INSTRUMENT_COST:
            self.flusher.after_steps.install()
        if self.loop.observers and work is not None:
            self._observed_turn = work
            for observer in self.loop.observers:
                observer.started(work)

    def end_turn(self) -> None:
        self.blocked = False
        if self._observed_turn is not None:
            work, self._observed_turn = self._observed_turn, None
            for observer in self.loop.observers:
                observer.finished(work)
        # Carrying on from here saves a pass of trio's scheduler. But the current task is
        # parked or dead by now, which is no place for users' code.
        jobs, budget = self.microtasks.batch, self._budget
        if jobs and budget and self._in_progress is self.microtasks and jobs[0]._wakes_a_task:
            self._budget = budget - 1  # The fast path of `run`, for one turn after another.
            self.loop.meter.microtasks += 1
            jobs.popleft()._run()
            if not self.blocked:
                self._enlist()
        elif self.ticks.batch or self._may_run_users_code():
            self._enlist()
        else:
            self.run()

    def _may_run_users_code(self) -> bool:
        if jobs := self.microtasks.batch:
            return self._budget == 0 or not jobs[0]._wakes_a_task
        return bool(
            self._rejections or self._scopes_to_check or (self.flushes and self._budget == 0)
        )
