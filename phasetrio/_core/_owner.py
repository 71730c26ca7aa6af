"""The inside of a scope: what it owns, how it hears of cancellation, and how it ends.

Each scope has a nursery with a *keeper* task asleep in it. The keeper holds the
nursery open, and trio calls its abort function from inside any `cancel()` that
reaches it, which is how a scope hears of cancellation at once.

A scope ends in steps, each taken by `review` when the drain is done:

1. *stopped*, by cancellation or because nothing is ref'd: its handles are cancelled,
   and new ones are dead. Close callbacks, tasks and jobs play out.
2. *sealed*: `then` handlers are skipped, and whatever still waits is aborted.
3. *closed*: the keeper leaves, and scheduling is an error.
"""

from __future__ import annotations

from contextvars import Context, copy_context
from types import CoroutineType
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

import trio
from trio.lowlevel import enable_ki_protection

from ._current import CURRENT, SHUT, call
from ._errors import ScopeClosedError, add_notes, hide_our_frames
from ._handles import NO_CONTEXT
from ._observing import name_of, own_task
from ._tasks import Task, start_task
from ._token import Bed

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Coroutine, Iterable

    from ._async_function import AsyncCall
    from ._engine import Engine
    from ._handles import Handle
    from ._observing import Work
    from ._promise import Promise, Then
    from ._scope import Scope

T = TypeVar("T")

ErrorHandler: TypeAlias = "Callable[[Exception], object]"
RejectionHandler: TypeAlias = "Callable[[Exception, Promise[Any]], object]"


class Owner:
    """A scope whose nursery is an ``async with`` block of its own."""

    public: Scope

    def __init__(
        self,
        engine: Engine,
        nursery: trio.Nursery,
        parent: Owner | None,
        on_error: ErrorHandler | None = None,
        on_unhandled_rejection: RejectionHandler | None = None,
    ) -> None:
        self.engine = engine
        self.drain = engine.drain
        self.ticks = engine.drain.ticks
        self.microtasks = engine.drain.microtasks
        self.nursery = nursery
        self.parent = parent
        self.on_error = on_error
        self.on_unhandled_rejection = on_unhandled_rejection
        has_handlers = on_error is not None or on_unhandled_rejection is not None
        self._handler_context = copy_context() if has_handlers else NO_CONTEXT

        self.handles: dict[Handle, None] = {}
        self.refs = 0  # Ref'd handles, and whatever else has called `hold`.
        self.suspended: dict[AsyncCall[Any], None] = {}
        self.waiting_thens: WeakKeyDictionary[Then[Any], None] | None = None
        self.inbound = 0  # Calls on their way from other threads. Under the engine's lock.
        self.errors: list[BaseException] = []

        # The loop's own while scheduling needs no check and nobody watches, else shut.
        # Asking whether the calling thread holds it is all that a fast path has to do.
        self.gate = SHUT
        self.deaf = True  # No keeper is asleep, so a cancellation may have gone unheard.
        self.cancelled = self.stopped = self.sealed = self.closed = False

        self._is_guest = parent is not None and not engine.encloses(nursery)
        self._keeper_bed = Bed()
        self._keeper_wanted = False

    # Scheduling

    def check_usable(self) -> None:
        if not self.engine.ended:
            self.engine.check_thread()
        if self.closed or self.engine.ended:
            self._refuse()

    def has_exited(self) -> bool:
        """Safe to ask from any thread."""
        return self.closed or (self.stopped and not self.cancelled)

    def admit(self) -> None:
        """The slow path of anything that schedules."""
        self.check_usable()

    def _refuse(self) -> NoReturn:
        raise ScopeClosedError(
            "this scope has exited. Schedule on one that is still open, such as "
            "loop.root_scope, or open another with phasetrio.open_scope()"
        )

    def choose_path(self) -> None:
        slow = self.deaf or self.stopped or self.engine.watched
        self.gate = SHUT if slow else self.engine.gate

    def release(self, handle: Handle) -> None:
        del self.handles[handle]
        if handle._refd:
            self.refs -= 1
        if not self.refs:
            self._ran_dry()

    def hold(self) -> None:
        self.refs += 1

    def let_go(self) -> None:
        self.refs -= 1
        if not self.refs:
            self._ran_dry()

    def _ran_dry(self) -> None:
        if self.stopped:
            self.drain.add_review(self)
        else:
            # Like a Node process, a scope sees its iteration out.
            self.engine.departing[self] = None
            self.engine.wake()

    def adopt(self, result: object, context: Context, work: Work) -> Task[Any] | None:
        """Spawn what an ``async def`` callback returned."""
        if not isinstance(result, CoroutineType):
            return None
        return start_task(self, result, context.copy(), work)

    def spawn_coroutine(self, coroutine: Coroutine[Any, Any, T], context: Context) -> Task[T]:
        return start_task(self, coroutine, context)

    def supervise(self, coroutine: Coroutine[Any, Any, T]) -> Awaitable[T]:
        """What a task should await in order to run `coroutine`."""
        return coroutine

    async def listen(self) -> None:
        """Take a step towards no longer being deaf."""
        await trio.lowlevel.cancel_shielded_checkpoint()

    def rouse(self) -> None:
        """Get a keeper if there is none, for work that comes without passing `admit`."""

    def notice_closing(self) -> None:
        """Catch up on an end that was missed while deaf."""

    def may_react(self) -> bool:
        """Whether a `then` handler may run."""
        return not self.sealed

    def remember(self, then: Then[Any]) -> None:
        """Note a handler that waits, weakly: its promise may be garbage long before we exit."""
        if self.waiting_thens is None:
            self.waiting_thens = WeakKeyDictionary()
        self.waiting_thens[then] = None

    # Errors

    def report(self, error: BaseException, notes: Iterable[str] = ()) -> None:
        for observer in self.drain.observers:
            observer.raised(error)
        self._deliver(error, notes)

    def _deliver(self, error: BaseException, notes: Iterable[str] = ()) -> None:
        owner = self._nearest_open()
        add_notes(error, notes)
        if owner.on_error is not None and isinstance(error, Exception):
            owner._consult(owner.on_error, error)
        else:
            owner.fail(error)

    def report_rejection(
        self, error: BaseException, promise: Promise[Any], notes: Iterable[str]
    ) -> None:
        for observer in self.drain.observers:
            observer.unhandled(error)
        owner = self._nearest_open()
        add_notes(error, notes)
        if owner.on_unhandled_rejection is not None and isinstance(error, Exception):
            owner._consult(owner.on_unhandled_rejection, error, promise)
        else:
            owner._deliver(error)

    def fail(self, error: BaseException) -> None:
        owner = self._nearest_open()
        owner.errors.append(error)
        owner.nursery.cancel_scope.cancel()
        owner.cancel()

    def _nearest_open(self) -> Owner:
        owner = self
        while owner.parent is not None and not owner._can_raise():
            owner = owner.parent
        return owner

    def _can_raise(self) -> bool:
        return not self.closed

    def _consult(self, handler: Callable[..., object], error: Exception, *args: object) -> None:
        # A handler's own error goes past the handlers, or one could feed itself for ever.
        def handler_failed(failure: BaseException) -> None:
            add_notes(failure, [f"Raised by the error handler {name_of(handler)}"])
            self.fail(failure)

        hide_our_frames(error)
        context = self._handler_context.copy()
        context.run(CURRENT.set, self)
        try:
            result = call(context, handler, (error, *args))
        except BaseException as failure:
            handler_failed(failure)
        else:
            if isinstance(result, CoroutineType) and self.closed:
                result.close()  # The loop has ended, and can run no task.
                self.fail(error)
            elif isinstance(result, CoroutineType):
                start_task(self, result, context, on_failure=handler_failed)

    # The keeper

    def start_keeper(self, on_first_step: Callable[[], object] = lambda: None) -> None:
        self.nursery.start_soon(self._keep, on_first_step, name="phasetrio scope")
        self._want_keeper()

    def _want_keeper(self) -> None:
        self._keeper_wanted = True
        self.engine.owners[self] = None
        if self._is_guest and self not in self.engine.guests:
            self.engine.guests[self] = None
            self.engine.root.hold()
            # Too late to be evicted with the others. A scope inside one of them is clean-up.
            if self.engine.root.cancelled and self.parent is self.engine.root:
                self._evict()

    def _dismiss_keeper(self) -> None:
        self._keeper_wanted = False
        self._keeper_bed.wake()
        self.deaf = True
        self.choose_path()
        if self in self.engine.guests:
            del self.engine.guests[self]
            self.engine.root.let_go()

    @own_task
    @enable_ki_protection
    async def _keep(self, on_first_step: Callable[[], object]) -> None:
        on_first_step()
        del on_first_step  # What a sleeping scope holds, the garbage collector must walk.
        while self._keeper_wanted:
            self.deaf = False
            self.choose_path()
            await self._keeper_bed.sleep_through_cancellation(self.cancel)
        self._keeper_left()
        await trio.lowlevel.checkpoint_if_cancelled()

    def _keeper_left(self) -> None:
        if self.parent is not None:
            del self.public  # Break the cycle, so that all is freed as the block exits.

    # Ending

    def body_ended(self) -> None:
        self.refs -= 1
        busy = self.refs or self.handles or self.suspended or self.drain.busy
        if not busy and self.parent is not None and self._stop_taking_calls():
            self._wind_up()  # With nothing to wait for, this saves a pass of trio's scheduler.
        else:
            self.drain.add_review(self)

    def cancel(self) -> None:
        """Runs inside trio's cancellation machinery, so it must run no user code."""
        if self.cancelled:
            return
        self.cancelled = True
        # Stopping cancels tasks, and so the scopes inside them: a queue keeps the stack flat.
        queue = self.engine.cancelling
        queue.append(self)
        if len(queue) == 1:
            while queue:
                queue[0]._stop()
                queue.popleft()

    def _stop(self) -> None:
        self.stopped = True
        self.choose_path()
        self.engine.immediates.enrol_all()
        for handle in list(self.handles):
            handle.cancel()
        if self.cancelled:
            self._abort_suspended()
            if self.parent is None:
                # Nothing else would end them, and the loop cannot end before they do.
                for guest in list(self.engine.guests):
                    guest._evict()
        self.drain.add_review(self)

    def _evict(self) -> None:
        self.nursery.cancel_scope.cancel()

    def _abort_suspended(self) -> None:
        for suspended in list(self.suspended):
            suspended._interrupt()

    def review(self) -> None:
        if self.refs or self not in self.engine.owners:
            return
        if not self.stopped:
            self._retire()
        elif not self.handles:
            self._wind_up()

    def _retire(self) -> None:
        if self._stop_taking_calls():
            self._stop()

    def _stop_taking_calls(self) -> bool:
        with self.engine.lock:
            self.stopped = self.stopped or not self.inbound
        return self.stopped

    def _wind_up(self) -> None:
        if self.parent is None and len(self.engine.owners) > 1:
            for owner in list(self.engine.owners):
                if not owner.stopped:
                    owner._outlasted_root()
            return
        self.sealed = True
        waiting_thens, self.waiting_thens = self.waiting_thens, None
        for then in list(waiting_thens or ()):
            then._give_up()
        if self.suspended:
            self._abort_suspended()
            self.drain.add_review(self)
            return
        self.closed = True
        self._dismiss_keeper()
        self._unregister()
        if self.parent is None:
            self.engine.end()

    def _outlasted_root(self) -> None:
        # `Nursery.start` can carry a block out of the loop's, where no cancellation reaches.
        if self.engine.root.cancelled and not self.engine.encloses(self.nursery):
            self._evict()

    def _unregister(self) -> None:
        del self.engine.owners[self]
        root = self.engine.root
        if root.stopped and root is not self:
            self.drain.add_review(root)
