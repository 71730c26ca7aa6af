"""`ScopeState`: the inside of a `Scope`. It owns handles, takes their errors, and decides its end.

A nursery waits for its tasks, and a scope must wait for its callbacks in the same way. It counts
*refs*: one for each ref'd handle, and one for the body of its block. Its cancel watcher holds the
nursery open meanwhile (see `cancel_watcher.py`), so the block exits when the scope stops that task.

The obvious moment to stop it is when the count reaches zero, but that is too soon::

    set_timeout(lambda: next_tick(set_timeout, print, 1), 1)

The count is zero after the first timer, and then the tick sets another. So reaching zero only
asks for `check_done` to be called later. That takes the scope through `lifecycle.py`'s states:

1. In an open scope with no refs, `_finish` cancels the unref'd handles. A cancellation does the
   same to all the handles, at once, in `cancel`.
2. Cancelled tasks unwind, and close callbacks run. The last to go asks for another check.
3. `_finalize` aborts whatever still waits for a promise, and closes the scope.

This class serves `open_loop` and `open_scope`, whose blocks start the cancel watcher on entry.
`nursery_scope.py` has the subclass for scopes that cannot always have one.
"""

from __future__ import annotations

from types import CoroutineType, NoneType
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar
from weakref import WeakKeyDictionary, ref

import trio

from ..._trio_internals.tasks import is_cancelled
from ..base.errors import ScopeClosedError
from ..base.safety import check_stack_room
from ..base.tracebacks import add_notes
from .cancel_watcher import PARKED, CancelWatcher
from .lifecycle import CANCELLED, CLOSED, FINISHED, OPEN, TRANSITIONS, Change

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Coroutine, Iterable
    from contextvars import Context, Token

    from .error_handlers import ErrorHandlers
    from .handle import Handle
    from .loop_state import LoopState
    from .work import Job, Work

T = TypeVar("T")


class ScopeState:
    __slots__ = (
        *("loop", "queues", "drain", "ticks", "microtasks"),
        *("_nursery", "cancel_scope", "parent", "_is_external", "public", "context_token"),
        *("state", "cancel_watcher", "fast_thread", "_handlers", "_errors"),
        *("handles", "refs", "suspended", "_waiting_thens", "inbound_calls"),
    )

    def __init__(
        self,
        loop: LoopState,
        nursery: trio.Nursery | None,
        parent: ScopeState | None,
        handlers: ErrorHandlers | None = None,
        is_external: bool = False,
    ) -> None:
        self.loop = loop
        # These four are copied from the loop, to save the fast paths a lookup.
        self.queues, self.drain = loop.queues, loop.drain
        self.ticks, self.microtasks = loop.drain.ticks, loop.drain.microtasks

        # A task's context refers to its scope. If that referred to the nursery strongly, a task
        # that restarts itself would keep all of its predecessors alive.
        self._nursery: Callable[[], trio.Nursery | None] = ref(nursery) if nursery else NoneType
        self.cancel_scope = trio.CancelScope() if nursery is None else nursery.cancel_scope
        self.parent = parent  # It takes our errors once we have exited. A loop's root has none.
        self._is_external = is_external  # Its nursery is outside the loop's block.
        self.public: Callable[[], Any] = NoneType  # A weak reference to its `Scope`.
        self.context_token: Token[ScopeState] | None = None  # While its block has it current.

        self.state = OPEN
        self.cancel_watcher = CancelWatcher()
        self.fast_thread: int | None = None  # See `choose_path`.
        self._handlers = handlers
        self._errors: list[BaseException] | None = None

        self.handles: dict[Handle, None] = {}
        self.refs = 0
        self.suspended: dict[Job, None] | None = None  # Async functions that await a promise.
        self._waiting_thens: WeakKeyDictionary[Job, None] | None = None
        self.inbound_calls = 0  # From other threads, and not yet here. See `ScopeRegistry.lock`.

    @property
    def nursery(self) -> trio.Nursery | None:
        return self._nursery()

    @property
    def stopped(self) -> bool:
        return self.state is not OPEN

    def is_cancelled(self) -> bool:
        """This includes a cancellation that we have yet to be told of."""
        return self.state is CANCELLED or bool((nursery := self.nursery) and is_cancelled(nursery))

    def has_exited(self) -> bool:
        """Whether it is too late for a call from another thread. Any thread may ask."""
        return self.state is FINISHED or self.state > CANCELLED

    def _change(self, change: Change) -> bool:
        """The only place that sets `state`. Returns whether that made a difference."""
        before = self.state
        self.state = TRANSITIONS[change].get(before, before)
        self.fast_thread = None
        return self.state is not before

    # Scheduling

    def choose_path(self) -> None:
        """Decide whether scheduling may take its fast paths.

        Before it schedules, the general path checks the thread, the scope's state, the cancel
        watcher and the observers, which together cost more than a tick. So we work out the answer
        here, and a fast path needs one test: ``scope.fast_thread == get_ident()``.
        """
        is_plain = self.state is OPEN and self.cancel_watcher.state is PARKED
        self.fast_thread = self.loop.thread if is_plain and not self.loop.tracks_origins else None

    def check_usable(self) -> None:
        if not self.loop.ended:
            self.loop.check_thread()
        if self.state is CLOSED or self.loop.ended:
            self._raise_closed()

    def check_can_schedule(self) -> None:
        """The general path of anything that schedules begins here."""
        self.check_usable()
        check_stack_room()

    def check_can_set_timeout(self) -> None:
        """The same, for a timeout whose cancellation nothing else could be waiting for."""
        self.check_can_schedule()

    def _raise_closed(self) -> NoReturn:
        raise ScopeClosedError(
            "this scope has exited, so nothing more can be scheduled in it. Use one that is still "
            "open, such as loop.root_scope, or open another with phasetrio.open_nursery(). A "
            "shared object, such as a cache, must be created in a scope that outlasts its callers"
        )

    def may_queue_job(self, context: Context) -> bool:
        """A stopped scope's jobs still run, unless they are an endless chain: see `chains.py`."""
        return self.state is OPEN or self.drain.may_extend_chain(context)

    def may_run_handlers(self) -> bool:
        """Whether a promise may call one of our `then` handlers, or resume an async function."""
        self.ensure_cancel_watcher()
        return self.state <= CANCELLED

    def spawn_if_async(self, result: object, context: Context, work: Work) -> Any:
        """If the callback `work` has returned a coroutine, run that, and return its `Task`."""
        if type(result) is CoroutineType:
            return self.loop.start_task(self, result, context.copy(), work)
        return None

    def add_waiting_then(self, then: Job) -> None:
        """Note a handler to abort at our end. Weakly, since its promise may be dropped first."""
        if self._waiting_thens is None:
            self._waiting_thens = WeakKeyDictionary()
        self._waiting_thens[then] = None

    def add_ref(self) -> None:
        self.refs += 1

    def drop_ref(self, count: int = 1) -> None:
        """An unref'd handle passes 0 as it leaves, since a stopped scope waits for those too."""
        self.refs -= count
        if self.refs:
            return
        if self.state is OPEN:
            # Node decides whether to exit only after the timers phase, and so do we.
            self.loop.scopes.out_of_work[self] = None
            self.loop.wake()
        else:
            self.drain.check_done_later(self)

    # These do nothing here, because our cancel watcher is always parked. See `NurseryScope`.

    def ensure_cancel_watcher(self) -> None: ...
    def prepare_for_callback(self) -> None: ...
    def cancel_watcher_is_parking(self) -> None: ...
    def cancel_watcher_has_left(self) -> None: ...
    def notice_cancellation(self) -> None: ...
    def notice_closing(self) -> None: ...
    def _root_is_waiting(self) -> None: ...

    def wrap_task(self, coroutine: Coroutine[Any, Any, T]) -> Awaitable[T]:
        return coroutine

    # Errors

    def report(self, error: BaseException, notes: Iterable[str] = ()) -> None:
        """Take a callback's error. It goes to ``on_error`` if there is one, or fails the scope."""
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
        """Cancel the scope, and have its block raise `error`."""
        self.nearest_open()._take_error(error)

    def _take_error(self, error: BaseException) -> None:
        self._errors = self._errors or []
        self._errors.append(error)
        self.cancel_scope.cancel()
        self.cancel()  # In case the cancel watcher is not parked.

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

    # Starting

    def register(self) -> None:
        """Become one of the loop's active scopes. An external one then holds the loop open."""
        scopes, root = self.loop.scopes, self.loop.root
        scopes.active[self] = None
        if self._is_external and self not in scopes.external:
            scopes.external[self] = None
            root.refs += 1
            # A cancelled loop has cancelled its external scopes, and this one came too late for
            # that. But a scope that is opened inside one of those is their clean-up, and may run.
            if root.state >= CANCELLED and self.parent is root:
                root.cancel_external(self)

    # Cancellation

    def cancel(self) -> None:
        """The cancel watcher calls this from inside trio's `cancel()`, so it runs no user code."""
        if not self._change(Change.CANCEL):
            return
        # Stopping cancels our tasks, which cancels the scopes inside them, and so on. Recursion
        # could overflow the stack, so the outermost call does all the work, from a queue.
        queue = self.loop.scopes.cancelling
        queue.append(self)
        if len(queue) == 1:
            while queue:
                queue[0]._stop()
                queue.popleft()

    def force_cancel(self) -> None:
        """Cancel this scope because its loop is ending."""
        self.cancel_scope.cancel()

    def cancel_external(self, scope: ScopeState) -> None:
        """We are a root that is cancelled. Trio's cancellation does not reach `scope` from here."""
        scope.force_cancel()

    def _stop(self) -> None:
        """Cancel all that we own. The state has just changed from OPEN, or to CANCELLED."""
        self.refs += 1  # Otherwise each handle that left might ask for `check_done`.
        self.loop.register_immediates()
        for handle in list(self.handles):
            handle.cancel()
        if self.state is CANCELLED:
            if self.inbound_calls:
                with self.loop.scopes.lock:
                    self.inbound_calls = 0  # They will be dropped as they arrive.
            if self.suspended:
                self._abandon_suspended()
            if self is self.loop.root:
                for scope in list(self.loop.scopes.external):  # The loop cannot end before they do.
                    self.cancel_external(scope)
        self.refs -= 1
        if not self.refs:
            self._stopped_with_no_refs()

    def _stopped_with_no_refs(self) -> None:
        self.drain.check_done_later(self)

    # Ending

    def body_ended(self) -> None:
        """Drop the ref that a block holds for its body."""
        self.loop.wake_if_crashed()
        self.refs -= 1
        self._check_done_soon()

    def _check_done_soon(self) -> None:
        if self.drain.is_done() and (self.refs or self._has_nothing_to_stop()):
            self.check_done()  # No job can change the answer, so save a pass of trio's scheduler.
        else:
            self.drain.check_done_later(self)

    def _has_nothing_to_stop(self) -> bool:
        is_empty = not (self.handles or self.suspended)
        return is_empty and self.drain.is_done() and self is not self.loop.root

    def check_done(self) -> None:
        """Take the next step towards the end, unless something still holds us open."""
        if self.refs or self not in self.loop.scopes.active:
            return
        if self.state is OPEN:
            self._finish()
        elif not self.handles:
            self._finalize()

    def _finish(self) -> None:
        with self.loop.scopes.lock:
            if self.inbound_calls:
                return  # When the call has run, it will ask for another check.
            self._change(Change.RAN_OUT_OF_WORK)
        if self._has_nothing_to_stop():
            self._finalize()
        else:
            self._stop()

    def _finalize(self) -> None:
        if self is self.loop.root and not self._is_last():
            return  # Each other scope asks for another check as it unregisters.
        self._change(Change.LAST_HANDLE_LEFT)
        self._abandon_thens()
        if self.suspended:
            self._abandon_suspended()
            self.drain.check_done_later(self)  # They unwind as jobs.
        else:
            self.close()

    def _is_last(self) -> bool:
        """The loop ends with its root, so the root waits for every other scope."""
        scopes = self.loop.scopes
        with scopes.lock:
            if len(scopes.active) == 1 and not scopes.inbound_calls:
                self._change(Change.LAST_HANDLE_LEFT)  # From now on, other threads are refused.
                return True
        for scope in list(scopes.active):
            if not scope.stopped:
                scope._root_is_waiting()
        return False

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
        self._release_nursery()
        self._unregister()
        if self is self.loop.root:
            self.loop.end()

    def _release_nursery(self) -> None:
        """Stop holding our nursery open, and the loop's too."""
        self.fast_thread = None
        self.cancel_watcher.stop()
        if self in self.loop.scopes.external:
            del self.loop.scopes.external[self]
            self.loop.root.drop_ref()

    def _unregister(self) -> None:
        self.loop.scopes.active.pop(self, None)
        root = self.loop.root
        if root.state is not OPEN and root is not self:
            self.drain.check_done_later(root)

    # A task's context can keep a scope alive long after its exit. These two stop that scope
    # from keeping a chain of others alive.

    def forget_block(self) -> None:
        self._nursery, self._handlers = NoneType, None
        self.skip_exited_parents()

    def skip_exited_parents(self) -> None:
        parent = self.parent
        while parent is not None and parent.parent is not None and parent.nursery is None:
            self.parent = parent = parent.parent
