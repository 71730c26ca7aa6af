"""`next_tick` and `queue_microtask`: jobs in the current scope."""

from __future__ import annotations

from contextvars import Context, copy_context
from threading import get_ident
from typing import TYPE_CHECKING, Any, TypeVarTuple

from trio.lowlevel import enable_ki_protection

from ..base.calling import check_callable
from ..base.origins import find_origin
from .channels import Microtask, Tick
from .scope import ScopeState, scope_here

if TYPE_CHECKING:
    from collections.abc import Callable

Ts = TypeVarTuple("Ts")


@enable_ki_protection
def next_tick(fn: Callable[[*Ts], object], *args: *Ts) -> None:
    """Call ``fn(*args)`` as soon as the current callback or step ends, before any microtask."""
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
    loop, entry = scope.loop, (fn, args, context, scope)
    with loop.guard:
        if loop.tracks_origins:
            tick = Tick(*entry, find_origin())
            loop.notify_queued(tick)
            entry = tick.as_entry()  # type: ignore[assignment]
        if not scope.stopped or scope.drain.may_extend_chain(context):
            scope.drain.add_tick(entry)


@enable_ki_protection
def queue_microtask(fn: Callable[[*Ts], object], *args: *Ts) -> None:
    """Call ``fn(*args)`` after the ticks, in the same queue as promise handlers."""
    scope = scope_here()
    context, origin = copy_context(), None
    if scope.fast_thread != get_ident() or not callable(fn):
        check_callable(fn)
        scope.check_can_schedule()
        if scope.stopped and not scope.drain.may_extend_chain(context):
            return
        origin = find_origin() if scope.loop.tracks_origins else None
    scope.drain.add_microtask(Microtask(fn, args, context, scope, origin))
