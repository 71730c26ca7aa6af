"""The inside of a loop: puts its parts together, and is the task that they run under."""

from __future__ import annotations

from contextlib import suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar, cast
from weakref import WeakKeyDictionary

import trio
from trio.lowlevel import enable_ki_protection

from ..base.clock import Clock
from ..base.errors import LOGGER, NoLoopError
from ..base.origins import own_task
from ..base.tracebacks import flat_group
from ..phases.callbacks import (
    CloseQueue,
    IdleQueue,
    PendingQueue,
    PrepareQueue,
    run_close_callbacks_now,
)
from ..phases.dispatcher import Dispatcher
from ..phases.immediates import ImmediateQueue
from ..phases.poller import Poller
from ..phases.threads import ThreadJobs
from ..phases.timer_queue import TimerQueue
from ..promises.tasks import start_task
from ..scheduling.drain import Drain
from ..scheduling.instruments import Flusher
from ..scheduling.loop_state import CrashHandler, LoopState
from ..scheduling.observer import WorkObserver
from ..scheduling.phase_tasks import PhaseTasks
from ..scheduling.registry import Queues, ScopeRegistry
from ..scheduling.scope import ScopeState, live_scope, scope_here
from ..scheduling.task_watch import TaskWatch
from ..scheduling.work import Work
from .crash import shut_down
from .iteration import Iteration
from .seams import SEAMS
from .slow_callbacks import SlowCallbackLogger
from .wake_log import WakeLog, WakeLogReader

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from ..scheduling.handle import Handle
    from .options import LoopOptions


class Observer(WorkObserver[Work]):
    """Hears of a loop's work, and of its beginning and end."""

    # For tools that own the process: a new thread inherits no context, but starts with these.
    everywhere: ClassVar[list[Observer]] = []

    def opened(self, engine: Engine) -> None: ...
    def ended(self, engine: Engine) -> None: ...


# Every loop that opens in this context starts with these.
OBSERVERS: ContextVar[Sequence[Observer]] = ContextVar(
    "phasetrio observers", default=Observer.everywhere
)


class TrioRun:
    """What the loops of one trio run share."""

    def __init__(self) -> None:
        self.engines: dict[Engine, None] = {}
        self.shared: Engine | None = None  # For scopes that are given no other.
        self.flusher = Flusher(self._crash_every_loop)
        self.step_watch = TaskWatch("after_task_step", self._crash_every_loop)
        self.exit_watch = TaskWatch("task_exited", self._crash_every_loop)
        self.wake_log = WakeLog()
        self.nursery_scopes: WeakKeyDictionary[trio.Nursery, tuple[Any, ...]] = WeakKeyDictionary()

    def _crash_every_loop(self, error: BaseException) -> None:
        for engine in self.engines:
            engine.state.guard.crash(error)
        if not self.engines:
            LOGGER.error("An error struck after the last loop had ended", exc_info=error)


_TRIO_RUN = trio.lowlevel.RunVar[TrioRun]("phasetrio")


def this_run() -> TrioRun:
    try:
        return _TRIO_RUN.get()
    except RuntimeError:
        raise NoLoopError(
            "no trio run is on this thread. Get the scope on its nursery's own thread, and "
            "from here use scope.call_threadsafe(fn, *args)"
        ) from None
    except LookupError:
        run = TrioRun()
        _TRIO_RUN.set(run)
        return run


class Engine:
    def __init__(
        self,
        options: LoopOptions,
        make_root: Callable[[ScopeRegistry[ScopeState]], ScopeState],
        *,
        is_implicit: bool = False,
    ) -> None:
        run, guard, seams = this_run(), CrashHandler(), SEAMS.get()()
        self.is_implicit = is_implicit  # `open_scope` started it for want of one.
        self.trio_run = run
        self.phase_tasks = PhaseTasks(guard)
        self.state = LoopState(Clock(), self.phase_tasks, guard, options.startup, options.debug)
        self.drain = drain = Drain(self.state, run.flusher, self._close_despite_chain)

        immediates = ImmediateQueue(drain)
        every_queue = [
            TimerQueue(drain, seams.time_base),
            PendingQueue(),
            IdleQueue(),
            PrepareQueue(),
            Poller(options.poll_limit),
            ThreadJobs(hold=seams.holds_thread_jobs),
            immediates,
            CloseQueue(),
        ]
        queues = cast("Queues", {type(queue): queue for queue in every_queue})
        self.registry: ScopeRegistry[ScopeState] = ScopeRegistry(
            self, self.state, drain, queues, start_task, immediates.list_all
        )
        dispatcher = Dispatcher(self.registry)
        source = seams.ready_source(dispatcher)
        self.iteration = Iteration(self.registry, dispatcher, source, WakeLogReader(run.wake_log))

        self.root = make_root(self.registry)
        self.script_scope = self.root  # The scope of the main script, if there is one.
        self.public: Any = None  # Its `Loop`, once somebody has asked for that.
        self._observers: dict[Observer, None] = {}
        self._own_observers = [] if seams.observer is None else [seams.observer]
        self._slow_callbacks = None
        if options.slow_callback is not None:
            self._slow_callbacks = SlowCallbackLogger(self.state, options.slow_callback)
            self._own_observers.append(self._slow_callbacks)

    def open(self) -> None:
        """Call this in the step that starts `run`."""
        self.trio_run.engines[self] = None
        if self._slow_callbacks is not None:
            trio.lowlevel.add_instrument(self._slow_callbacks)
        self._observers_changed()
        for observer in OBSERVERS.get():
            self.observe(observer)

    @own_task
    @enable_ki_protection
    async def run(self) -> None:
        __tracebackhide__ = True
        guard = self.state.guard
        try:
            async with trio.open_nursery() as nursery:
                nursery.cancel_scope.shield = True  # Close callbacks run under cancellation.
                try:
                    self.phase_tasks.start(nursery, self.iteration.run_phase)
                    await self.drain.supply_steps(only_once=True)  # For the main script.
                    self.phase_tasks.pass_token(self.iteration.first_phase())
                    await self.drain.supply_steps()
                    self.drain.closed = True
                except GeneratorExit:
                    raise  # Trio itself has crashed, and the collector has come for us.
                except BaseException as error:
                    guard.errors.append(error)
                if guard.errors:
                    shut_down(self.root, guard.errors[0])
                    nursery.cancel_scope.cancel()
        except BaseException as error:
            guard.errors.append(error)
        finally:
            self._end()
        if guard.errors and (errors := flat_group(guard.errors).split(trio.Cancelled)[1]):
            raise errors

    def _end(self) -> None:
        self.trio_run.engines.pop(self, None)
        self.registry.queues[Poller].close()
        self.iteration.end()
        self.phase_tasks.forget_tasks()
        if self._slow_callbacks is not None:
            with suppress(KeyError):  # Trio drops an instrument that raises.
                trio.lowlevel.remove_instrument(self._slow_callbacks)
        for observer in list(self._observers):
            observer.ended(self)

    def _close_despite_chain(self) -> None:
        """Otherwise a chain in one scope would stop a deadline or Ctrl-C from ending another."""
        run_close_callbacks_now([scope for scope in list(self.registry.active) if scope.stopped])

    @enable_ki_protection
    def handles(self) -> list[Handle]:
        """Safe to ask from any thread."""
        immediates = self.registry.queues[ImmediateQueue]
        if self.state.runs_here():
            immediates.list_all()
            for scope in list(self.registry.active):
                scope.notice_closing()
        listed = [handle for scope in list(self.registry.active) for handle in list(scope.handles)]
        return [handle for handle in listed + immediates.unlisted() if handle.active]

    # Observers

    def observe(self, observer: Observer) -> None:
        self._observers[observer] = None
        self._observers_changed()
        observer.opened(self)

    def stop_observing(self, observer: Observer) -> None:
        self._observers.pop(observer, None)
        self._observers_changed()

    def _observers_changed(self) -> None:
        self.state.observers = (*self._observers, *self._own_observers)
        self.state.tracks_origins = self.state.debug or bool(self.state.observers)
        for scope in list(self.registry.active):
            scope.choose_path()


def engine_of(scope: ScopeState) -> Engine:
    return cast("Engine", scope.registry.engine)


def live_engine() -> Engine | None:
    """The loop of the current scope, if it is running on this thread."""
    scope = live_scope()
    return None if scope is None else engine_of(scope)


def current_engine() -> Engine:
    engine = live_engine()
    if engine is None:
        scope_here().check_usable()
        raise AssertionError("a scope outlived its loop")
    return engine


def running_engines() -> list[Engine]:
    """Every loop of this trio run, oldest first."""
    return list(this_run().engines)
