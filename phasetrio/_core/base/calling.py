"""The one place where users' functions are called.

The rest of the loop defers Ctrl-C to a checkpoint. Only below these frames can it
strike at once, which is what stops a blocking callback.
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
        fn.close()  # One error is enough: spare the "never awaited" warning.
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
    """Like `call`, with no frame for each. One that raises, or is async, stays queued."""
    for _ in countdown:
        fn, args, context, _scope = entry = calls.popleft()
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
