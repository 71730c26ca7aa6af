"""The ways to get a loop or a scope: `run`, `open_loop`, `open_scope` and `scope_of`."""

from __future__ import annotations

from types import CoroutineType
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, TypeVarTuple, overload

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from ._current import CURRENT, check_callable, live_owner
from ._engine import Engine
from ._errors import flat_group, leaves
from ._loop import Loop, current_engine
from ._nursery_owner import NurseryOwner
from ._observing import Work, find_origin
from ._options import LoopOptions, check_handlers
from ._owner import ErrorHandler, Owner, RejectionHandler
from ._promise import Promise
from ._scope import Scope
from ._token import Bed

if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine
    from contextlib import AbstractAsyncContextManager
    from types import TracebackType

    from ._time import Delay

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


def open_loop(
    *,
    startup: Delay = 0.001,
    poll_limit: int = 1024,
    debug: bool = False,
    on_error: ErrorHandler | None = None,
    on_unhandled_rejection: RejectionHandler | None = None,
    slow_callback: Delay | None = None,
) -> AbstractAsyncContextManager[Loop]:
    """Start a loop, whose main script is the block's body up to its first checkpoint.

    The block exits when its body has ended and nothing ref'd is left.

    Args:
        startup: The loop waits for any timer due within this many seconds before it
            begins, so a zero timer beats an immediate. With 0, they race as in Node.
        poll_limit: The most descriptors that one poll phase serves.
        debug: Record where each callback is scheduled, for errors and `Loop.handles`,
            and catch an `async_function` that uses trio before it does harm.
        on_error: As for `open_scope`, for the root scope.
        on_unhandled_rejection: As for `open_scope`, for the root scope.
        slow_callback: Log a warning, to the ``phasetrio`` logger, that names any
            callback which blocks for this many seconds.
    """
    options = LoopOptions(
        startup=startup,
        poll_limit=poll_limit,
        debug=debug,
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
    """Open a scope, and make it current. The block waits for the scope's ref'd handles.

    An error in one of its callbacks cancels the scope, and leaves the block in one flat
    `ExceptionGroup`.

    Args:
        loop: The loop to join. By default the current one, or a new one if there is none.
        on_error: Called with a callback's error, after which the scope carries on.
        on_unhandled_rejection: Called with ``(error, promise)`` for a rejection that
            nothing handled. Without it, that is an error like any other.
    """
    _check_loop(loop)
    check_handlers(on_error, on_unhandled_rejection)
    return ScopeBlock(loop, on_error, on_unhandled_rejection)


@enable_ki_protection
def scope_of(nursery: trio.Nursery, loop: Loop | None = None) -> Scope:
    """The scope that a trio nursery owns.

    Its ref'd handles hold the nursery open as tasks do, cancelling the nursery cancels
    them, and their errors are raised in it. It is not made current: use its methods.
    """
    if not isinstance(nursery, trio.Nursery):
        raise TypeError(f"expected a trio.Nursery, not {nursery!r}")
    _check_loop(loop)
    engine = current_engine() if loop is None else loop._engine
    engine.root.check_usable()
    owner = engine.lodgers.get(nursery)
    if owner is None:
        owner = NurseryOwner(engine, nursery, _parent_in(engine))
        engine.lodgers[nursery] = Scope(owner)._owner
    owner.check_usable()
    return owner.public


def _check_loop(loop: object) -> None:
    if loop is not None and not isinstance(loop, Loop):
        raise TypeError(f"loop must be a phasetrio.Loop, such as open_loop gives, not {loop!r}")


def _parent_in(engine: Engine) -> Owner:
    current = live_owner()
    return current if current is not None and current.engine is engine else engine.root


@overload
def run(main: Callable[[*Ts], Promise[T]], *args: *Ts, **options: Any) -> T: ...
@overload
def run(main: Callable[[*Ts], Coroutine[Any, Any, T]], *args: *Ts, **options: Any) -> T: ...
@overload
def run(main: Callable[[*Ts], T], *args: *Ts, **options: Any) -> T: ...
def run(main: Callable[[*Ts], Any], *args: *Ts, **options: Any) -> Any:
    """Run ``main(*args)``, sync or async, as the main script of a loop in a new trio run.

    Returns main's result once the loop has ended; if that is a promise, its value; and
    None if main was cancelled. `options` are those of `open_loop` and of `trio.run`.
    Errors come out in one flat `ExceptionGroup`, but `KeyboardInterrupt` and `SystemExit`
    come out bare.
    """
    __tracebackhide__ = True
    check_callable(main)
    names = attrs.fields_dict(LoopOptions).keys() & options
    block = LoopBlock(LoopOptions(**{name: options.pop(name) for name in names}))

    async def phasetrio_main() -> Any:
        result = None
        async with block:
            returned = main(*args)
            result = await returned if isinstance(returned, CoroutineType) else returned
        return await result if isinstance(result, Promise) else result

    try:
        return trio.run(phasetrio_main, **options)
    except BaseExceptionGroup as group:
        errors = list(leaves(group))
    exits = [error for error in errors if isinstance(error, KeyboardInterrupt | SystemExit)]
    if not exits:
        raise flat_group(errors)
    if others := [error for error in errors if error not in exits]:
        raise exits[0] from flat_group(others)
    raise exits[0]


class MainScript(Work):
    __slots__ = ("_origin", "_owner")
    _kind = "main"

    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        self._origin = find_origin() if owner.engine.watched else None

    def _subject(self) -> object:
        return "script"


class _Block:
    """An ``async with`` block that is a nursery and a scope.

    Written by hand, since `contextlib` would let Ctrl-C in halfway, and add its frames.
    """

    _owner: Owner

    async def _enter_nursery(self) -> trio.Nursery:
        if hasattr(self, "_manager"):
            raise RuntimeError("this block has been entered before; open a new one")
        self._manager = trio.open_nursery()
        return await self._manager.__aenter__()

    async def _enter_scope(self, owner: Owner) -> None:
        self._owner = owner
        Scope(owner)
        owner.hold()  # For the body.
        # A keeper hears nothing before its first step, so the body waits for that.
        bed = Bed()
        owner.start_keeper(bed.wake)
        await bed.sleep_through_cancellation()
        self._token = CURRENT.set(owner)

    async def _enter_loop(self, engine: Engine, loop: Loop) -> None:
        options = engine.options
        nursery = await self._enter_nursery()
        root = Owner(engine, nursery, None, options.on_error, options.on_unhandled_rejection)
        engine.root, engine.public, loop._opened = root, loop, engine
        engine.attach_observers()
        bed = Bed()
        nursery.start_soon(engine.run, bed.wake, name="phasetrio loop")
        await bed.sleep_through_cancellation()
        await self._enter_scope(root)
        engine.drain.step_begins(MainScript(root))
        engine.token.wake_holder()

    @enable_ki_protection
    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        __tracebackhide__ = True
        owner = self._owner
        CURRENT.reset(self._token)
        owner.body_ended()
        raised = []
        try:
            if not await self._manager.__aexit__(kind, error, traceback) and error is not None:
                raised.append(error)
        except BaseException as group:
            raised.append(group)
        if owner.errors or raised:
            errors, owner.errors = owner.errors, []
            raise flat_group(errors + raised) from None
        return True

    def __enter__(self) -> NoReturn:
        raise TypeError("use 'async with', not 'with', to open a phasetrio loop or scope")

    def __exit__(self, *_: object) -> None:
        """Never called, but `with` looks for it before it calls `__enter__`."""


class LoopBlock(_Block):
    def __init__(
        self,
        options: LoopOptions,
        loop: Loop | None = None,
        make_engine: Callable[[LoopOptions], Engine] = Engine,
    ) -> None:
        self._options = options
        self._loop = loop or Loop()
        self._make_engine = make_engine

    @enable_ki_protection
    async def __aenter__(self) -> Loop:
        await self._enter_loop(self._make_engine(self._options), self._loop)
        return self._loop


class ScopeBlock(_Block):
    def __init__(
        self,
        loop: Loop | None,
        on_error: ErrorHandler | None,
        on_unhandled_rejection: RejectionHandler | None,
    ) -> None:
        self._loop = loop
        self._on_error = on_error
        self._on_rejection = on_unhandled_rejection

    @enable_ki_protection
    async def __aenter__(self) -> Scope:
        if self._loop is not None:
            await self._join(self._loop._engine)
        elif (current := live_owner()) is not None:
            await self._join(current.engine)
        else:
            options = LoopOptions(
                on_error=self._on_error, on_unhandled_rejection=self._on_rejection
            )
            await self._enter_loop(Engine(options), Loop())
        return self._owner.public

    async def _join(self, engine: Engine) -> None:
        engine.root.check_usable()
        nursery = await self._enter_nursery()
        owner = Owner(engine, nursery, _parent_in(engine), self._on_error, self._on_rejection)
        # Waiting for the keeper must not end the main script, or a task's turn in the drain.
        flusher = engine.drain.flusher
        stepping, flusher.stepping = flusher.stepping, None
        await self._enter_scope(owner)
        if stepping is not None:
            flusher.stepping = stepping
            flusher.install()
