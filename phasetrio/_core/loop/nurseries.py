"""Scopes that a trio nursery owns: `open_nursery` and `scope_of`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import trio
from trio.lowlevel import enable_ki_protection

from ..base.calling import check_optional_callables
from ..base.errors import NoLoopError
from ..base.tracebacks import flat_group
from ..scopes.current import CURRENT, make_current
from ..scopes.error_handlers import ErrorHandlers
from ..scopes.nursery_owner import NurseryOwner, OwnNurseryOwner
from .blocks import Block
from .engine import this_run
from .finding import engine_for, is_inside, parent_in, shared_engine
from .public import Loop, Scope, check_loop, engine_behind, scope_for

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable
    from contextlib import AbstractAsyncContextManager
    from types import TracebackType

    from .options import ErrorHandler, RejectionHandler


def open_nursery(
    loop: Loop | None = None,
    on_error: ErrorHandler | None = None,
    on_unhandled_rejection: RejectionHandler | None = None,
) -> AbstractAsyncContextManager[trio.Nursery]:
    """`trio.open_nursery`, for a nursery that owns callbacks as well as tasks.

    Its scope, ``scope_of(nursery)``, is current in the block and in every child task, whoever
    starts it. Errors leave the block as they leave any nursery.

    Args:
        loop: The loop to join. By default the current one, or the trio run's shared loop.
        on_error: Called with a callback's error, after which the nursery carries on. The
            errors of its own tasks are still raised.
        on_unhandled_rejection: As for `open_scope`.
    """
    check_loop(loop)
    check_optional_callables(on_error, on_unhandled_rejection)
    return _NurseryBlock(loop, on_error, on_unhandled_rejection)


@enable_ki_protection
def scope_of(nursery: trio.Nursery, loop: Loop | None = None) -> Scope:
    """The scope that a trio nursery owns.

    Its ref'd handles hold the nursery open as tasks do, cancelling the nursery cancels
    them, and their errors are raised in it. It is not made current: use its methods.
    It is in `loop`, or else the current loop, or else the trio run's shared loop.
    """
    if not isinstance(nursery, trio.Nursery):
        raise TypeError(f"expected a trio.Nursery, not {nursery!r}")
    check_loop(loop)
    if not trio.lowlevel.in_trio_run():
        raise NoLoopError(
            "scope_of must be called on the nursery's own thread. Call it there, and from "
            "here use scope.call_threadsafe(fn, *args)"
        )
    run = this_run()
    owner = run.own_nurseries.get(nursery)
    if owner is None or (loop is not None and engine_behind(loop).state is not owner.loop):
        engine = (engine_for(nursery) or shared_engine()) if loop is None else engine_behind(loop)
        engine.root.check_usable()
        owner = engine.nursery_scopes.get(nursery)
        if owner is None:
            owner = engine.nursery_scopes[nursery] = NurseryOwner(
                engine.roster,
                nursery,
                parent_in(engine),
                None,
                run.nursery_watch,
                is_outsider=not is_inside(nursery, engine.root.nursery),
            )
    owner.check_usable()
    return scope_for(owner)


class _NurseryBlock(Block):
    _owner: OwnNurseryOwner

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
    async def __aenter__(self) -> trio.Nursery:
        if self._loop is not None:
            engine_behind(self._loop).root.check_usable()
        nursery = self._nursery = await self._open_nursery().__aenter__()
        if self._loop is None:
            engine = engine_for(nursery) or shared_engine()
        else:
            engine = engine_behind(self._loop)
        owner = self._owner = OwnNurseryOwner(
            engine.roster,
            nursery,
            parent_in(engine),
            ErrorHandlers.of(self._on_error, self._on_rejection),
            None,
            is_outsider=not is_inside(nursery, engine.root.nursery),
        )
        owner.hold()  # For the body.
        self._own_nurseries = this_run().own_nurseries
        self._own_nurseries[nursery] = owner
        # A task gets its starter's context, and trio has no argument for another. The class
        # is final, so the methods are replaced on this one instance.
        vars(nursery).update(start_soon=self._start_soon, start=self._start)
        make_current(owner)
        return nursery

    def _start_soon(
        self, async_fn: Callable[..., Awaitable[object]], *args: object, name: object = None
    ) -> None:
        token = CURRENT.set(self._owner)
        try:
            trio.Nursery.start_soon(self._nursery, async_fn, *args, name=name)
        finally:
            CURRENT.reset(token)

    async def _start(
        self, async_fn: Callable[..., Awaitable[object]], *args: object, name: object = None
    ) -> Any:
        token = CURRENT.set(self._owner)
        try:
            return await trio.Nursery.start(self._nursery, async_fn, *args, name=name)
        finally:
            CURRENT.reset(token)

    @enable_ki_protection
    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        __tracebackhide__ = True
        self._end_body(error)
        try:
            absorbed = await self._manager.__aexit__(kind, error, traceback)
        except BaseException as raised:
            await self._end_scope(raised)
            raise
        await self._end_scope(None if absorbed else error)
        return bool(absorbed)

    async def _end_scope(self, raised: BaseException | None) -> None:
        """See unref'd work out. Its errors join those with which the nursery has closed."""
        __tracebackhide__ = True
        owner, nursery = self._owner, self._nursery
        del self._own_nurseries[nursery], nursery.start_soon, nursery.start
        if owner.close_if_empty():
            return
        try:
            await owner.see_out(raised is not None or nursery.cancel_scope.cancel_called)
        except (trio.Cancelled, KeyboardInterrupt) as interruption:
            if raised is None or isinstance(interruption, KeyboardInterrupt):
                owner.errors.append(interruption)
        if owner.errors:
            errors, owner.errors = flat_group(owner.errors).exceptions, []
            if isinstance(raised, BaseExceptionGroup):
                raise raised.derive([*raised.exceptions, *errors]) from None
            raise flat_group([*filter(None, [raised]), *errors]) from None
