"""Immediates, and the check phase's way through them.

Most immediates are set, run and gone before anybody asks about them. So a new one holds
a ref on its scope, but is not *enrolled* in the scope's handles until somebody does ask:
to cancel or unref one, to stop a scope, or to list handles. That is a fifth of its cost.
"""

from __future__ import annotations

from collections import deque
from contextvars import copy_context
from itertools import takewhile
from typing import TYPE_CHECKING, Self, TypeVarTuple, final

from trio.lowlevel import enable_ki_protection

from ._current import call, check_callable, unchecked_owner
from ._handles import NO_CONTEXT, Handle, vetted
from ._observing import blame

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from ._engine import Engine

Ts = TypeVarTuple("Ts")

# This many cancelled immediates may linger in the queue before it is rebuilt without them.
_LITTER = 64


@final
class Immediate(Handle):
    """A callback for the check phase. Made by `set_immediate`."""

    __slots__ = ("_enrolled",)
    _kind = "immediate"

    _enrolled: bool

    __init__ = object.__init__  # `set_immediate` fills the slots in, to save a call.

    @property
    def active(self) -> bool:
        """Whether the callback is still going to run."""
        return self._fn is not None

    @enable_ki_protection
    def cancel(self) -> None:
        """Make sure that the callback does not start, and free it and its arguments."""
        self._enrol()
        super().cancel()

    @enable_ki_protection
    def unref(self) -> Self:
        """Stop holding the scope open, or keeping poll awake."""
        self._enrol()
        return super().unref()

    def has_ref(self) -> bool:
        """Whether this is ref'd and has yet to start."""
        return self._refd and self._fn is not None

    def _enrol(self) -> None:
        if not self._enrolled and self._fn is not None:
            self._owner.engine.check_thread()
            self._owner.engine.immediates.enrol_all()

    def _withdraw(self) -> None:
        self._owner.engine.immediates.note_cancelled()


@enable_ki_protection
def set_immediate(fn: Callable[[*Ts], object], *args: *Ts) -> Immediate:
    """Call ``fn(*args)`` in the next check phase."""
    owner = unchecked_owner()
    fast = owner.gate._is_owned() and callable(fn)
    if not fast:
        check_callable(fn)
        owner.admit()
    handle: Immediate = Immediate()
    handle._owner = owner
    handle._fn = fn
    handle._args = args
    handle._context = copy_context()
    handle._refd = True
    handle._enrolled = False
    owner.refs += 1
    engine = owner.engine
    engine.immediates.waiting.append(handle)
    if engine.nap is not None:
        engine.wake()
    return handle if fast else vetted(handle)


class Immediates:
    __slots__ = ("_cancelled", "_engine", "_running", "served", "waiting")

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.waiting: deque[Immediate] = deque()
        self._running: deque[Immediate] = deque()
        self._cancelled = 0
        self.served = 0  # By `sprint`.

    def enrol_all(self) -> None:
        for queue in (self._running, self.waiting):
            newest = list(takewhile(lambda handle: not handle._enrolled, reversed(queue)))
            for handle in reversed(newest):
                handle._enrolled = True
                handle._owner.handles[handle] = None

    def note_cancelled(self) -> None:
        self._cancelled += 1
        if self._cancelled > _LITTER + len(self.waiting) // 2:
            self.waiting = deque(handle for handle in self.waiting if handle._fn is not None)
            self._cancelled = 0

    def begin_phase(self) -> None:
        self._running, self.waiting = self.waiting, self._running

    def sprint(self) -> bool:
        """Run immediates until one needs the engine's care. Return whether all is done."""
        engine, batch = self._engine, self._running
        drain, stopwatch, turn_ends = engine.drain, engine.clock.stopwatch, engine.turn_ends
        was_attended, drain.attended = drain.attended, True
        served = 0
        while batch and not drain.busy:
            handle = batch.popleft()
            owner = handle._owner
            if handle._enrolled or not owner.gate._is_owned():
                batch.appendleft(handle)
                break
            fn = handle._fn
            handle._fn = None
            served += 1
            try:
                result = call(handle._context, fn, handle._args)  # type: ignore[arg-type]
            except BaseException as error:
                owner.report(error, blame(handle, fn))
            else:
                if result is not None:
                    owner.adopt(result, handle._context, handle)
            handle._args = ()
            handle._context = NO_CONTEXT
            if owner.refs > 1:
                owner.refs -= 1
            else:
                owner.let_go()
            if drain.busy:
                drain.run()
            if batch and stopwatch() >= turn_ends:
                break
        self.served += served
        drain.attended = was_attended
        return not (batch or drain.busy)

    def remainder(self) -> Iterator[Immediate]:
        """Give the engine each one at which a sprint stops."""
        while self._running:
            handle = self._running.popleft()
            if not handle._enrolled:
                handle._enrolled = True
                handle._owner.handles[handle] = None
            yield handle
            if self._engine.clock.stopwatch() < self._engine.turn_ends:
                self.sprint()
