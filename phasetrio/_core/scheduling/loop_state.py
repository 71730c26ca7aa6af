"""`LoopState`: the inside of a `Loop`, which all of its parts share.

It has no task and runs no phase. `loop/running.py` makes one, and has the task that drives it.
"""

from __future__ import annotations

import threading
from collections import deque
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol, TypeVar
from weakref import WeakKeyDictionary

import attrs
import trio

from ..base.clock import Clock
from ..base.errors import NoLoopError
from ..base.kinds import Phase
from ..base.origins import Origin, find_origin
from ..base.parking import ParkingSpot
from ..base.statistics import Meter
from .drain import Drain
from .instruments import this_run
from .phase_tasks import PhaseTasks

if TYPE_CHECKING:
    from collections.abc import Callable

    from .handle import Handle
    from .observer import Observer
    from .scope import ScopeState
    from .work import AnyPromise, Job, Work

Q = TypeVar("Q")


class Queues(Protocol):
    """The phases' queues by class, as in ``queues[TimerQueue]``. It is really a dict."""

    def __getitem__(self, kind: type[Q], /) -> Q: ...


@attrs.define(eq=False)
class ScopeRegistry:
    """The scopes of one loop. The dicts are sets that keep their order."""

    # Those that have a cancel watcher, or anything to cancel.
    active: dict[ScopeState, None] = attrs.Factory(dict)
    # Those outside the loop's block that are holding the loop open.
    external: dict[ScopeState, None] = attrs.Factory(dict)
    # Those whose refs have reached zero. They are checked after the next timers phase.
    out_of_work: dict[ScopeState, None] = attrs.Factory(dict)
    cancelling: deque[ScopeState] = attrs.Factory(deque)  # See `ScopeState.cancel`.
    # Whether a nursery is inside the loop's block, for those that we have had to ask about.
    is_inside: WeakKeyDictionary[trio.Nursery, bool] | None = None

    # A scope could exit between accepting a call from another thread and running it. So the
    # thread counts its call, and the scope checks that count, under this lock.
    lock: threading.RLock = attrs.Factory(threading.RLock)
    inbound_calls: int = 0


@attrs.frozen
class _CrashOnError:
    _loop: LoopState

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            self._loop.crash(error)


class LoopState:
    # Python reads attributes more slowly from an instance dict as large as this would be.
    __slots__ = (
        *("queues", "start_task", "register_immediates", "root", "script_scope", "__weakref__"),
        *("startup", "debug", "is_implicit", "public", "trio_run", "trio_token", "thread"),
        *("clock", "meter", "scopes", "phase_tasks", "loop_task", "drain", "phase", "iteration"),
        *("ended", "sleep_scope", "slice_ends", "next_script", "waiting_tasks", "_shared_promises"),
        *("crashes", "crash_on_error", "observers", "tracks_origins", "origins"),
    )

    # Promises and phases are built on this folder, so it cannot import them. `new_loop` sets these.
    queues: Queues
    start_task: Callable[..., Any]  # `promises.tasks.start_task`
    register_immediates: Callable[[], None]  # `ImmediateQueue.register_all`

    root: ScopeState
    script_scope: ScopeState  # The scope of the main script. It is the root, except in a test.

    def __init__(self, *, startup: float, debug: bool, is_implicit: bool) -> None:
        self.startup = startup
        self.debug = debug
        self.is_implicit = is_implicit  # `open_scope` started it, since there was no loop.
        self.public: Any = None  # Its `Loop`, once somebody has asked for that.

        self.trio_run = this_run()
        self.trio_token = trio.lowlevel.current_trio_token()
        self.thread = threading.get_ident()
        self.clock = Clock()
        self.meter = Meter(self.clock)
        self.scopes = ScopeRegistry()
        self.phase_tasks = PhaseTasks(self)
        self.loop_task = ParkingSpot()  # Where the task "phasetrio loop" waits.
        self.drain = Drain(self)

        self.phase = Phase.MAIN
        self.iteration = 0
        self.ended = False
        self.sleep_scope: trio.CancelScope | None = None  # While it sleeps, or is about to.
        self.slice_ends = 0.0  # By the stopwatch: when a long phase must let other tasks run.
        self.next_script: ParkingSpot | None = None  # A test that waits to start the loop again.

        # A task outside the loop's block can await one of its promises, and so can another
        # loop. They would wait for ever once the loop had ended, so `end` wakes them.
        self.waiting_tasks: dict[Job, None] = {}
        self._shared_promises: WeakKeyDictionary[AnyPromise, None] | None = None

        self.crashes: list[BaseException] = []
        self.crash_on_error = _CrashOnError(self)

        self.observers: tuple[Observer, ...] = ()
        self.tracks_origins = debug  # If so, no fast path is taken.
        self.origins: WeakKeyDictionary[Handle, Origin] | None = None

    def runs_here(self) -> bool:
        return not self.ended and self.thread == threading.get_ident()

    def check_thread(self) -> None:
        if self.thread != threading.get_ident():
            raise NoLoopError(
                "this loop runs on another thread. From here, use "
                "scope.call_threadsafe(fn, *args), and schedule from inside fn"
            )

    def wake(self) -> None:
        """Have poll look for work again. It goes back to sleep if `Dispatcher.may_sleep`."""
        sleep_scope = self.sleep_scope
        if sleep_scope is not None:
            self.sleep_scope = None
            sleep_scope.cancel()

    def share(self, promise: AnyPromise) -> None:
        """Note that another loop is waiting for one of our promises."""
        if self._shared_promises is None:
            self._shared_promises = WeakKeyDictionary()
        self._shared_promises[promise] = None

    def end(self) -> None:
        self.ended = True
        self.meter.note_end()
        self.wake()
        for promise in list(self._shared_promises or ()):
            promise._loop_ended()
        for job in list(self.waiting_tasks):
            job._abandon()

    # Errors in our own code

    def crash(self, error: BaseException) -> None:
        """Shut the loop down, because an error has left one of our changes half done.

        A signal handler can raise in any line of ours. If that happens between adding a handle
        and counting its ref, say, the count is wrong and the scope might never exit. So such
        a change goes inside ``with loop.crash_on_error``. Hot paths use ``try`` and call this,
        which costs nothing until there is an error.

        The caller's stack may be nearly full, so the loop's own task does the shutting down.
        """
        self.crashes.append(error)
        self.wake_if_crashed()

    def wake_if_crashed(self) -> None:
        """`crash` may itself run out of stack, so this is repeated before the loop waits."""
        if self.crashes:
            with suppress(trio.RunFinishedError, OSError):
                self.trio_token.run_sync_soon(self.loop_task.unpark)

    # Observers

    def observe(self, observer: Observer) -> None:
        if observer not in self.observers:
            self._set_observers((*self.observers, observer))
        observer.opened(self)

    def stop_observing(self, observer: Observer) -> None:
        self._set_observers(tuple(each for each in self.observers if each is not observer))

    def _set_observers(self, observers: tuple[Observer, ...]) -> None:
        self.observers = observers
        self.tracks_origins = self.debug or bool(observers)
        for scope in list(self.scopes.active):
            scope.choose_path()

    def origin_here(self) -> Origin | None:
        """The user's line that led to this call, if anybody wants to know."""
        return find_origin() if self.tracks_origins else None

    def notify_queued(self, work: Work) -> None:
        for observer in self.observers:
            observer.queued(work)

    def notify_raised(self, error: BaseException) -> None:
        for observer in self.observers:
            observer.raised(error)

    def run_observed(self, work: Work, run: Callable[..., object], *args: object) -> None:
        observers = self.observers
        for observer in observers:
            observer.started(work)
        run(*args)
        for observer in observers:
            observer.finished(work)
