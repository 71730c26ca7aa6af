"""`next_tick` and `queue_microtask`: jobs in the current scope."""

from __future__ import annotations

from contextvars import Context, copy_context
from typing import TYPE_CHECKING, Any, TypeVarTuple

from trio.lowlevel import enable_ki_protection

from ..base.calling import check_callable
from ..base.fast_path import holds
from ..base.origins import find_origin
from ..jobs.channels import Microtask, Tick
from .owner import Owner, unchecked_owner

if TYPE_CHECKING:
    from collections.abc import Callable

Ts = TypeVarTuple("Ts")


@enable_ki_protection
def next_tick(fn: Callable[[*Ts], object], *args: *Ts) -> None:
    """Call ``fn(*args)`` as soon as the current callback or step ends, before any microtask."""
    owner = unchecked_owner()
    if holds(owner.fast_lock) and callable(fn):  # The fast twin of `queue_tick`.
        ticks = owner.ticks
        if not ticks.sent:
            owner.drain.send(ticks)
        ticks.batch.append((fn, args, copy_context(), owner))
    else:
        check_callable(fn)
        owner.admit()
        queue_tick(owner, fn, args, copy_context())


def queue_tick(
    owner: Owner, fn: Callable[..., object], args: tuple[Any, ...], context: Context
) -> None:
    loop, entry = owner.loop, (fn, args, context, owner)
    with loop.guard:
        if loop.watched:
            tick = Tick(*entry, find_origin())
            loop.tell_queued(tick)
            entry = tick.as_entry()  # type: ignore[assignment]
        if not owner.stopped or owner.drain.extends_chain(context):
            owner.drain.add_tick(entry)


@enable_ki_protection
def queue_microtask(fn: Callable[[*Ts], object], *args: *Ts) -> None:
    """Call ``fn(*args)`` after the ticks, in the same queue as promise handlers."""
    owner = unchecked_owner()
    context, origin = copy_context(), None
    if not holds(owner.fast_lock) or not callable(fn):
        check_callable(fn)
        owner.admit()
        if owner.stopped and not owner.drain.extends_chain(context):
            return
        origin = find_origin() if owner.loop.watched else None
    owner.drain.add_microtask(Microtask(fn, args, context, owner, origin))
