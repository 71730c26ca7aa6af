"""The drain: all ticks, then all microtasks, again until both are empty.

Then come unhandled rejections, tasks in `flush`, and scopes that may be finished.

`Drain.run` is synchronous. A phase calls it between callbacks; for jobs queued by
any other task, the `Flusher` calls it before the next step of any task. It returns
early, with `busy` still set, when a microtask is one step of a trio task: the drain
is then *blocked* until that step ends. No callback starts while `busy` is set.
"""

from __future__ import annotations

import math
from collections import deque
from contextvars import Context
from itertools import repeat
from operator import length_hint
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

import trio

from ._chains import ChainCounter
from ._current import call, call_ticks
from ._observing import Work, blame
from ._token import Bed

if TYPE_CHECKING:
    from collections.abc import Callable

    from ._handles import Handle
    from ._instruments import Flusher
    from ._observing import Observer, Origin
    from ._owner import Owner
    from ._promise import Promise

T = TypeVar("T")

# A bare tuple, because ticks are the hottest path there is.
TickEntry: TypeAlias = "tuple[Callable[..., object], tuple[Any, ...], Context, Owner]"

# A drain that has run this many jobs more than it began with yields to trio.
CHAIN_LIMIT = 10_000

# A drain that has yielded this many times is taken to be endless.
_ENDLESS = 25


class Job(Work):
    """An entry of the microtask queue."""

    __slots__ = ()

    def _run(self) -> None:
        raise NotImplementedError

    def _only_wakes_a_task(self) -> bool:
        return False


class Microtask(Job):
    __slots__ = ("_args", "_context", "_fn", "_origin", "_owner")
    _kind = "microtask"

    def __init__(
        self,
        fn: Callable[..., object],
        args: tuple[Any, ...],
        context: Context,
        owner: Owner,
        origin: Origin | None = None,
    ) -> None:
        self._fn = fn
        self._args = args
        self._context = context
        self._owner = owner
        self._origin = origin

    def _subject(self) -> object:
        return self._fn

    def _run(self) -> None:
        try:
            result = call(self._context, self._fn, self._args)
        except BaseException as error:
            self._owner.report(error, blame(self, self._fn))
        else:
            if result is not None:
                self._owner.adopt(result, self._context, self)


class Tick(Microtask):
    """A tick in full, for when there is something to say about it."""

    __slots__ = ()
    _kind = "tick"

    def as_entry(self) -> TickEntry:
        return self._run_watched, (), Context(), self._owner

    @trio.lowlevel.enable_ki_protection
    def _run_watched(self) -> None:
        self._owner.drain.run_observed(self)


class Report(Job):
    """Reports an error from a place that must not run users' handlers."""

    __slots__ = ("_error", "_notes", "_origin", "_owner")
    _kind = "microtask"

    def __init__(self, owner: Owner, error: BaseException, notes: tuple[str, ...]) -> None:
        self._owner = owner
        self._origin = None
        self._error = error
        self._notes = notes

    def _subject(self) -> object:
        return "(reports an error)"

    def _run(self) -> None:
        self._owner.report(self._error, self._notes)


class JobChannel(Generic[T]):
    """A memory channel that carries jobs a batch at a time.

    A send and a receive cost ten times an append, so a batch is sent with its
    first job, and later jobs join it for as long as it is not used up.
    """

    __slots__ = ("_receiver", "_sender", "batch", "sent")

    def __init__(self) -> None:
        self._sender, self._receiver = trio.open_memory_channel[deque[T]](math.inf)
        self.batch: deque[T] = deque()
        self.sent = False

    def send(self) -> None:
        self.sent = True
        self._sender.send_nowait(self.batch)

    def receive(self) -> deque[T]:
        return self._receiver.receive_nowait()


class Drain:
    def __init__(self, flusher: Flusher, on_endless: Callable[[], object]) -> None:
        self.flusher = flusher
        self._on_endless = on_endless
        self.ticks: JobChannel[TickEntry] = JobChannel()
        self.microtasks: JobChannel[Job] = JobChannel()
        self.rejections: list[Promise[Any]] = []
        self.flushes: dict[Job, None] = {}
        self.reviews: dict[Owner, None] = {}
        self.observers: tuple[Observer, ...] = ()
        self.ticks_run = self.microtasks_run = 0

        self.busy = False
        self.blocked = False
        self.attended = False  # A phase's task is mid-step, and will run us itself.
        self.phase_bed = Bed()
        self.ending = False
        self.closed = False

        self._in_progress: JobChannel[Any] | None = None
        self._batch: deque[Any] = deque()
        self._budget: int | None = None
        self._step: Work | None = None
        self._bed = Bed()
        self._yielding = False
        self._yields = 0
        self._chains: ChainCounter | None = None

    def is_running_code(self) -> bool:
        """Whether the caller is a callback, a job or a task in its turn, not a plain task."""
        if self.blocked:
            return self.flusher.stepping is self
        return self.attended or self._in_progress is not None

    # Queuing

    def extends_chain(self, context: Context) -> bool:
        """Whether a stopped scope may queue one more job, to run in `context`."""
        self._chains = self._chains or ChainCounter()
        return self._chains.admits(context)

    def add_tick(self, entry: TickEntry) -> None:
        self.ticks.batch.append(entry)
        if not self.ticks.sent:
            self.ticks.send()
            self.request()

    def add_microtask(self, job: Job) -> None:
        channel = self.microtasks
        channel.batch.append(job)
        if self.observers:
            self.tell_queued(job)
        if not channel.sent:
            channel.send()
            self.request()

    def add_rejection(self, promise: Promise[Any]) -> None:
        if not self.closed:
            self.rejections.append(promise)
            self.request()

    def add_review(self, owner: Owner) -> None:
        self.reviews[owner] = None
        self.request()

    def request(self) -> None:
        if self.busy:
            return
        self.busy = True
        if self.closed:
            self.run()  # No user code is left: only promises passing on their outcomes.
        elif not self.attended:
            self._enlist()

    def _enlist(self) -> None:
        self.flusher.waiting[self] = None
        self.flusher.install()
        self._bed.wake()

    async def supply_steps(self) -> None:
        """Make sure that a step, and so a flush, follows every request."""
        while self.busy or not self.ending:
            if self._yielding:
                self._yielding = False
                await trio.lowlevel.cancel_shielded_checkpoint()
                self.step_begins(None)
            if self in self.flusher.waiting:
                await trio.lowlevel.cancel_shielded_checkpoint()
            else:
                await self._bed.sleep()
        self.closed = True

    # Running

    def run(self) -> None:
        ticks, microtasks = self.ticks, self.microtasks
        while self.busy and not self.blocked:
            if self._in_progress is None:
                if ticks.sent or microtasks.sent:
                    self._in_progress = ticks if ticks.sent else microtasks
                    self._batch = self._in_progress.receive()
                else:
                    self._run_afterwards()
                    continue
            if self._budget is None:
                self._budget = len(ticks.batch) + len(microtasks.batch) + CHAIN_LIMIT
            if self._in_progress is ticks:
                self._budget = self._run_ticks(self._batch, self._budget)
            else:
                self._budget = self._run_microtasks(self._batch, self._budget)
            if self.blocked:
                return
            if self._batch:
                self._yield_to_trio()
            else:
                self._in_progress.sent = False
                self._in_progress = None

    def _run_ticks(self, batch: deque[TickEntry], budget: int) -> int:
        turns = repeat(None, budget)  # Counts down without making an int each time.
        while batch and length_hint(turns):
            first = batch[0]
            try:
                result = call_ticks(batch, turns)
            except BaseException as error:
                # Ctrl-C can also strike just after the last one.
                tick = Tick(*(batch.popleft() if batch else first))
                tick._owner.report(error, blame(tick, tick._fn))
            else:
                if result is not None:
                    tick = Tick(*batch.popleft())
                    tick._owner.adopt(result, tick._context, tick)
        left = length_hint(turns)
        self.ticks_run += budget - left
        return left

    def _run_microtasks(self, batch: deque[Job], budget: int) -> int:
        turns = repeat(None, budget)
        for _ in turns if batch else ():
            job = batch.popleft()
            if self.observers and not job._only_wakes_a_task():
                self.run_observed(job)
            else:
                job._run()
            if not batch or self.blocked:
                break
        left = length_hint(turns)
        self.microtasks_run += budget - left
        return left

    def _run_afterwards(self) -> None:
        if self.rejections or self.flushes:
            # These, too, can make an endless chain.
            if self._budget == 0:
                self._yield_to_trio()
                return
            self._budget = (self._budget or CHAIN_LIMIT) - 1
        if self.rejections:
            rejections, self.rejections = self.rejections, []
            for promise in rejections:
                promise._report_if_unhandled()
        elif self.flushes:
            job = next(iter(self.flushes))
            del self.flushes[job]
            job._run()
        elif self.reviews:
            reviews, self.reviews = self.reviews, {}
            for owner in reviews:
                owner.review()
        else:
            self.busy = False
            self._budget = self._chains = None
            self._yields = 0
            self.phase_bed.wake()
            if self.ending:
                self._bed.wake()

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
            self._bed.wake()

    def _see_stopped_scopes_out(self) -> None:
        """Another scope's chain may never end, and must not trap these, or their errors."""
        ticks, microtasks = self.ticks.batch, self.microtasks.batch
        other_ticks, other_jobs = [], []
        while (ticks or microtasks) and not self.blocked:
            if ticks and ticks[0][-1].stopped:
                Tick(*ticks.popleft())._run()
            elif ticks:
                other_ticks.append(ticks.popleft())
            elif microtasks[0]._owner.stopped:
                self._run_microtasks(microtasks, 1)
            else:
                other_jobs.append(microtasks.popleft())
        ticks.extendleft(reversed(other_ticks))
        microtasks.extendleft(reversed(other_jobs))
        if self.blocked:
            return
        rejections, self.rejections = self.rejections, []
        for promise in rejections:
            if promise._owner.stopped:
                promise._report_if_unhandled()
            else:
                self.rejections.append(promise)
        self._on_endless()
        if len(ticks) + len(microtasks) > len(other_ticks) + len(other_jobs):
            return
        for owner in [owner for owner in self.reviews if owner.stopped]:
            del self.reviews[owner]
            owner.review()

    # Waiting for one step of a task

    def step_begins(self, work: Work | None) -> None:
        """Called by the task for which the drain is blocked, as its step begins."""
        self.busy = self.blocked = True
        self.flusher.stepping = self
        self.flusher.install()
        if self.observers and work is not None:
            self._step = work
            for observer in self.observers:
                observer.started(work)

    def step_ended(self) -> None:
        self.blocked = False
        if self._step is not None:
            work, self._step = self._step, None
            for observer in self.observers:
                observer.finished(work)
        # Carrying on from here saves a pass of trio's scheduler. But the current task is
        # parked or dead by now, which is no place for users' code.
        if self._next_is_ours():
            self.run()
        else:
            self._enlist()

    def _next_is_ours(self) -> bool:
        jobs = self.microtasks.batch
        if self.ticks.batch and not (jobs and self._in_progress is self.microtasks):
            return False
        if jobs:
            return self._budget != 0 and jobs[0]._only_wakes_a_task()
        return not (self.rejections or self.reviews or (self.flushes and self._budget == 0))

    # Observers

    def tell_queued(self, work: Work) -> None:
        for observer in self.observers:
            observer.queued(work)

    def run_observed(self, job: Job) -> None:
        observers = self.observers
        for observer in observers:
            observer.started(job)
        job._run()
        for observer in observers:
            observer.finished(job)

    def fire_observed(self, handle: Handle) -> None:
        observers = self.observers
        for observer in observers:
            observer.started(handle)
        handle._fire(handle._fn)  # type: ignore[arg-type]
        for observer in observers:
            observer.finished(handle)
