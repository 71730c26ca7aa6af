"""The functions that put a callback on the current scope.

Each begins with the same test. The calling thread holds a scope's `gate` only if there
is a loop, it is this thread's, the scope is live, and nobody is watching.
"""

from __future__ import annotations

from contextvars import Context, copy_context
from typing import TYPE_CHECKING, Any, TypeVarTuple

from trio.lowlevel import enable_ki_protection

from ._current import check_callable, unchecked_owner
from ._drain import Microtask, Tick
from ._handles import Handle, IdleHook, Pending, PrepareHook, start_carefully
from ._observing import find_origin

if TYPE_CHECKING:
    from collections.abc import Callable

    from ._owner import Owner

Ts = TypeVarTuple("Ts")


@enable_ki_protection
def next_tick(fn: Callable[[*Ts], object], *args: *Ts) -> None:
    """Call ``fn(*args)`` as soon as the current callback or step ends, before any microtask."""
    owner = unchecked_owner()
    if owner.gate._is_owned() and callable(fn):
        ticks = owner.ticks
        ticks.batch.append((fn, args, copy_context(), owner))
        if not ticks.sent:
            ticks.send()
            owner.drain.request()
    else:
        check_callable(fn)
        owner.admit()
        queue_tick(owner, fn, args, copy_context())


def queue_tick(
    owner: Owner, fn: Callable[..., object], args: tuple[Any, ...], context: Context
) -> None:
    if owner.stopped and not owner.drain.extends_chain(context):
        owner.drain.tell_queued(Tick(fn, args, context, owner))  # A trace shows it as cleared.
    elif owner.engine.watched:
        tick = Tick(fn, args, context, owner, find_origin())
        owner.drain.tell_queued(tick)
        owner.drain.add_tick(tick.as_entry())
    else:
        owner.drain.add_tick((fn, args, context, owner))


@enable_ki_protection
def queue_microtask(fn: Callable[[*Ts], object], *args: *Ts) -> None:
    """Call ``fn(*args)`` after the ticks, in the same queue as promise handlers."""
    owner = unchecked_owner()
    origin = None
    if not owner.gate._is_owned() or not callable(fn):
        check_callable(fn)
        owner.admit()
        origin = find_origin() if owner.engine.watched else None
    context = copy_context()
    if not owner.stopped or owner.drain.extends_chain(context):
        owner.drain.add_microtask(Microtask(fn, args, context, owner, origin))


@enable_ki_protection
def set_pending(fn: Callable[[*Ts], object], *args: *Ts) -> Handle:
    """Call ``fn(*args)`` in the next pending phase, as an I/O callback that was put off."""
    return start_carefully(Pending, unchecked_owner(), fn, args)


@enable_ki_protection
def on_idle(fn: Callable[[*Ts], object], *args: *Ts) -> Handle:
    """Call ``fn(*args)`` in every idle phase until cancelled. The loop will not sleep."""
    return start_carefully(IdleHook, unchecked_owner(), fn, args)


@enable_ki_protection
def on_prepare(fn: Callable[[*Ts], object], *args: *Ts) -> Handle:
    """Call ``fn(*args)`` in every prepare phase, just before poll, until cancelled."""
    return start_carefully(PrepareHook, unchecked_owner(), fn, args)


def _not_a_handle(value: object) -> TypeError:
    return TypeError(f"expected a handle, such as set_timeout returns, or None, not {value!r}")


def clear_timeout(handle: Handle | None) -> None:
    """Cancel `handle`, unless it is None."""
    if isinstance(handle, Handle):
        handle.cancel()
    elif handle is not None:
        raise _not_a_handle(handle)


def clear_interval(handle: Handle | None) -> None:
    """The same as `clear_timeout`."""
    clear_timeout(handle)


def clear_immediate(handle: Handle | None) -> None:
    """The same as `clear_timeout`."""
    clear_timeout(handle)
