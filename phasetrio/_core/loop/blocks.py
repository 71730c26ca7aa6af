"""The ``async with`` blocks that open a loop or a scope.

They are written by hand, since `contextlib` would let Ctrl-C in halfway, and add its frames.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NoReturn

import trio
from trio.lowlevel import enable_ki_protection

from ..base.kinds import Kind
from ..base.origins import find_origin
from ..base.parking import ParkingSpot, stay_parked
from ..base.safety import OPERATION_FRAMES, check_stack_room
from ..base.tracebacks import flat_group
from ..base.work import Work
from ..scopes.current import make_current, restore_current
from ..scopes.error_handlers import ErrorHandlers
from ..scopes.owner import Owner
from .engine import Engine
from .finding import engine_for, is_inside, parent_in
from .options import LoopOptions
from .public import Loop, Scope, bind_loop, engine_behind, loop_for, scope_for

if TYPE_CHECKING:
    from contextlib import AbstractAsyncContextManager
    from types import TracebackType

    from ..scopes.handle import Handle
    from .options import ErrorHandler, RejectionHandler
    from .seams import Seams


class _MainScript(Work):
    __slots__ = ("_origin", "_owner")
    _kind = Kind.MAIN

    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        self._origin = find_origin() if owner.loop.watched else None

    def _subject(self) -> object:
        return "script"


class Block:
    """A nursery, and a scope that is current inside it."""

    _entered = False
    _owner: Owner

    def _open_nursery(self) -> AbstractAsyncContextManager[trio.Nursery]:
        if self._entered:
            raise RuntimeError("this block has been entered before; open a new one")
        check_stack_room(2 * OPERATION_FRAMES)  # Enough for the exit too.
        self._entered = True
        self._manager = trio.open_nursery()
        return self._manager

    def _end_body(self, error: BaseException | None) -> None:
        owner = self._owner
        try:
            restore_current(owner)
            if error is not None:
                owner.loop.tell_raised(error)
            owner.body_ended()
        except BaseException as failure:  # The nursery must still be closed.
            owner.loop.guard.crash(failure)

    def __enter__(self) -> NoReturn:
        raise TypeError("use 'async with', not 'with', to open a phasetrio loop, scope or nursery")

    def __exit__(self, *_: object) -> None:
        """Never called, but `with` looks for it before it calls `__enter__`."""


class _ScopeBlock(Block):
    """Its scope has a keeper throughout, and its errors leave in one flat group."""

    async def _enter_scope(self, owner: Owner, nursery: trio.Nursery) -> None:
        self._owner = owner
        # A keeper hears nothing before its first step, so the body waits for that.
        listening = ParkingSpot()
        nursery.start_soon(owner.keep, listening, name="phasetrio scope")
        await listening.park(stay_parked)
        make_current(owner)

    async def _enter_loop(
        self,
        nursery: trio.Nursery,
        options: LoopOptions,
        *,
        seams: Seams | None = None,
        is_implicit: bool = False,
    ) -> Engine:
        handlers = ErrorHandlers.of(options.on_error, options.on_unhandled_rejection)
        engine = Engine(
            options,
            lambda roster: Owner(roster, nursery, None, handlers),
            seams=seams,
            is_implicit=is_implicit,
        )
        engine.open()
        engine.drain.reserve_turn()
        nursery.start_soon(engine.run, name="phasetrio loop")
        await self._enter_scope(engine.root, nursery)
        engine.drain.begin_turn(_MainScript(engine.root))
        return engine

    async def _join(
        self, engine: Engine, nursery: trio.Nursery, handlers: ErrorHandlers | None
    ) -> None:
        outside = not is_inside(nursery, engine.root.nursery)
        owner = Owner(engine.roster, nursery, parent_in(engine), handlers, is_outsider=outside)
        owner.hold()  # For the body.
        owner.want_keeper()
        # Waiting for the keeper must not end the main script, or a task's turn in the drain.
        flusher = engine.drain.flusher
        in_turn, flusher.in_turn = flusher.in_turn, None
        await self._enter_scope(owner, nursery)
        if in_turn is not None:
            flusher.in_turn = in_turn
            flusher.install()

    @enable_ki_protection
    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        __tracebackhide__ = True
        self._end_body(error)
        raised = []
        try:
            if not await self._manager.__aexit__(kind, error, traceback) and error is not None:
                raised.append(error)
        except BaseException as group:
            raised.append(group)
        owner = self._owner
        owner.forget_block()
        if owner.errors or raised:
            errors, owner.errors = owner.errors, []
            raise flat_group(errors + raised) from None
        return True


class LoopBlock(_ScopeBlock):
    def __init__(
        self, options: LoopOptions, loop: Loop | None = None, seams: Seams | None = None
    ) -> None:
        self._seams = seams
        self._options = options
        self._loop = loop

    @enable_ki_protection
    async def __aenter__(self) -> Loop:
        nursery = await self._open_nursery().__aenter__()
        engine = await self._enter_loop(nursery, self._options, seams=self._seams)
        if self._loop is not None:
            bind_loop(self._loop, engine)
        return loop_for(engine)


class ScopeBlock(_ScopeBlock):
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
            engine_behind(self._loop).root.check_usable()
        nursery = await self._open_nursery().__aenter__()
        engine = engine_for(nursery) if self._loop is None else engine_behind(self._loop)
        if engine is not None:
            await self._join(engine, nursery, ErrorHandlers.of(self._on_error, self._on_rejection))
        else:
            options = LoopOptions(
                on_error=self._on_error, on_unhandled_rejection=self._on_rejection
            )
            await self._enter_loop(nursery, options, is_implicit=True)
        return scope_for(self._owner)


class MainScriptBlock(_ScopeBlock):
    """Starts a running loop again, from iteration 0, with this block's body as its main script.

    This is for a test, whose fixtures have the loop first. Its scope becomes `Loop.root_scope`,
    and takes the handlers and the `startup` of `options`.
    """

    def __init__(self, engine: Engine, options: LoopOptions) -> None:
        self._engine = engine
        self._options = options

    @enable_ki_protection
    async def __aenter__(self) -> Scope:
        engine, options = self._engine, self._options
        engine.root.check_usable()
        nursery = await self._open_nursery().__aenter__()
        handlers = ErrorHandlers.of(options.on_error, options.on_unhandled_rejection)
        owner = Owner(engine.roster, nursery, engine.root, handlers)
        owner.hold()  # For the body.
        owner.want_keeper()
        await self._enter_scope(owner, nursery)
        await engine.iteration.wait_for_main_phase()
        engine.script_scope = owner
        engine.state.startup = options.startup
        engine.drain.begin_turn(_MainScript(owner))
        return scope_for(owner)

    def owns(self, handle: Handle) -> bool:
        """Whether a handle's scope is this one, or is inside its block or one of its tasks."""
        phases = self._engine.phase_tasks.nursery
        owner: Owner | None = handle._owner
        while owner is not None and owner is not self._owner:
            place = owner.nursery
            if not (is_inside(place, self._owner.nursery) or is_inside(place, phases)):
                return False
            owner = owner.parent
        return owner is not None
