"""`next_tick` and `queue_microtask`, and the jobs that they queue."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context, copy_context
from threading import get_ident
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVarTuple

import attrs
from trio.lowlevel import enable_ki_protection

from ..base.calling import call, check_callable
from ..base.kinds import WorkKind
from ..base.origins import Origin, find_origin
from .current import scope_here
from .work import Job

if TYPE_CHECKING:
    from .scope import ScopeState

Ts = TypeVarTuple("Ts")

# Ticks are the hottest path, and an object is slow to make. So a queued tick is a bare tuple.
TickEntry: TypeAlias = tuple[Callable[..., object], tuple[Any, ...], Context, "ScopeState"]


@enable_ki_protection
def next_tick(fn: Callable[[*Ts], object], *args: *Ts) -> None:
    """Call ``fn(*args)`` when the current callback returns, or at the task's next checkpoint.

    Ticks run before timers, immediates and I/O. They also run before promise handlers, unless one
    of those queued the tick. A tick cannot be cancelled.
    """
    scope = scope_here()
    if scope.fast_thread == get_ident() and callable(fn):  # The fast path of `queue_tick`.
        ticks = scope.ticks
        if not ticks.sent:
            scope.drain.send(ticks)
        ticks.batch.append((fn, args, copy_context(), scope))
    else:
        check_callable(fn)
        scope.check_can_schedule()
        queue_tick(scope, fn, args, copy_context())


def queue_tick(
    scope: ScopeState, fn: Callable[..., object], args: tuple[Any, ...], context: Context
) -> None:
    loop = scope.loop
    entry: TickEntry = fn, args, context, scope
    with loop.crash_on_error:
        if loop.tracks_origins:
            tick = Tick(*entry, find_origin())
            loop.notify_queued(tick)
            entry = tick.run_observed, (), Context(), scope
        if scope.may_queue_job(context):
            scope.drain.add_tick(entry)


@enable_ki_protection
def queue_microtask(fn: Callable[[*Ts], object], *args: *Ts) -> None:
    """Call ``fn(*args)`` after the ticks, in the same queue as promise handlers."""
    scope = scope_here()
    context, origin = copy_context(), None
    if scope.fast_thread != get_ident() or not callable(fn):
        check_callable(fn)
        scope.check_can_schedule()
        if not scope.may_queue_job(context):
            return
        origin = scope.loop.origin_here()
    scope.drain.add_microtask(Microtask(fn, args, context, scope, origin))


@attrs.define(eq=False, weakref_slot=False)
class Microtask(Job):
    _kind = WorkKind.MICROTASK

    _fn: Callable[..., object]
    _args: tuple[Any, ...]
    _context: Context
    _scope: ScopeState
    _origin: Origin | None = None

    def _subject(self) -> object:
        return self._fn

    def _run(self) -> None:
        try:
            result = call(self._context, self._fn, self._args)
        except BaseException as error:
            self.failed(error)
        else:
            if result is not None:
                self.returned(result)

    def failed(self, error: BaseException) -> None:
        self._scope.report(error, self._error_notes(self._fn))

    def returned(self, result: object) -> None:
        self._scope.spawn_if_async(result, self._context, self)


class Tick(Microtask):
    """A tick as an object. One is made only for observers, an error or an async function."""

    __slots__ = ()
    _kind = WorkKind.TICK

    @enable_ki_protection
    def run_observed(self) -> None:
        loop = self._scope.loop
        try:
            loop.run_observed(self, self._run)
        except BaseException as error:  # It is ours, but the drain would report it as the user's.
            loop.crash(error)


@attrs.define(eq=False)
class Report(Job):
    """Reports an error later, for code that must not call the user's ``on_error`` itself."""

    _kind = WorkKind.MICROTASK

    _scope: ScopeState
    _error: BaseException
    _notes: tuple[str, ...]
    _origin: Origin | None = None

    def _subject(self) -> object:
        return "(reports an error)"

    def _run(self) -> None:
        self._scope.report(self._error, self._notes)
