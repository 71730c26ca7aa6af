"""The inside of a scope: what it owns, how it hears of cancellation, and how it ends.

A scope's nursery has a *keeper* task asleep in it. The keeper holds the nursery open, and
trio calls its abort function from inside any `cancel()` that reaches it, which is how a
scope hears of cancellation at once. Each step towards the end is taken by `review`, when
the drain is done.
"""

from __future__ import annotations

from types import CoroutineType, NoneType
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar
from weakref import WeakKeyDictionary, ref

import trio
from trio.lowlevel import Abort, enable_ki_protection, wait_task_rescheduled

from ..._trio_internals.tasks import mark_cancellation_caught
from ..base.errors import ScopeClosedError
from ..base.fast_path import SLOW
from ..base.origins import own_task
from ..base.parking import ParkingSpot
from ..base.safety import check_stack_room
from ..base.tracebacks import add_notes
from .current import CURRENT, NO_SCOPE
from .lifecycle import CANCELLED, CLOSED, FINISHED, OPEN, TRANSITIONS, Change

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Coroutine, Iterable
    from contextvars import Context

    from ..base.work import Work
    from .error_handlers import ErrorHandlers
    from .roster import Abortable, Roster, StartedTask

T = TypeVar("T")


class Owner:
    """A scope that has its keeper from first to last: a loop's root, or an `open_scope`."""

    __slots__ = (
        *("roster", "loop", "queues", "drain", "ticks", "microtasks"),
        *("_nursery", "cancel_scope", "parent", "root", "_handlers", "_is_outsider"),
        *("public", "context_token", "state", "fast_lock", "handles", "refs"),
        *("suspended", "_waiting_thens", "inbound_calls", "_errors"),
        *("listening", "_keeper_wanted", "_keeper", "_raise_cancel"),
    )

    def __init__(
        self,
        roster: Roster[Owner],
        nursery: trio.Nursery | None,
        parent: Owner | None,
        handlers: ErrorHandlers | None = None,
        *,
        is_outsider: bool = False,
    ) -> None:
        self.roster = roster
        self.loop = roster.loop
        self.queues = roster.queues
        self.drain = drain = roster.drain
        self.ticks = drain.ticks
        self.microtasks = drain.microtasks
        # Weakly, or a task that restarts itself would keep all its earlier selves alive.
        self._nursery: Callable[[], trio.Nursery | None] = ref(nursery) if nursery else NoneType
        self.cancel_scope = trio.CancelScope() if nursery is None else nursery.cancel_scope
        self.parent = parent
        self.root: Owner = self if parent is None else parent.root
        self._handlers = handlers
        self._is_outsider = is_outsider
        self.public: Callable[[], Any] = NoneType  # A weak reference to its `Scope`.
        self.context_token: object = None  # While its block has it current.

        self.state = OPEN
        self.fast_lock = SLOW
        self.handles: dict[Any, None] = {}  # Each is a `Handle`.
        self.refs = 0  # Ref'd handles, and whatever else has called `hold`.
        self.suspended: dict[Abortable, None] | None = None  # Async functions.
        self._waiting_thens: WeakKeyDictionary[Abortable, None] | None = None
        self.inbound_calls = 0  # On their way from other threads. Under the roster's lock.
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
        self.fast_lock = SLOW
        return self.state is not before

    def choose_path(self) -> None:
        fast = self.listening and self.state is OPEN and not self.loop.watched
        self.fast_lock = self.loop.fast_lock if fast else SLOW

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

    def admit(self) -> None:
        """The general path of anything that schedules begins here."""
        self.check_usable()
        check_stack_room()

    def admit_timeout(self) -> None:
        """`admit`, for a handle whose cancellation nobody could be waiting for."""
        self.admit()

    def _refuse(self) -> NoReturn:
        raise ScopeClosedError(
            "this scope has exited. Schedule on one that is still open, such as "
            "loop.root_scope, or open another with phasetrio.open_scope()"
        )

    def hold(self) -> None:
        self.refs += 1

    def let_go(self, refs: int = 1) -> None:
        self.refs -= refs
        if self.refs:
            return
        if self.state is OPEN:
            # Like a Node process, a scope sees its iteration out.
            self.roster.out_of_work[self] = None
            self.loop.wake()
        else:
            self.drain.add_review(self)

    def adopt(self, result: object, context: Context, work: Work) -> StartedTask | None:
        """Spawn what an ``async def`` callback returned."""
        if type(result) is not CoroutineType:
            return None
        task: StartedTask = self.roster.start_task(self, result, context.copy(), work)
        return task

    def remember(self, then: Abortable) -> None:
        """Note a handler that waits, weakly: its promise may be garbage long before we exit."""
        if self._waiting_thens is None:
            self._waiting_thens = WeakKeyDictionary()
        self._waiting_thens[then] = None

    def has_waiters(self) -> bool:
        return bool(self.suspended or self._waiting_thens)

    # For scopes whose keeper comes and goes

    def wake_keeper(self) -> None:
        """Get a keeper if there is none, for work that comes without passing `admit`."""

    async def listen(self) -> None:
        """Take a step towards `listening`."""
        await trio.lowlevel.cancel_shielded_checkpoint()

    def notice_closing(self) -> None:
        """Catch up on an end that was missed while not listening."""

    def notice_cancellation(self) -> None:
        """Catch up on a cancellation of our own cancel scope, likewise."""

    def supervise(self, coroutine: Coroutine[Any, Any, T]) -> Awaitable[T]:
        """What a task should await in order to run `coroutine`."""
        return coroutine

    def may_react(self) -> bool:
        """Whether a `then` handler may run."""
        self.wake_keeper()
        return self.state <= CANCELLED

    # Errors

    def report(self, error: BaseException, notes: Iterable[str] = ()) -> None:
        self.loop.tell_raised(error)
        self._hand_over(error, notes, None)

    def report_rejection(self, error: BaseException, promise: object, notes: Iterable[str]) -> None:
        for observer in self.loop.observers:
            observer.unhandled(error)
        self._hand_over(error, notes, promise)

    def _hand_over(self, error: BaseException, notes: Iterable[str], promise: object) -> None:
        add_notes(error, notes)
        owner = self.nearest_open()
        if owner._handlers is None or not owner._handlers.consult(owner, error, promise):
            owner.fail(error)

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

    def nearest_open(self) -> Owner:
        owner = self
        while owner.parent is not None and not owner._can_take_error():
            owner = owner.parent
        return owner

    def _can_take_error(self) -> bool:
        return self.state is not CLOSED

    # The keeper

    def register(self) -> None:
        """Join the roster. A scope outside the loop's block then holds the loop open."""
        roster, root = self.roster, self.root
        roster.active[self] = None
        if self._is_outsider and self not in roster.outsiders:
            roster.outsiders[self] = None
            root.refs += 1
            # Too late to be evicted with the others. A scope inside one of them is clean-up.
            if root.state >= CANCELLED and self.parent is root:
                self.evict()

    def want_keeper(self) -> None:
        self.register()
        self._keeper_wanted = True

    def _dismiss_keeper(self) -> None:
        self._keeper_wanted = self.listening = False
        self.fast_lock = SLOW
        self._keeper.unpark()
        if self in self.roster.outsiders:
            del self.roster.outsiders[self]
            self.root.let_go()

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
            self.loop.guard.crash(error)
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
            self.loop.guard.crash(error)
        return Abort.FAILED

    def _keeper_may_sleep(self) -> bool:
        return True

    def _keeper_left(self) -> None:
        """The keeper is about to end."""

    # Ending

    def body_ended(self) -> None:
        """Give up the hold that a block has for its body."""
        if self.loop.guard.errors:
            self.loop.guard.wake_loop()
        self.refs -= 1
        self._review_soon()

    def _review_soon(self) -> None:
        if self.drain.busy or not (self.refs or self._is_quiet()):
            self.drain.add_review(self)  # Its jobs may yet change what is ref'd.
        else:
            self.review()  # With nothing to wait for, this saves a pass of trio's scheduler.

    def _is_quiet(self) -> bool:
        busy = self.handles or self.suspended or self.drain.busy
        return not busy and self.parent is not None

    def cancel(self) -> None:
        """Runs inside trio's cancellation machinery, so it must run no user code."""
        if not self._change(Change.CANCEL):
            return
        # Stopping cancels tasks, and so the scopes inside them: a queue keeps the stack flat.
        queue = self.roster.cancelling
        queue.append(self)
        if len(queue) == 1:
            while queue:
                queue[0]._stop()
                queue.popleft()

    def evict(self) -> None:
        self.cancel_scope.cancel()

    def _stop(self) -> None:
        self.refs += 1  # So that the last handle to go asks for no review.
        self.roster.list_all_handles()
        for handle in list(self.handles):
            handle.cancel()
        if self.state is CANCELLED:
            if self.inbound_calls:
                with self.roster.lock:
                    self.inbound_calls = 0  # They are dropped as they arrive.
            self._abandon_suspended()
            if self.parent is None:
                # Nothing else would end them, and the loop cannot end before they do.
                for outsider in list(self.roster.outsiders):
                    outsider.evict()
        self.refs -= 1
        if not self.refs:
            self._stopped_with_no_refs()

    def _stopped_with_no_refs(self) -> None:
        self.drain.add_review(self)

    def review(self) -> None:
        if self.refs or self not in self.roster.active:
            return
        if self.state is OPEN:
            self._retire()
        elif not self.handles:
            self._wind_up()

    def _retire(self) -> None:
        """Nothing ref'd is left."""
        with self.roster.lock:
            if self.inbound_calls:
                return
            self._change(Change.RAN_OUT_OF_WORK)
        if self._is_quiet():
            self._wind_up()
        else:
            self._stop()

    def _wind_up(self) -> None:
        if self.parent is None and not self._is_last():
            return
        self._change(Change.LAST_HANDLE_LEFT)
        self._abandon_thens()
        if self.suspended:
            self._abandon_suspended()
            self.drain.add_review(self)
        else:
            self.close()

    def _is_last(self) -> bool:
        """The root ends last, and then the loop does."""
        with self.roster.lock:
            if len(self.roster.active) == 1 and not self.roster.inbound_calls:
                self._change(Change.LAST_HANDLE_LEFT)
                return True
        for owner in list(self.roster.active):
            if not owner.stopped:
                owner._outlasted_root()
        return False

    def _outlasted_root(self) -> None:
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
            self.roster.end_waits()

    def _unregister(self) -> None:
        self.roster.active.pop(self, None)
        root = self.root
        if root.state is not OPEN and root is not self:
            self.drain.add_review(root)

    def forget_block(self) -> None:
        """After the exit, keep no other exited scope alive."""
        self._nursery, self._handlers = NoneType, None
        self.skip_exited_parents()

    def skip_exited_parents(self) -> None:
        parent = self.parent
        while parent is not None and parent.parent is not None and parent.nursery is None:
            self.parent = parent = parent.parent


# Bound once: on an imported name, `CURRENT.get()` builds a method object at every call.
unchecked_owner: Callable[[], Owner] = CURRENT.get


def current_owner() -> Owner:
    owner = unchecked_owner()
    owner.check_usable()
    return owner


def live_owner() -> Owner | None:
    """The current scope, closed or not, if its loop is running on this thread."""
    owner = unchecked_owner()
    return owner if owner is not NO_SCOPE and owner.loop.runs_here() else None
