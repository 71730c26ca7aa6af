"""The inside of a scope: what it owns, how it hears of cancellation, and how it ends.

A scope's nursery has a *keeper* task asleep in it. The keeper holds the nursery open, and
trio calls its abort function from inside any `cancel()` that reaches it, which is how a
scope hears of cancellation at once. Each step towards the end is taken by `check_done`, when
the drain is done.
"""

from __future__ import annotations

import threading
from collections import deque
from types import CoroutineType, NoneType
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar
from weakref import WeakKeyDictionary, ref

import trio
from trio.lowlevel import Abort, enable_ki_protection, wait_task_rescheduled

from ..._trio_internals.tasks import mark_cancellation_caught
from ..base.errors import ScopeClosedError
from ..base.origins import own_task
from ..base.parking import ParkingSpot
from ..base.safety import check_stack_room
from ..base.tracebacks import add_notes
from .lifecycle import CANCELLED, CLOSED, FINISHED, OPEN, TRANSITIONS, Change

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Coroutine, Iterable
    from contextvars import Context, Token

    from .error_handlers import ErrorHandlers
    from .handle import Handle
    from .loop_state import LoopState
    from .work import Job, Work

T = TypeVar("T")


class ScopeRegistry:
    def __init__(self) -> None:
        self.active: dict[ScopeState, None] = {}
        self.external: dict[ScopeState, None] = {}
        self.out_of_work: dict[ScopeState, None] = {}
        self.cancelling: deque[ScopeState] = deque()
        self.lock = threading.RLock()
        self.inbound_calls = 0


class ScopeState:
    """A scope that has its keeper from first to last: a loop's root, or an `open_scope`."""

    __slots__ = (
        *("registry", "loop", "queues", "drain", "ticks", "microtasks"),
        *("_nursery", "cancel_scope", "parent", "root", "_handlers", "_is_external"),
        *("public", "context_token", "state", "fast_thread", "handles", "refs"),
        *("suspended", "_waiting_thens", "inbound_calls", "_errors"),
        *("listening", "_keeper_wanted", "_keeper", "_raise_cancel"),
    )

    def __init__(
        self,
        loop: LoopState,
        nursery: trio.Nursery | None,
        parent: ScopeState | None,
        handlers: ErrorHandlers | None = None,
        *,
        is_external: bool = False,
    ) -> None:
        self.registry = loop.scopes
        self.loop = loop
        self.queues = loop.queues
        self.drain = drain = loop.drain
        self.ticks = drain.ticks
        self.microtasks = drain.microtasks
        # Weakly, or a task that restarts itself would keep all its earlier selves alive.
        self._nursery: Callable[[], trio.Nursery | None] = ref(nursery) if nursery else NoneType
        self.cancel_scope = trio.CancelScope() if nursery is None else nursery.cancel_scope
        self.parent = parent
        self.root: ScopeState = self if parent is None else parent.root
        self._handlers = handlers
        self._is_external = is_external
        self.public: Callable[[], Any] = NoneType  # A weak reference to its `Scope`.
        self.context_token: Token[ScopeState] | None = None  # While its block has it current.

        self.state = OPEN
        self.fast_thread: int | None = None
        self.handles: dict[Handle, None] = {}
        self.refs = 0  # Ref'd handles, and whatever else has called `hold`.
        self.suspended: dict[Job, None] | None = None  # Async functions.
        self._waiting_thens: WeakKeyDictionary[Job, None] | None = None
        self.inbound_calls = 0  # On their way from other threads. Under the registry's lock.
        self._errors: list[BaseException] | None = None

        self.listening = False  # The keeper is asleep, so no cancellation can go unheard.
        self._keeper_wanted = False
        self._keeper = ParkingSpot()
        self._raise_cancel: trio.lowlevel.RaiseCancelT | None = None

    @property
    def nursery(self) -> trio.Nursery | None:
        return self._nursery()

    # State

    def _change(self, change: Change) -> bool:
        """The only place that sets `state`. Returns whether that made a difference."""
        before = self.state
        self.state = TRANSITIONS[change].get(before, before)
        self.fast_thread = None
        return self.state is not before

    def choose_path(self) -> None:
        fast = self.listening and self.state is OPEN and not self.loop.tracks_origins
        self.fast_thread = self.loop.thread if fast else None

    @property
    def stopped(self) -> bool:
        return self.state is not OPEN

    def has_exited(self) -> bool:
        """Safe to ask from any thread."""
        return self.state is FINISHED or self.state > CANCELLED

    # Scheduling

    def check_usable(self) -> None:
        if not self.loop.ended:
            self.loop.check_thread()
        if self.state is CLOSED or self.loop.ended:
            self._refuse()

    def check_can_schedule(self) -> None:
        """The general path of anything that schedules begins here."""
        self.check_usable()
        check_stack_room()

    def check_can_set_timeout(self) -> None:
        """`check_can_schedule`, for a handle whose cancellation nobody could be waiting for."""
        self.check_can_schedule()

    def _refuse(self) -> NoReturn:
        raise ScopeClosedError(
            "this scope has exited. Schedule on one that is still open, such as "
            "loop.root_scope, or open another with phasetrio.open_scope()"
        )

    def may_queue_job(self, context: Context) -> bool:
        return self.state is OPEN or self.drain.may_extend_chain(context)

    def add_ref(self) -> None:
        self.refs += 1

    def drop_ref(self, refs: int = 1) -> None:
        self.refs -= refs
        if self.refs:
            return
        if self.state is OPEN:
            # Like a Node process, a scope sees its iteration out.
            self.registry.out_of_work[self] = None
            self.loop.wake()
        else:
            self.drain.check_done_later(self)

    def spawn_if_async(self, result: object, context: Context, work: Work) -> Any:
        """Spawn what an ``async def`` callback returned."""
        if type(result) is not CoroutineType:
            return None
        return self.loop.start_task(self, result, context.copy(), work)

    def add_waiting_then(self, then: Job) -> None:
        """Note a handler that waits, weakly: its promise may be garbage long before we exit."""
        if self._waiting_thens is None:
            self._waiting_thens = WeakKeyDictionary()
        self._waiting_thens[then] = None

    def has_waiters(self) -> bool:
        return bool(self.suspended or self._waiting_thens)

    # For scopes whose keeper comes and goes

    def wake_keeper(self) -> None:
        """Get a keeper if there is none, for work that skips `check_can_schedule`."""

    async def listen(self) -> None:
        """Take a step towards `listening`."""
        await trio.lowlevel.cancel_shielded_checkpoint()

    def notice_closing(self) -> None:
        """Catch up on an end that was missed while not listening."""

    def notice_cancellation(self) -> None:
        """Catch up on a cancellation of our own cancel scope, likewise."""

    def wrap_task(self, coroutine: Coroutine[Any, Any, T]) -> Awaitable[T]:
        """What a task should await in order to run `coroutine`."""
        return coroutine

    def may_run_handlers(self) -> bool:
        """Whether a `then` handler may run."""
        self.wake_keeper()
        return self.state <= CANCELLED

    # Errors

    def report(self, error: BaseException, notes: Iterable[str] = ()) -> None:
        self.loop.notify_raised(error)
        self._handle_error(error, notes, None)

    def report_rejection(self, error: BaseException, promise: object, notes: Iterable[str]) -> None:
        for observer in self.loop.observers:
            observer.unhandled(error)
        self._handle_error(error, notes, promise)

    def _handle_error(self, error: BaseException, notes: Iterable[str], promise: object) -> None:
        add_notes(error, notes)
        scope = self.nearest_open()
        if scope._handlers is None or not scope._handlers.handle(scope, error, promise):
            scope.fail(error)

    def fail(self, error: BaseException) -> None:
        self.nearest_open()._take_error(error)

    def _take_error(self, error: BaseException) -> None:
        self._errors = self._errors or []
        self._errors.append(error)
        self.cancel_scope.cancel()
        self.cancel()

    def pop_errors(self) -> list[BaseException]:
        errors, self._errors = self._errors, None
        return errors or []

    def nearest_open(self) -> ScopeState:
        scope = self
        while scope.parent is not None and not scope._can_take_error():
            scope = scope.parent
        return scope

    def _can_take_error(self) -> bool:
        return self.state is not CLOSED

    # The keeper

    def register(self) -> None:
        """Join the registry. A scope outside the loop's block then holds the loop open."""
        registry, root = self.registry, self.root
        registry.active[self] = None
        if self._is_external and self not in registry.external:
            registry.external[self] = None
            root.refs += 1
            # Too late to be evicted with the others. A scope inside one of them is clean-up.
            if root.state >= CANCELLED and self.parent is root:
                self.force_cancel()

    def want_keeper(self) -> None:
        self.register()
        self._keeper_wanted = True

    def _dismiss_keeper(self) -> None:
        self._keeper_wanted = self.listening = False
        self.fast_thread = None
        self._keeper.unpark()
        if self in self.registry.external:
            del self.registry.external[self]
            self.root.drop_ref()

    @own_task
    @enable_ki_protection
    async def keep(self, when_listening: ParkingSpot | None = None) -> None:
        try:
            if when_listening is not None:
                when_listening.unpark()
                when_listening = None
            while self._keeper_wanted and self._keeper_may_sleep():
                self.listening = True
                self.choose_path()
                self._keeper.take()  # Not `park`, whose frame every open scope would hold.
                await wait_task_rescheduled(self._hear_cancellation)
            self._keeper_left()
        except BaseException as error:
            self._keeper.leave()
            self.loop.crash(error)
            raise
        raise_cancel, self._raise_cancel = self._raise_cancel, None
        if self.cancel_scope.cancel_called:
            mark_cancellation_caught(self.cancel_scope)
        elif raise_cancel is not None:
            raise_cancel()
        else:
            await trio.lowlevel.checkpoint_if_cancelled()

    def _hear_cancellation(self, raise_cancel: trio.lowlevel.RaiseCancelT) -> Abort:
        try:
            self._raise_cancel = raise_cancel
            self.cancel()
        except BaseException as error:  # It would corrupt trio's own state.
            self.loop.crash(error)
        return Abort.FAILED

    def _keeper_may_sleep(self) -> bool:
        return True

    def _keeper_left(self) -> None:
        """The keeper is about to end."""

    # Ending

    def body_ended(self) -> None:
        """Give up the hold that a block has for its body."""
        self.loop.wake_if_crashed()
        self.refs -= 1
        self._check_done_soon()

    def _check_done_soon(self) -> None:
        if not self.drain.is_done() or not (self.refs or self._is_quiet()):
            self.drain.check_done_later(self)  # Its jobs may yet change what is ref'd.
        else:
            self.check_done()  # With nothing to wait for, this saves a pass of trio's scheduler.

    def _is_quiet(self) -> bool:
        busy = self.handles or self.suspended or not self.drain.is_done()
        return not busy and self.parent is not None

    def cancel(self) -> None:
        """Runs inside trio's cancellation machinery, so it must run no user code."""
        if not self._change(Change.CANCEL):
            return
        # Stopping cancels tasks, and so the scopes inside them: a queue keeps the stack flat.
        queue = self.registry.cancelling
        queue.append(self)
        if len(queue) == 1:
            while queue:
                queue[0]._stop()
                queue.popleft()

    def force_cancel(self) -> None:
        self.cancel_scope.cancel()

    def _stop(self) -> None:
        self.refs += 1  # So that the last handle to go asks for no check_done.
        self.loop.register_immediates()
        for handle in list(self.handles):
            handle.cancel()
        if self.state is CANCELLED:
            if self.inbound_calls:
                with self.registry.lock:
                    self.inbound_calls = 0  # They are dropped as they arrive.
            self._abandon_suspended()
            if self.parent is None:
                # Nothing else would end them, and the loop cannot end before they do.
                for external in list(self.registry.external):
                    external.force_cancel()
        self.refs -= 1
        if not self.refs:
            self._stopped_with_no_refs()

    def _stopped_with_no_refs(self) -> None:
        self.drain.check_done_later(self)

    def check_done(self) -> None:
        if self.refs or self not in self.registry.active:
            return
        if self.state is OPEN:
            self._finish()
        elif not self.handles:
            self._finalize()

    def _finish(self) -> None:
        """Nothing ref'd is left."""
        with self.registry.lock:
            if self.inbound_calls:
                return
            self._change(Change.RAN_OUT_OF_WORK)
        if self._is_quiet():
            self._finalize()
        else:
            self._stop()

    def _finalize(self) -> None:
        if self.parent is None and not self._is_last():
            return
        self._change(Change.LAST_HANDLE_LEFT)
        self._abandon_thens()
        if self.suspended:
            self._abandon_suspended()
            self.drain.check_done_later(self)
        else:
            self.close()

    def _is_last(self) -> bool:
        """The root ends last, and then the loop does."""
        with self.registry.lock:
            if len(self.registry.active) == 1 and not self.registry.inbound_calls:
                self._change(Change.LAST_HANDLE_LEFT)
                return True
        for scope in list(self.registry.active):
            if not scope.stopped:
                scope._root_is_waiting()
        return False

    def _root_is_waiting(self) -> None:
        """The root has stopped, and waits for this scope."""

    def _abandon_suspended(self) -> None:
        for async_call in list(self.suspended or ()):
            async_call._abandon()

    def _abandon_thens(self) -> None:
        if self._waiting_thens is not None:
            thens, self._waiting_thens = self._waiting_thens, None
            for then in list(thens):
                then._abandon()

    def close(self) -> None:
        self._change(Change.CLOSE)
        self._abandon_thens()
        self._dismiss_keeper()
        self._unregister()
        if self.parent is None:
            self.loop.end()

    def _unregister(self) -> None:
        self.registry.active.pop(self, None)
        root = self.root
        if root.state is not OPEN and root is not self:
            self.drain.check_done_later(root)

    def forget_block(self) -> None:
        """After the exit, keep no other exited scope alive."""
        self._nursery, self._handlers = NoneType, None
        self.skip_exited_parents()

    def skip_exited_parents(self) -> None:
        parent = self.parent
        while parent is not None and parent.parent is not None and parent.nursery is None:
            self.parent = parent = parent.parent
