"""The ``async with`` blocks that open a loop or a scope.

Each opens a trio nursery, makes a scope for it, and keeps that scope current until the body ends.
The nursery's exit then waits for the scope's cancel watcher, and so for the scope.

`contextlib.asynccontextmanager` would be shorter. But Ctrl-C could then interrupt it between our
code and the nursery's, and it would add its frames to every traceback.
"""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Generic, NoReturn, TypeVar

import trio
from trio.lowlevel import Abort, enable_ki_protection

from ..._trio_internals.tasks import (
    add_exit_listener,
    remove_exit_listener,
    start_system_task,
)
from ..base.kinds import WorkKind
from ..base.parking import ParkingSpot, stay_parked
from ..base.safety import OPERATION_FRAMES, check_stack_room
from ..base.tracebacks import flat_group, leaves
from ..scheduling.cancel_watcher import PARKED
from ..scheduling.current import make_current, restore_current
from ..scheduling.error_handlers import ErrorHandlers
from ..scheduling.scope import ScopeState
from ..scheduling.work import Work
from .finding import is_inside, loop_to_join, new_scope
from .public import Loop, Scope, public_loop, public_scope, usable_loop
from .running import LoopOptions, new_loop, register_loop, run_loop

if TYPE_CHECKING:
    from contextlib import AbstractAsyncContextManager
    from types import TracebackType

    from ..scheduling.handle import Handle
    from ..scheduling.loop_state import LoopState

T = TypeVar("T")

_DEFAULTS = LoopOptions()


class _MainScript(Work):
    __slots__ = ("_origin", "_scope")
    _kind = WorkKind.MAIN

    def __init__(self, scope: ScopeState) -> None:
        self._scope = scope
        self._origin = scope.loop.origin_here()

    def _subject(self) -> object:
        return "script"


class _PlainWithError(TypeError, RuntimeError):
    """Python raises the first for ``with`` on an async context manager, and trio the second."""


class Block(Generic[T]):
    """A nursery, and a scope that is current inside it."""

    _opened_by: str  # The public function, for messages.
    _manager: AbstractAsyncContextManager[trio.Nursery] | None = None
    _strict_exception_groups: bool | None = None
    _scope: ScopeState

    async def _enter(self, nursery: trio.Nursery) -> T:
        """Make the scope current. Set `_scope` first, so that an error can crash its loop."""
        raise NotImplementedError

    async def _leave(self, raised: BaseException | None) -> BaseException | None:
        """The nursery has closed, with `raised`. Return what is to leave the block."""
        raise NotImplementedError

    def _body_raised(self, error: BaseException) -> None:
        self._scope.loop.notify_raised(error)

    @enable_ki_protection
    async def __aenter__(self) -> T:
        if self._manager is not None:
            raise RuntimeError("this block has been entered before; open a new one")
        check_stack_room(2 * OPERATION_FRAMES)  # Enough for the exit too.
        self._manager = trio.open_nursery(self._strict_exception_groups)
        nursery = await self._manager.__aenter__()
        try:
            entered = await self._enter(nursery)
            self._task = nursery.parent_task
            add_exit_listener(self._task, self)
            return entered
        except BaseException as error:
            if hasattr(self, "_scope"):
                self._scope.loop.crash(error)
            await self._manager.__aexit__(None, None, None)
            raise

    @enable_ki_protection
    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        __tracebackhide__ = True
        scope = self._scope
        assert self._manager is not None
        try:
            is_abandoned = not remove_exit_listener(self._task, self)
            restore_current(scope)
            if error is not None:
                self._body_raised(error)
            if not is_abandoned:
                scope.body_ended()
        except BaseException as failure:  # The nursery must still be closed.
            scope.loop.crash(failure)
        try:
            raised = None if await self._manager.__aexit__(kind, error, traceback) else error
        except BaseException as group:
            raised = group
        raised = await self._leave(raised)
        if raised is None or raised is error:
            return raised is None
        context = raised.__context__
        try:
            raise raised
        finally:
            # `raise` made the body's error the context, but that is in the group already.
            raised.__context__ = context
            del raised, context

    def break_lot(self, task: trio.lowlevel.Task) -> None:
        """Trio calls this if the task exits with the block open: see `ExitListener`.

        That can happen to a block in a generator, and trio reports it. But the scope would wait
        for its body for ever, and so the run would never end.
        """
        scope = self._scope
        try:
            scope.cancel_scope.cancel()
            scope.cancel()
            scope.body_ended()
        except BaseException as failure:  # It would crash trio.
            scope.loop.crash(failure)

    def __enter__(self) -> NoReturn:
        name = self._opened_by
        raise _PlainWithError(f"use 'async with {name}(...)', not 'with {name}(...)'")

    def __exit__(self, *_: object) -> None:
        """Never called, but `with` looks for it before it calls `__enter__`."""


class _WatchedBlock(Block[T]):
    """Its scope has a cancel watcher throughout, and its errors leave in one flat group."""

    def _body_raised(self, error: BaseException) -> None:
        super()._body_raised(error)
        # This copies a group's context to its members. Trio's nursery is about to split the
        # group, which loses that context.
        list(leaves(error))

    def break_lot(self, task: trio.lowlevel.Task) -> None:
        super().break_lot(task)
        if (nursery := self._scope.nursery) is not None:
            for child in nursery.child_tasks:  # The cancel watcher, and a root's loop task.
                start_system_task(_outlast, child, name="phasetrio abandoned loop")

    async def _wait_for_cancel_watcher(self, nursery: trio.Nursery) -> None:
        scope = self._scope
        self._public = public_scope(scope)  # The scope refers to it only weakly.
        scope.add_ref()  # For the body.
        scope.register()
        # The watcher notices no cancellation before its first step, so the body waits for that.
        started = ParkingSpot()
        scope.cancel_watcher.start(scope, nursery, started)

        def abort(_: object) -> Abort:
            # If the watcher fails, it never wakes us. But trio then cancels our nursery.
            if scope.cancel_scope.cancel_called:
                started.unpark()
            return Abort.FAILED

        await started.park(abort)
        if scope.cancel_watcher.state is not PARKED:
            scope.cancel()
        make_current(scope)

    async def _start_loop(
        self,
        nursery: trio.Nursery,
        options: LoopOptions,
        handlers: ErrorHandlers | None,
        *,
        is_implicit: bool = False,
    ) -> LoopState:
        make_root = partial(ScopeState, nursery=nursery, parent=None, handlers=handlers)
        loop = new_loop(options, make_root, is_implicit=is_implicit)
        self._scope = loop.root
        nursery.start_soon(run_loop, loop, name="phasetrio loop")
        register_loop(loop, options)
        loop.drain.wait_for_step()  # The main script is our next step.
        await self._wait_for_cancel_watcher(nursery)
        loop.drain.begin_step(_MainScript(loop.root))
        return loop

    async def _leave(self, raised: BaseException | None) -> BaseException | None:
        __tracebackhide__ = True
        scope = self._scope
        scope.forget_block()
        del self._public
        errors = scope.pop_errors()
        if raised is not None:
            errors.append(raised)
        if errors:
            return flat_group(errors)
        if scope.cancel_scope.cancelled_caught:
            # The watcher delivered only our own cancellation. There may be one further out too.
            await trio.lowlevel.checkpoint_if_cancelled()
        return None


async def _outlast(task: trio.lowlevel.Task) -> None:
    """Keep the run open until `task` exits. Otherwise trio would crash, and lose its report."""
    lot = trio.lowlevel.ParkingLot()
    with trio.CancelScope(shield=True), suppress(trio.BrokenResourceError):
        trio.lowlevel.add_parking_lot_breaker(task, lot)
        await lot.park()


class LoopBlock(_WatchedBlock[Loop]):
    _opened_by = "open_loop"

    def __init__(self, options: LoopOptions, loop: Loop | None = None) -> None:
        self._options = options
        self._loop = loop

    async def _enter(self, nursery: trio.Nursery) -> Loop:
        options = self._options
        handlers = ErrorHandlers.of(options.on_error, options.on_unhandled_rejection)
        return public_loop(await self._start_loop(nursery, options, handlers), self._loop)


class ScopeBlock(_WatchedBlock[Scope]):
    _opened_by = "open_scope"

    def __init__(self, loop: Loop | None, handlers: ErrorHandlers | None) -> None:
        self._loop = loop
        self._handlers = handlers

    async def _enter(self, nursery: trio.Nursery) -> Scope:
        loop = loop_to_join(nursery) if self._loop is None else usable_loop(self._loop)
        if loop is None:
            await self._start_loop(nursery, _DEFAULTS, self._handlers, is_implicit=True)
            return self._public
        self._scope = new_scope(ScopeState, loop, nursery, self._handlers)
        # Entering a scope must not end the main script, or any other step that a drain is
        # waiting for. So that drain waits for the step that follows our own wait.
        drain = loop.trio_run.flusher.forget_this_step()
        if drain is not None:
            drain.wait_for_step()
        try:
            await self._wait_for_cancel_watcher(nursery)
        finally:
            if drain is not None:
                drain.begin_step(None)
        return self._public


class MainScriptBlock(_WatchedBlock[Scope]):
    """Starts a running loop again, from iteration 0, with this block's body as its main script.

    This is for a test, whose fixtures have the loop first. Its scope becomes `Loop.root_scope`,
    and takes the handlers and the `startup` of `options`.
    """

    def __init__(self, loop: LoopState, options: LoopOptions) -> None:
        self._loop = loop
        self._options = options

    async def _enter(self, nursery: trio.Nursery) -> Scope:
        loop, options = self._loop, self._options
        loop.root.check_usable()
        handlers = ErrorHandlers.of(options.on_error, options.on_unhandled_rejection)
        self._scope = ScopeState(loop, nursery, loop.root, handlers)
        await self._wait_for_cancel_watcher(nursery)
        loop.next_script = spot = ParkingSpot()
        loop.wake()
        await spot.park(stay_parked)
        loop.script_scope = self._scope
        loop.startup = options.startup
        loop.drain.begin_step(_MainScript(self._scope))
        return self._public

    def owns(self, handle: Handle) -> bool:
        """Whether a handle's scope is this one, or is inside its block or one of its tasks."""
        phases = self._loop.phase_tasks.nursery
        scope: ScopeState | None = handle._scope
        while scope is not None and scope is not self._scope:
            nursery = scope.nursery
            if not (is_inside(nursery, self._scope.nursery) or is_inside(nursery, phases)):
                return False
            scope = scope.parent
        return scope is not None
