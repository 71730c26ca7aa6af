"""The one place where users' functions are called.

Ctrl-C must be able to stop a callback that blocks, but must not interrupt our own bookkeeping.
Trio decides that by looking up the stack for the nearest frame that is marked either way. The
rest of the loop is marked as protected, and the functions here are marked as not.

They do the same job in different shapes, because building a tuple of arguments, or making one
more call, would be a large part of the cost of a callback.
"""

from __future__ import annotations

from types import CoroutineType
from typing import TYPE_CHECKING, Any, TypeVar

from trio.lowlevel import disable_ki_protection

if TYPE_CHECKING:
    from collections import deque
    from collections.abc import Awaitable, Callable, Iterator
    from contextvars import Context

T = TypeVar("T")


def check_callable(fn: object) -> None:
    if callable(fn):
        return
    if isinstance(fn, CoroutineType):
        fn.close()  # Otherwise a "never awaited" warning would follow our error.
        raise TypeError(
            f"expected a function, but got the coroutine object {fn.__name__}(...). "
            f"Pass {fn.__name__} itself, without calling it, and then its arguments"
        )
    raise TypeError(
        f"expected a function, but got {fn!r}. Pass the function itself, "
        "without calling it, and then its arguments"
    )


def check_optional_callables(*functions: object) -> None:
    for fn in functions:
        if fn is not None:
            check_callable(fn)


@disable_ki_protection
def call(context: Context, fn: Callable[..., T], args: tuple[Any, ...]) -> T:
    if not args:
        return context.run(fn)
    return context.run(fn, args[0]) if len(args) == 1 else context.run(fn, *args)


@disable_ki_protection
def call_each(
    calls: deque[tuple[Callable[..., object], tuple[Any, ...], Context, Any]],
    countdown: Iterator[None],
) -> object:
    """Run ticks from the front of `calls`, one for each item of `countdown`.

    If one raises or returns a coroutine, we put it back and stop, so that the drain can tell
    whose error or coroutine that is.
    """
    for _ in countdown:
        fn, args, context, _ = entry = calls.popleft()
        try:
            if not args:
                result = context.run(fn)
            else:
                result = context.run(fn, args[0]) if len(args) == 1 else context.run(fn, *args)
        except BaseException:
            calls.appendleft(entry)
            raise
        if result is not None and type(result) is CoroutineType:
            calls.appendleft(entry)
            return result
        if not calls:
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
