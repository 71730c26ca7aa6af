"""The drain, which runs a loop's ticks and microtasks.

Node runs these jobs after every callback: all ticks, then all microtasks, and again until both
queues are empty. We then report unhandled rejections, wake tasks that are in `flush`, and check
whether any scope is done. No callback of a phase may start until all of that is over.

Between two callbacks, that is a plain function call. Two things make it harder on trio.

First, any trio task may queue a job, at a time when no phase is running. The `Flusher` then
runs the drain just before the next step of any task.

Second, the code after ``await promise`` is a microtask, and must keep its place in the queue::

    promise.then(first)
    await promise          # In one task. What follows must run after `first`,
    promise.then(third)    # and before `third`, which another task attached meanwhile.

But only trio can run a task, and waking one merely puts it in the next pass. If the drain went
on, `third` would run too early. So the drain stops there, and carries on when that task has
made one step. A spawned task's first step and the main script are waited for in the same way.

The states
----------

Only this module changes `Drain.state`. Other modules call the methods named below.

IDLE              No job is queued.
IN_PHASE          No job is queued, and a phase is running its callbacks.
DUE               A job is queued. The phase will run it when the current callback ends.
SCHEDULED         A job is queued. The flusher will run it before the next step of any task.
RUNNING           Jobs are running.
WAITING_FOR_STEP  A task has been woken, and its step has yet to begin.
IN_STEP           That task is making its step.
YIELDING          Jobs keep coming, so other tasks are getting a pass of trio's scheduler.
CLOSED            The loop's task has ended, and no job is queued.
CLOSING           The same, but some are. They run at once, and no task is waited for.

The transitions
---------------

IDLE              -> IN_PHASE          `enter_phase`
IN_PHASE          -> IDLE              `leave_phase`
IN_PHASE          -> DUE               a job is queued
IDLE              -> SCHEDULED         a job is queued
DUE               -> SCHEDULED         `leave_phase`
DUE               -> RUNNING           `enter_phase`, or `run`
SCHEDULED         -> RUNNING           `enter_phase`, or `run`
RUNNING           -> IDLE              nothing is left
RUNNING           -> YIELDING          too many jobs have run in a row
YIELDING          -> WAITING_FOR_STEP  the loop's own task takes the place of a woken task
RUNNING           -> WAITING_FOR_STEP  `wait_for_step`, as a job wakes a task
IDLE              -> WAITING_FOR_STEP  `wait_for_step`, as a main script is about to begin
IN_STEP           -> WAITING_FOR_STEP  `wait_for_step`, while the task enters `open_scope`
WAITING_FOR_STEP  -> IN_STEP           `begin_step`
IN_STEP           -> RUNNING           `end_step`, if none of the user's functions is next
IN_STEP           -> SCHEDULED         `end_step` otherwise, or `end_step_early`
IDLE              -> CLOSED            `close`
CLOSED            -> CLOSING           a job is queued
CLOSING           -> CLOSED            nothing is left, or `close`

Two events can come in any state. A crash leads to CLOSING. And when a loop ends, it wakes all
the tasks that still wait for it at once, and each calls `wait_for_step` and `begin_step`.
"""

from __future__ import annotations

import enum
from itertools import repeat
from operator import length_hint
from typing import TYPE_CHECKING, Any

from trio.lowlevel import cancel_shielded_checkpoint

from ..base.calling import call_each
from ..base.parking import ParkingSpot
from .chains import ChainCounter
from .channels import NO_JOBS, JobChannel
from .handle import run_close_callbacks_now
from .jobs import Tick, TickEntry

if TYPE_CHECKING:
    from collections import deque
    from contextvars import Context

    from .loop_state import LoopState
    from .scope import ScopeState
    from .work import AnyPromise, Job, Work


class DrainState(enum.Enum):
    IDLE = enum.auto()
    IN_PHASE = enum.auto()
    DUE = enum.auto()
    SCHEDULED = enum.auto()
    RUNNING = enum.auto()
    WAITING_FOR_STEP = enum.auto()
    IN_STEP = enum.auto()
    YIELDING = enum.auto()
    CLOSED = enum.auto()
    CLOSING = enum.auto()


# Reading a member from its enum would cost a lookup at every use.
IDLE, IN_PHASE, DUE, SCHEDULED, RUNNING, WAITING_FOR_STEP, IN_STEP, YIELDING, CLOSED, CLOSING = (
    DrainState
)

DONE = IDLE, IN_PHASE, CLOSED  # No job is queued or running.

# A tick that queues itself for ever would block the whole trio run, deadlines and Ctrl-C too.
# So a drain yields to trio each time that it has run this many more jobs than it began with.
_JOBS_PER_YIELD = 10_000

# A drain that has yielded this many times is taken to be endless.
_YIELDS_UNTIL_ENDLESS = 25


class Drain:
    def __init__(self, loop: LoopState) -> None:
        self.loop = loop
        self.state = IDLE
        self._flusher = loop.trio_run.flusher

        # What there is to do, in order.
        self.ticks: JobChannel[TickEntry] = JobChannel()
        self.microtasks: JobChannel[Job] = JobChannel()
        self._rejections: list[AnyPromise] = []
        self._flushes: dict[Job, None] = {}
        self._scopes_to_check: dict[ScopeState, None] = {}

        # How far it has got since it was last idle.
        self._microtasks_begun: deque[Job] = NO_JOBS  # Ticks wait until this batch is empty.
        self._jobs_until_yield: int | None = None
        self._yields = 0
        self._chains: ChainCounter | None = None
        self._observed_step: Work | None = None

        self._waits_until_done = ParkingSpot()

    def is_done(self) -> bool:
        return self.state in DONE

    def is_running_the_caller(self) -> bool:
        """True in a callback, a job or a step that we wait for. False in any other task."""
        return self.state in (IN_PHASE, DUE, RUNNING, IN_STEP, CLOSING)

    # Queuing

    def add_tick(self, entry: TickEntry) -> None:
        self.ticks.batch.append(entry)
        if not self.ticks.sent:
            self.send(self.ticks)

    def add_microtask(self, job: Job) -> None:
        self.microtasks.batch.append(job)
        if self.loop.observers:
            with self.loop.crash_on_error:
                self.loop.notify_queued(job)
        if not self.microtasks.sent:
            self.send(self.microtasks)

    def send(self, channel: JobChannel[Any]) -> None:
        try:
            channel.send()
            self._request_run()
        except BaseException as error:
            self.loop.crash(error)
            raise

    def add_rejection(self, promise: AnyPromise) -> None:
        # A promise can still be awaited after its loop has ended, so we can't call it unhandled.
        # But while a crash is being cleaned up, the scopes are still there to take the error.
        if self.state is not CLOSED and (self.state is not CLOSING or self.loop.crashes):
            self._rejections.append(promise)
            self._request_run()

    def add_flush(self, job: Job) -> None:
        self._flushes[job] = None
        self._request_run()

    def remove_flush(self, job: Job) -> None:
        self._flushes.pop(job, None)

    def check_done_later(self, scope: ScopeState) -> None:
        """Call `scope.check_done` once the jobs have run, since they may give it more work."""
        self._scopes_to_check[scope] = None
        self._request_run()

    def may_extend_chain(self, context: Context) -> bool:
        """Whether a stopped scope may queue one more job, to run in `context`."""
        self._chains = self._chains or ChainCounter()
        return self._chains.allows(context)

    def _request_run(self) -> None:
        """In the states that are not listed here, the new work will be reached anyway."""
        if self.state is IN_PHASE:
            self.state = DUE
        elif self.state is IDLE:
            self._schedule()
        elif self.state is CLOSED:
            self._run_as(CLOSING)  # None of the user's handlers is left to be surprised by this.

    def _schedule(self) -> None:
        self.state = SCHEDULED
        self._flusher.run_before_next_step(self)
        self.loop.loop_task.unpark()  # Otherwise there might be no next step.

    # For the phases

    def enter_phase(self) -> bool:
        """Run what is queued. Return whether a callback may start, or the phase must wait."""
        if self.state is not IDLE:
            self.run()
        if self.state is IDLE:
            self.state = IN_PHASE
            return True
        return self.is_done()

    def leave_phase(self) -> None:
        """A phase calls this before it awaits anything, since it can't run us meanwhile."""
        if self.state is IN_PHASE:
            self.state = IDLE
        elif self.state is DUE:
            self._schedule()

    async def wait_until_done(self) -> None:
        while not self.is_done():
            await self._waits_until_done.park()

    # For the loop's own task

    async def keep_going(self, *, until_done: bool = False) -> None:
        """Make a step whenever the flusher needs one, until the loop has ended or has crashed.

        With `until_done`, return as soon as we are done. That is how a main script ends.
        """
        loop = self.loop
        self._waits_until_done = loop.loop_task if until_done else ParkingSpot()
        while not (loop.crashes or (self.is_done() and (until_done or loop.ended))):
            if self.state is YIELDING:
                self.state = WAITING_FOR_STEP
                await cancel_shielded_checkpoint()
                self.begin_step(None)
            if self.state is SCHEDULED:
                await cancel_shielded_checkpoint()
            else:
                # A finalizer could queue a job on our way into the wait.
                await loop.loop_task.park(unless=lambda: self.state is SCHEDULED)

    def close(self) -> None:
        self.state = CLOSED

    def hold_after_crash(self) -> None:
        """Collect jobs for `run_after_crash`, whatever state the crash left us in."""
        self.state = CLOSING
        self._microtasks_begun, self._observed_step = NO_JOBS, None

    def run_after_crash(self) -> None:
        # The crash may have come just before a send. If it did not, a spare message does no harm.
        self.ticks.send()
        self.microtasks.send()
        self._run_as(CLOSING)
        self.hold_after_crash()

    # Waiting for a task's step

    def wait_for_step(self) -> bool:
        """Run nothing more until some task has called `begin_step`, and that step has ended.

        Returns False if the loop's task has ended, in which case we wait for nobody.
        """
        if self.state is CLOSED or self.state is CLOSING:
            return False
        self.state = WAITING_FOR_STEP
        return True

    def begin_step(self, work: Work | None) -> None:
        """The task that we wait for calls this. `work` describes its step to observers."""
        if self.state is CLOSED or self.state is CLOSING:
            return
        self.state = IN_STEP
        self._flusher.notify_after_this_step(self)
        if self.loop.observers and work is not None:
            self._observed_step = work
            for observer in self.loop.observers:
                observer.started(work)

    def end_step(self) -> None:
        """The flusher calls this just after the step."""
        if self.state is not IN_STEP:
            return  # The step was ended early, or the loop has crashed.
        if self._observed_step is not None:
            work, self._observed_step = self._observed_step, None
            for observer in self.loop.observers:
                observer.finished(work)
        # Carrying on from here saves a pass of trio's scheduler. But `current_task()` is still the
        # task that has just parked or exited. If the user's code entered a cancel scope, say, it
        # would corrupt that task. So their code waits until just before the next step.
        microtasks = self._microtasks_begun
        if microtasks and microtasks[0]._wakes_a_task and self._jobs_until_yield:
            self.state = RUNNING  # The fast path of `_run_as`, for one await after another.
            self._jobs_until_yield -= 1
            self.loop.meter.microtasks += 1
            microtasks.popleft()._run()
        elif self._may_run_users_code():
            self._schedule()
        else:
            self._run_as(RUNNING)

    def end_step_early(self) -> bool:
        """For a task that has queued ticks, and is about to await a promise that they may settle.

        Usually the task would park, the loop's task would make a step so that the ticks run, and
        the task would wake in a third pass. If this returns True, the task must pass a checkpoint
        instead. The ticks then run just before its own next step, which saves a pass.
        """
        if self.state is not IN_STEP or self._observed_step is not None:
            return False
        self.state = SCHEDULED
        self._flusher.run_before_next_step(self)
        return True

    def _may_run_users_code(self) -> bool:
        """Whether `_run_as` might call a function of the user's before it next waits or ends."""
        if self.ticks.receive():
            return True
        if microtasks := self.microtasks.receive():
            return self._jobs_until_yield == 0 or not microtasks[0]._wakes_a_task
        if self._rejections or self._scopes_to_check:
            return True
        return bool(self._flushes) and self._jobs_until_yield == 0

    # Running

    def run(self) -> None:
        """Run until we are done, or have to wait for a task."""
        if self.state is SCHEDULED or self.state is DUE:
            self._run_as(RUNNING)

    def _run_as(self, state: DrainState) -> None:
        self.state = state
        while self.state is state:
            ticks, microtasks = NO_JOBS, self._microtasks_begun
            if not microtasks:
                self._microtasks_begun = NO_JOBS
                if not (ticks := self.ticks.received or self.ticks.receive()):
                    if not (microtasks := self.microtasks.received or self.microtasks.receive()):
                        self._run_after_jobs()
                        continue
                    self._microtasks_begun = microtasks
            limit = self._jobs_until_yield
            if limit is None:
                limit = len(self.ticks.receive()) + len(self.microtasks.receive()) + _JOBS_PER_YIELD
            if limit == 0:
                self._yield_to_trio()
            elif ticks:
                self._jobs_until_yield = limit - self._run_ticks(ticks, limit)
            else:
                self._jobs_until_yield = limit - self._run_microtasks(microtasks, limit)

    def _run_ticks(self, batch: deque[TickEntry], limit: int) -> int:
        """Returns how many ran."""
        countdown = repeat(None, limit)  # Unlike `range`, it makes no int for each tick.
        first = batch[0]
        try:
            result = call_each(batch, countdown)
        except BaseException as error:
            # Ctrl-C can also be raised just after the last tick, when the batch is empty.
            Tick(*(batch.popleft() if batch else first)).failed(error)
        else:
            if result is not None:
                Tick(*batch.popleft()).returned(result)
        count = limit - length_hint(countdown)
        self.loop.meter.ticks += count
        return count

    def _run_microtasks(self, batch: deque[Job], limit: int) -> int:
        """Returns how many ran."""
        loop, countdown = self.loop, repeat(None, limit)
        for _ in countdown:
            job = batch.popleft()
            if loop.observers and not job._wakes_a_task:
                loop.run_observed(job, job._run)
            else:
                job._run()
            if not batch or self.state is WAITING_FOR_STEP:
                break
        count = limit - length_hint(countdown)
        loop.meter.microtasks += count
        return count

    def _run_after_jobs(self) -> None:
        """Do the first of the things that wait for both queues to be empty. It may queue more."""
        if self._rejections or self._flushes:
            # A rejection handler that rejects again is as endless as a tick that queues itself.
            if self._jobs_until_yield == 0:
                self._yield_to_trio()
                return
            self._jobs_until_yield = (self._jobs_until_yield or _JOBS_PER_YIELD) - 1
        if self._rejections:
            rejections, self._rejections = self._rejections, []
            for promise in rejections:
                promise._report_if_unhandled()
        elif self._flushes:
            job = next(iter(self._flushes))
            del self._flushes[job]
            job._run()
        elif self._scopes_to_check:
            scopes, self._scopes_to_check = self._scopes_to_check, {}
            for scope in scopes:
                scope.check_done()
        else:
            self._finish()

    def _finish(self) -> None:
        self.state = IDLE if self.state is RUNNING else CLOSED
        self._jobs_until_yield = self._chains = None
        self._yields = 0
        if not (self.ticks.end_batch() & self.microtasks.end_batch()):
            self._request_run()
        self._waits_until_done.unpark()
        if self.loop.ended:
            self.loop.loop_task.unpark()

    # Endless chains of jobs

    def _yield_to_trio(self) -> None:
        self._jobs_until_yield = None
        if self.state is CLOSING:
            return
        self._yields += 1
        if self._yields >= _YIELDS_UNTIL_ENDLESS:
            self._serve_stopped_scopes()
        if self.state is RUNNING:
            self.state = YIELDING
            self.loop.loop_task.unpark()

    def _serve_stopped_scopes(self) -> None:
        """Do the work of stopped scopes out of order.

        An endless chain in one scope starves everything behind it, as it does in Node. But a
        scope that a deadline or Ctrl-C has cancelled must still be able to exit, with its errors.
        """
        other_ticks, other_microtasks = [], []
        while self.state is RUNNING:
            ticks, microtasks = self.ticks.receive(), self.microtasks.receive()
            if ticks and ticks[0][-1].stopped:
                self._run_ticks(ticks, 1)
            elif ticks:
                other_ticks.append(ticks.popleft())
            elif microtasks and microtasks[0]._scope.stopped:
                self._run_microtasks(microtasks, 1)
            elif microtasks:
                other_microtasks.append(microtasks.popleft())
            else:
                break
        self.ticks.receive().extendleft(reversed(other_ticks))
        self.microtasks.receive().extendleft(reversed(other_microtasks))
        if self.state is not RUNNING:
            return
        rejections, self._rejections = self._rejections, []
        for promise in rejections:
            if promise._scope.stopped:
                promise._report_if_unhandled()
            else:
                self._rejections.append(promise)
        run_close_callbacks_now([scope for scope in list(self.loop.scopes.active) if scope.stopped])
        waiting = len(self.ticks.receive()) + len(self.microtasks.receive())
        if waiting == len(other_ticks) + len(other_microtasks):  # None of that has queued a job.
            for scope in [scope for scope in list(self._scopes_to_check) if scope.stopped]:
                del self._scopes_to_check[scope]
                scope.check_done()
