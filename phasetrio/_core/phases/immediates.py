"""Immediates, and the check phase's queue.

Adding a handle to its scope's `handles`, and removing it again, is a fifth of the cost of an
immediate. And most immediates have run before anybody looks there. So a new one counts as a ref,
but is not *registered* in `handles` until somebody needs that: to cancel or unref one, to stop a
scope, or to list handles. Then we register all of them, so the unregistered ones are always the
newest, at the end of the queue.
"""

from __future__ import annotations

from contextvars import copy_context
from threading import get_ident
from typing import TYPE_CHECKING, Self, TypeVarTuple, final

from trio.lowlevel import enable_ki_protection

from ..base.calling import call, check_callable
from ..base.kinds import Phase, WorkKind
from ..scheduling.current import scope_here
from ..scheduling.drain import IN_PHASE
from ..scheduling.handle import NO_CONTEXT, Handle

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from ..scheduling.loop_state import LoopState


Ts = TypeVarTuple("Ts")

# Removing one immediate from the middle of a list is slow. So cancelled ones stay in the queue
# until there are this many, and it is then rebuilt without them.
_MAX_CANCELLED = 64

_CHECK = Phase.CHECK


@enable_ki_protection
def set_immediate(fn: Callable[[*Ts], object], *args: *Ts) -> Immediate:
    """Call ``fn(*args)`` once the loop has next looked for I/O, in its check phase.

    Every task that is ready to run now takes a step first, so this can batch their requests.
    """
    handle: Immediate = Immediate()
    handle._scope = scope = scope_here()
    handle._fn = fn
    handle._args = args
    handle._context = copy_context()
    handle._refd = True
    handle._registered = False
    if scope.fast_thread == get_ident() and callable(fn) and scope.loop.sleep_scope is None:
        scope.queues[ImmediateQueue].waiting.append(handle)  # The fast path of `_start`.
        scope.refs += 1
        return handle
    check_callable(fn)
    scope.check_can_schedule()
    return handle._start()


@final
class Immediate(Handle):
    """A callback for the check phase. Made by `set_immediate`."""

    __slots__ = ("_registered",)
    _kind = WorkKind.IMMEDIATE

    _registered: bool

    __init__ = object.__init__  # `set_immediate` fills the slots in, to save a call.

    @property
    def active(self) -> bool:
        """Whether the callback is still going to run."""
        return self._fn is not None

    @enable_ki_protection
    def cancel(self) -> None:
        """Make sure that the callback does not start, and free it and its arguments."""
        self._ensure_registered()
        super().cancel()

    @enable_ki_protection
    def unref(self) -> Self:
        """Let the scope exit, and let the loop wait for I/O, without running this first."""
        self._ensure_registered()
        return super().unref()

    def has_ref(self) -> bool:
        """Whether this is ref'd and has yet to start."""
        return self._refd and self._fn is not None

    def _ensure_registered(self) -> None:
        if not self._registered and self._fn is not None:
            self._scope.loop.check_thread()
            self._scope.queues[ImmediateQueue].register_all()

    def _register(self) -> None:
        self._scope.refs += 1

    def _enqueue(self) -> None:
        self._scope.queues[ImmediateQueue].waiting.append(self)
        self._scope.loop.wake()

    def _withdraw(self) -> None:
        self._scope.queues[ImmediateQueue].note_cancelled()


class ImmediateQueue:
    """It uses lists. A deque would raise if a finalizer added to it while we were iterating."""

    def __init__(self, loop: LoopState) -> None:
        self._drain = loop.drain
        self._loop = loop
        self._stopwatch = loop.clock.stopwatch
        self.waiting: list[Immediate] = []
        self._batch: list[Immediate] = []
        self._unrun = iter(self._batch)
        self._first_slow: Immediate | None = None
        self._cancelled = 0

    def unregistered(self) -> list[Immediate]:
        """Safe to ask from any thread."""
        return _unregistered_tail(self._batch) + _unregistered_tail(self.waiting)

    def register_all(self) -> None:
        if self.waiting or self._batch:
            for handle in self.unregistered():
                _add_to_scope(handle)

    def note_cancelled(self) -> None:
        self._cancelled += 1
        count = len(self.waiting)
        if self._cancelled > _MAX_CANCELLED + count // 2:
            self._cancelled = 0
            self.waiting[:count] = [each for each in self.waiting[:count] if each._fn is not None]

    def keeps_poll_awake(self) -> bool:
        for handle in self.waiting:  # noqa: SIM110 - `any` is slower, and this is asked often.
            if handle._refd and handle._fn is not None:
                return True
        return False

    def begin_phase(self) -> None:
        self._batch, self.waiting = self.waiting, []
        self._unrun = iter(self._batch)

    def run_fast(self) -> bool:
        """Run immediates for as long as none needs the checks in `Dispatcher.serve`.

        Returns False if one does, or the drain has to wait. The caller must then serve `rest`.
        """
        drain, stopwatch, slice_ends = self._drain, self._stopwatch, self._loop.slice_ends
        served = 0
        for handle in self._unrun:
            scope = handle._scope
            if (
                handle._registered
                or drain.state is not IN_PHASE
                or scope.fast_thread is None
                or (served and stopwatch() >= slice_ends)
            ):
                self._first_slow = handle
                break
            fn = handle._fn
            handle._fn = None
            served += 1
            try:
                result = call(handle._context, fn, handle._args)  # type: ignore[arg-type]
            except BaseException as error:
                scope.report(error, handle._error_notes(fn))
            else:
                if result is not None:
                    scope.spawn_if_async(result, handle._context, handle)
            if scope.refs > 1:
                scope.refs -= 1
            else:
                scope.drop_ref()
            handle._args = ()
            handle._context = NO_CONTEXT
            if drain.state is not IN_PHASE:
                drain.enter_phase()
        self._loop.meter.callbacks[_CHECK] += served
        return self._first_slow is None and drain.state is IN_PHASE

    def rest(self) -> Iterator[Immediate]:
        """Yield each immediate that needs the general path, and run the others directly."""
        while (handle := self._first_slow or next(self._unrun, None)) is not None:
            self._first_slow = None
            _add_to_scope(handle)
            yield handle
            if self._stopwatch() < self._loop.slice_ends:
                self.run_fast()
        self._batch = []


def _unregistered_tail(queue: list[Immediate]) -> list[Immediate]:
    tail = []
    for handle in reversed(queue):
        if handle._registered or handle._fn is None:
            break
        tail.append(handle)
    return tail[::-1]


def _add_to_scope(handle: Immediate) -> None:
    if not handle._registered:
        handle._registered = True
        handle._scope.handles[handle] = None
