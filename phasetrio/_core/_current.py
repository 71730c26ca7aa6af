"""The current scope, and the one place where users' functions are called."""

from __future__ import annotations

import threading
from contextvars import Context, ContextVar
from types import CoroutineType
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, TypeVar, cast

from trio.lowlevel import disable_ki_protection

from ._errors import NoLoopError

if TYPE_CHECKING:
    from collections import deque
    from collections.abc import Awaitable, Callable, Iterator

    from ._drain import TickEntry
    from ._owner import Owner

T = TypeVar("T")


class Gate(Protocol):
    """A lock that is never waited for: only asked whether the calling thread holds it.

    `threading.Condition` asks the same way. It costs a quarter of comparing thread ids.
    """

    def _is_owned(self) -> bool: ...


def gate_for_this_thread() -> Gate:
    lock = threading.RLock()
    lock.acquire()
    return cast("Gate", lock)


SHUT = cast("Gate", threading.RLock())


class _Nobody:
    """Stands in for a scope outside any loop, so that fast paths need no test for None."""

    gate = SHUT

    def check_usable(self) -> NoReturn:
        raise NoLoopError(
            "no phasetrio loop is running here. Call this inside phasetrio.run(main) or "
            "'async with phasetrio.open_loop()'; a task started outside the loop can join "
            "it with 'async with phasetrio.open_scope(loop=loop)'"
        )

    admit = check_usable


NOBODY = cast("Owner", _Nobody())
CURRENT: ContextVar[Owner] = ContextVar("phasetrio scope", default=NOBODY)

# Bound once: on an imported name, `CURRENT.get()` builds a method object at every call.
unchecked_owner: Callable[[], Owner] = CURRENT.get


def current_owner() -> Owner:
    owner = unchecked_owner()
    owner.check_usable()
    return owner


def live_owner() -> Owner | None:
    """The current scope, closed or not, if its loop is running on this thread."""
    owner = unchecked_owner()
    return owner if owner is not NOBODY and owner.engine.runs_here() else None


def check_callable(fn: object) -> None:
    if callable(fn):
        return
    if isinstance(fn, CoroutineType):
        fn.close()  # One error is enough: spare the "never awaited" warning.
        raise TypeError(
            f"expected a function, but got the coroutine object {fn.__name__}(...). "
            f"Pass {fn.__name__} itself, without calling it, and then its arguments"
        )
    raise TypeError(
        f"expected a function, but got {fn!r}. Pass the function itself, "
        "without calling it, and then its arguments"
    )


# The rest of the loop defers Ctrl-C to a checkpoint. Only below these frames
# can it strike at once, which is what stops a blocking callback.


@disable_ki_protection
def call(context: Context, fn: Callable[..., T], args: tuple[Any, ...]) -> T:
    if not args:
        return context.run(fn)
    return context.run(fn, args[0]) if len(args) == 1 else context.run(fn, *args)


@disable_ki_protection
def call_ticks(batch: deque[TickEntry], turns: Iterator[None]) -> object:
    """Like `call`, with no frame for each. One that raises, or is async, stays queued."""
    for _ in turns:
        fn, args, context, _owner = batch[0]
        if not args:
            result = context.run(fn)
        else:
            result = context.run(fn, args[0]) if len(args) == 1 else context.run(fn, *args)
        if result is not None and type(result) is CoroutineType:
            return result
        batch.popleft()
        if not batch:
            break
    return None


@disable_ki_protection
def call_with(context: Context, fn: Callable[[Any], T], argument: object) -> T:
    return context.run(fn, argument)


@disable_ki_protection
def call_here(fn: Callable[..., T], *args: object) -> T:
    return fn(*args)


@disable_ki_protection
async def interruptible(awaitable: Awaitable[T]) -> T:
    return await awaitable
