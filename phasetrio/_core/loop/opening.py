"""The ways to get a loop or a scope of its own: `run`, `open_loop` and `open_scope`."""

from __future__ import annotations

import sys
from types import CoroutineType
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, TypeVarTuple, Unpack, overload

import attrs
import trio

from ..base.calling import check_callable
from ..base.origins import name_of
from ..base.tracebacks import flat_group, leaves
from ..promises.promise import Promise
from ..scheduling.error_handlers import ErrorHandlers
from .blocks import LoopBlock, ScopeBlock
from .public import Loop, Scope, check_loop
from .running import LoopOptions

if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine, Sequence
    from contextlib import AbstractAsyncContextManager

    from ..base.clock import Delay
    from .running import ErrorHandler, RejectionHandler

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


def open_loop(
    *,
    startup: Delay = 0.001,
    poll_limit: int = 1024,
    debug: bool | None = None,
    on_error: ErrorHandler | None = None,
    on_unhandled_rejection: RejectionHandler | None = None,
    slow_callback: Delay | None = None,
) -> AbstractAsyncContextManager[Loop]:
    """Start a new loop inside a trio run. Most programs need only `open_nursery`.

    The body, up to its first checkpoint, is what Node calls the main script. The block exits when
    the body has ended, and so has every callback and task that is not unref'd.

    Args:
        startup: The loop waits for any timer due within this many seconds before it
            begins, so a zero timer beats an immediate. With 0, they race as in Node.
        poll_limit: The most descriptors that one poll phase serves.
        debug: Record where each callback is scheduled, for errors and `Loop.handles`,
            and catch an `async_function` that uses trio before it does harm. It is on by
            default under ``python -X dev``.
        on_error: As for `open_scope`, for the root scope.
        on_unhandled_rejection: As for `open_scope`, for the root scope.
        slow_callback: Log a warning, to the ``phasetrio`` logger, that names any
            callback which blocks for this many seconds.
    """
    options = LoopOptions(
        startup=startup,
        poll_limit=poll_limit,
        debug=sys.flags.dev_mode if debug is None else debug,
        on_error=on_error,
        on_unhandled_rejection=on_unhandled_rejection,
        slow_callback=slow_callback,
    )
    return LoopBlock(options)


def open_scope(
    loop: Loop | None = None,
    on_error: ErrorHandler | None = None,
    on_unhandled_rejection: RejectionHandler | None = None,
) -> AbstractAsyncContextManager[Scope]:
    """Open a scope that is not a nursery. It owns the callbacks that its block schedules.

    The block waits for them, apart from those that are unref'd. If one raises, the scope is
    cancelled, and the error leaves the block in one flat `ExceptionGroup`.

    Args:
        loop: The loop to join. By default the current one, or a new one if there is none.
        on_error: Called with a callback's error, after which the scope carries on.
        on_unhandled_rejection: Called with ``(error, promise)`` for a rejection that
            nothing handled. Without it, that is an error like any other.
    """
    check_loop(loop)
    return ScopeBlock(loop, ErrorHandlers.of(on_error, on_unhandled_rejection))


class RunOptions(TypedDict, total=False):
    startup: Delay
    poll_limit: int
    debug: bool
    on_error: ErrorHandler | None
    on_unhandled_rejection: RejectionHandler | None
    slow_callback: Delay | None

    clock: trio.abc.Clock | None
    instruments: Sequence[trio.abc.Instrument]
    restrict_keyboard_interrupt_to_checkpoints: bool
    strict_exception_groups: bool


@overload
def run(main: Callable[[*Ts], Promise[T]], *args: *Ts, **options: Unpack[RunOptions]) -> T: ...
@overload
def run(
    main: Callable[[*Ts], Coroutine[Any, Any, T]], *args: *Ts, **options: Unpack[RunOptions]
) -> T: ...
@overload
def run(main: Callable[[*Ts], T], *args: *Ts, **options: Unpack[RunOptions]) -> T: ...
def run(main: Callable[[*Ts], Any], *args: *Ts, **options: Unpack[RunOptions]) -> Any:
    """Run ``main(*args)``, sync or async, and then its callbacks, as Node runs a script.

    This starts a new trio run, and returns main's result when no work is left. If the result is a
    promise, it returns its value. If main was cancelled, it returns None.

    `options` are those of `open_loop` and of `trio.run`. Errors come out in one flat
    `ExceptionGroup`, apart from `KeyboardInterrupt` and `SystemExit`.
    """
    __tracebackhide__ = True
    check_callable(main)
    for_trio: dict[str, Any] = dict(options)
    names = attrs.fields_dict(LoopOptions).keys() & options
    block = LoopBlock(LoopOptions(**{name: for_trio.pop(name) for name in names}))

    async def phasetrio_main() -> Any:
        trio.lowlevel.current_task().name = name_of(main)
        result: Any = None
        async with block:
            returned = main(*args)
            result = await returned if type(returned) is CoroutineType else returned
        return await result if issubclass(type(result), Promise) else result

    try:
        return trio.run(phasetrio_main, **for_trio)
    except BaseExceptionGroup as group:
        errors = list(leaves(group))
    except trio.TrioInternalError as crash:
        if not isinstance(crash.__cause__, SystemExit):
            raise
        errors = [crash.__cause__]  # A signal handler raised it inside trio's own code.
    exits = [error for error in errors if isinstance(error, KeyboardInterrupt | SystemExit)]
    if not exits:
        raise flat_group(errors)
    if others := [error for error in errors if error not in exits]:
        raise exits[0] from flat_group(others)
    raise exits[0]
