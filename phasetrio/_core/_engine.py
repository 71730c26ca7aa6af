"""The inside of a loop: a task and a nursery for each phase, and the order they run in."""

from __future__ import annotations

import threading
from collections import deque
from typing import TYPE_CHECKING, Any, TypeAlias
from weakref import WeakKeyDictionary, WeakValueDictionary

import trio
from trio.lowlevel import cancel_shielded_checkpoint, enable_ki_protection

from ._clock import Clock
from ._current import gate_for_this_thread
from ._drain import Drain
from ._errors import NoLoopError
from ._immediates import Immediates
from ._instruments import Solitude, run_instruments
from ._observing import OBSERVERS, Observer, Origin, own_task
from ._poller import Poller
from ._statistics import Meter, SlowCallbackLogger
from ._time import NEVER, SECOND, Nanos
from ._timers import Timers
from ._token import Phase, PhaseToken

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    from ._handles import Handle
    from ._loop import Loop
    from ._options import LoopOptions
    from ._owner import Owner
    from ._promise import Promise

# What one phase has to run. None asks for a drain and nothing else.
Batch: TypeAlias = "Iterable[Handle | None]"

MAIN, TIMERS, PENDING, IDLE, PREPARE, POLL, CHECK, CLOSE = Phase

# A long phase gives other tasks a turn this often, in seconds.
_TURN = 0.005


class Engine:
    public: Loop
    root: Owner

    def __init__(self, options: LoopOptions) -> None:
        self.options = options
        self.state = self
        self.debug = options.debug
        self.watched = options.debug  # Scheduling takes the slow path, and notes its origin.
        self.thread = threading.get_ident()
        self.gate = gate_for_this_thread()
        self.lock = threading.RLock()
        self.trio_token = trio.lowlevel.current_trio_token()
        self.seconds = trio.lowlevel.current_clock().current_time
        self.clock = Clock()
        self.meter = Meter(self.seconds())
        flusher, wake_log, self.nursery_watch = run_instruments()

        self.token = PhaseToken()
        self.phase = MAIN
        self.iteration = 0
        self.ended = False
        self.nurseries: dict[Phase, trio.Nursery] = {}
        self.nap: trio.CancelScope | None = None
        self.turn_ends = 0.0
        self.startup = options.startup

        self.drain = Drain(flusher, self._close_despite_chain)
        self.timers = Timers(self)
        self.pending: dict[Handle, None] = {}
        self.idle: dict[Handle, None] = {}
        self.prepare: dict[Handle, None] = {}
        self.poller = Poller(options.poll_limit)
        self.immediates = Immediates(self)
        self.closing: dict[Handle, None] = {}
        self.thread_jobs = 0
        self.origins: WeakKeyDictionary[Handle, Origin] = WeakKeyDictionary()

        self.owners: dict[Owner, None] = {}
        self.guests: dict[Owner, None] = {}  # Scopes outside the loop's block, holding it open.
        self.departing: dict[Owner, None] = {}  # Scopes that ran out of ref'd work.
        self.cancelling: deque[Owner] = deque()
        self.lodgers: WeakValueDictionary[trio.Nursery, Owner] = WeakValueDictionary()

        self._lent: WeakKeyDictionary[Promise[Any], None] = WeakKeyDictionary()
        self._host = trio.lowlevel.current_task()
        self._outer_nurseries = self._host.child_nurseries
        self._solitude = Solitude(wake_log)
        self._batch: Batch = ()
        self._itinerary = self._iterations()

    def _iterations(self) -> Iterator[tuple[Phase, Batch]]:
        """Node's diagram. A phase with nothing to do is skipped, to save a pass of trio's."""
        while not self.ended:
            self.iteration += 1
            if self.timers.alarm_has_rung():
                yield TIMERS, self.timers.due()
            if self.departing and self.iteration > 1:
                self._see_scopes_out()  # Node, too, looks for signs of life only here.
            if self.pending:
                batch, self.pending = self.pending, {}
                yield PENDING, batch
            if self.idle:
                yield IDLE, list(self.idle)
            if self.prepare:
                yield PREPARE, list(self.prepare)
            if self.may_sleep() or self.poller.has_work():
                yield POLL, ()
            if self.immediates.waiting:
                self.immediates.begin_phase()
                yield CHECK, ()
            if self.closing:
                batch, self.closing = self.closing, {}
                yield CLOSE, batch

    # The tasks

    @own_task
    @enable_ki_protection
    async def run(self, on_ready: Callable[[], object]) -> None:
        self.drain.flusher.loops += 1
        self.drain.flusher.engines[self] = None
        try:
            # Shielded, so that close callbacks still run under cancellation.
            with trio.CancelScope(shield=True):
                async with trio.open_nursery() as nursery:
                    for phase in Phase:
                        nursery.start_soon(self._run_phase, phase, on_ready, name=phase.value)
                    await self.drain.supply_steps()
        finally:
            self._solitude.end()
            self.poller.close()
            del self.drain.flusher.engines[self]
            self.drain.flusher.loops -= 1
            if not self.drain.flusher.loops:
                self.drain.flusher.uninstall()
            for observer in self.drain.observers:
                observer.ended(self)

    @own_task
    @enable_ki_protection
    async def _run_phase(self, phase: Phase, on_ready: Callable[[], object]) -> None:
        async with trio.open_nursery() as self.nurseries[phase]:
            if len(self.nurseries) == len(Phase):
                on_ready()
            await self.token.wait(phase)
            while self.token.holder is phase:
                self.turn_ends = self.clock.stopwatch() + _TURN
                if phase is CHECK:
                    await self._check()
                elif phase is POLL:
                    await self._serve(await self._poll())
                elif phase is MAIN:
                    await self._start_up()
                else:
                    await self._serve(self._batch)
                following = next(self._itinerary, None)
                if following is None:
                    self.token.retire()
                    break
                self.phase, self._batch = following
                if phase is CHECK and self.phase is not CHECK:
                    self._solitude.end()
                await self.token.pass_to(self.phase)

    async def _start_up(self) -> None:
        """Let the main script drain, then wait for any timer that is about to be due."""
        await self._make_way(None)
        limit = self.timers.now() + round(self.startup * SECOND)
        while self.startup and (until := self.timers.last_deadline_by(limit)) > self.timers.now():
            await self._sleep(until, trio.sleep_forever)
        await self._make_way(None)

    async def _poll(self) -> Batch:
        ready = self.poller.collect()
        while not ready and self.may_sleep() and self.timers.alarm > self.timers.now():
            await self._sleep(self.timers.alarm, self.poller.wait)
            ready = self.poller.collect()
        return ready

    async def _check(self) -> None:
        """The check phase. While nothing else has work, also the iterations that follow."""
        immediates, solitude, stopwatch = self.immediates, self._solitude, self.clock.stopwatch
        timers, poller, recent = self.timers, self.poller, solitude.recent
        while True:
            if not (recent[0] is recent[1] is solitude.task):
                solitude.doubt()
                await cancel_shielded_checkpoint()
                self.turn_ends = stopwatch() + _TURN
            if not immediates.sprint():
                await self._serve(immediates.remainder())
            waiting = immediates.waiting
            if (
                self.watched
                or not waiting
                or waiting[0]._enrolled  # And so perhaps cancelled or unref'd.
                or (self.closing or self.departing or self.pending or self.idle or self.prepare)
                or (timers.alarm is not NEVER and timers.alarm_has_rung())
                or ((poller.polled or poller.completions) and poller.has_work())
            ):
                return
            self.iteration += 1
            immediates.begin_phase()
            await cancel_shielded_checkpoint()
            self.turn_ends = stopwatch() + _TURN

    async def _serve(self, batch: Batch) -> None:
        """Run one phase's callbacks, with a drain before each and after the last."""
        drain, stopwatch = self.drain, self.clock.stopwatch
        drain.attended = True
        served = 0
        for handle in batch:
            if drain.busy:
                drain.run()
                if drain.busy:
                    await self._make_way(handle)
            if handle is None:
                continue
            if handle._owner.deaf:
                await self._make_way(handle)
            if stopwatch() >= self.turn_ends:
                await self._make_way(handle, give_turn=True)
                self.turn_ends = stopwatch() + _TURN
            if handle._is_due():
                served += 1
                if drain.observers:
                    drain.fire_observed(handle)
                else:
                    handle._fire(handle._fn)  # type: ignore[arg-type]
        self.meter.callbacks[self.phase] += served
        if drain.busy:
            await self._make_way(None)
        drain.attended = False

    async def _make_way(self, handle: Handle | None, *, give_turn: bool = False) -> None:
        """Return when the drain is done, and `handle`'s scope can hear of cancellation."""
        drain = self.drain
        attended = drain.attended
        drain.run()
        drain.attended = False
        if give_turn:
            await cancel_shielded_checkpoint()
        while True:
            if drain.busy:
                await drain.phase_bed.sleep()
            elif handle is not None and handle._owner.deaf and not handle._owner.stopped:
                if handle._fn is None:
                    break
                await handle._owner.listen()
            else:
                break
        drain.attended = attended

    # Sleeping

    def may_sleep(self) -> bool:
        for immediate in self.immediates.waiting:
            if immediate._refd and immediate._fn is not None:
                return False
        if self.pending or self.idle or self.closing or self.ended:
            return False
        return all(owner.refs for owner in self.departing)

    async def _sleep(self, until: Nanos, wait: Callable[[], Any]) -> None:
        meter = self.meter
        meter.asleep_since = self.seconds()
        with trio.CancelScope(deadline=self.clock.deadline_for(until)) as self.nap:
            await wait()
        self.nap = None
        meter.idle_time += self.seconds() - meter.asleep_since
        meter.asleep_since = None
        self.turn_ends = self.clock.stopwatch() + _TURN

    def wake(self) -> None:
        """Make a sleeping loop look again at what it has to do."""
        if self.nap is not None:
            nap, self.nap = self.nap, None
            nap.cancel()

    # Scopes

    def _see_scopes_out(self) -> None:
        departing, self.departing = self.departing, {}
        for owner in departing:
            owner.review()

    def _close_despite_chain(self) -> None:
        """Run cancelled scopes' close callbacks, for which an endless drain leaves no phase.

        Otherwise a chain in one scope would stop a deadline or Ctrl-C from ending another.
        """
        handles = [each for owner in self.owners if owner.cancelled for each in owner.handles]
        phase, self.phase = self.phase, CLOSE
        for handle in handles:
            if handle._kind == "close" and handle._is_due():
                self.closing.pop(handle, None)
                self.meter.callbacks[CLOSE] += 1
                self.drain.fire_observed(handle)
        self.phase = phase

    def encloses(self, nursery: trio.Nursery) -> bool:
        """Whether a nursery is inside the loop's own ``async with`` block."""
        around: trio.Nursery | None = nursery
        while around is not None and around.parent_task is not self._host:
            around = around.parent_task.parent_nursery
        return around is not None and around not in self._outer_nurseries

    @enable_ki_protection
    def handles(self) -> list[Handle]:
        self.immediates.enrol_all()
        for owner in list(self.owners):
            owner.notice_closing()
        return [handle for owner in self.owners for handle in owner.handles if handle.active]

    def lend(self, promise: Promise[Any]) -> None:
        """Note a pending promise whose waiter may outlive the loop."""
        if self.ended:
            promise._abort("the promise's loop ended before it settled")
        else:
            self._lent[promise] = None

    def end(self) -> None:
        self.ended = self.drain.ending = True
        self.meter.ended_at = self.seconds()
        for promise in list(self._lent):
            self.lend(promise)
        self.wake()

    # Threads

    def runs_here(self) -> bool:
        return not self.ended and self.thread == threading.get_ident()

    def check_thread(self) -> None:
        if self.thread != threading.get_ident():
            raise NoLoopError(
                "this loop runs on another thread. From here, use "
                "scope.call_threadsafe(fn, *args), and schedule from inside fn"
            )

    def count_thread_job(self, change: int) -> None:
        self.thread_jobs += change
        for observer in self.drain.observers:
            observer.thread_jobs_changed(self)

    # Observers

    def attach_observers(self) -> None:
        for observer in OBSERVERS.get():
            self.observe(observer)
        if self.options.slow_callback is not None:
            self.observe(SlowCallbackLogger(self.options.slow_callback))

    def observe(self, observer: Observer) -> None:
        self._set_observers((*self.drain.observers, observer))
        observer.opened(self)

    def stop_observing(self, observer: Observer) -> None:
        self._set_observers(tuple(each for each in self.drain.observers if each is not observer))

    def _set_observers(self, observers: tuple[Observer, ...]) -> None:
        self.drain.observers = observers
        self.watched = self.debug or bool(observers)
        for owner in self.owners:
            owner.choose_path()


LoopState: TypeAlias = Engine
