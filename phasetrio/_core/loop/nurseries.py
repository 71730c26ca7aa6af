"""`open_nursery` and `scope_of`. Their scopes are explained in `scheduling/nursery_scope.py`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import trio
from trio.lowlevel import enable_ki_protection

from ..._trio_internals.tasks import replace_start_methods, restore_start_methods
from ..base.errors import NoLoopError
from ..scheduling.current import CURRENT, make_current
from ..scheduling.error_handlers import ErrorHandlers
from ..scheduling.instruments import this_run
from ..scheduling.nursery_scope import NurseryScope
from .blocks import Block
from .finding import loop_to_join, new_scope, shared_loop
from .public import Loop, Scope, check_loop, public_scope, usable_loop

if TYPE_CHECKING:
    from contextlib import AbstractAsyncContextManager

    from ..scheduling.loop_state import LoopState
    from .running import ErrorHandler, RejectionHandler


def open_nursery(
    loop: Loop | None = None,
    on_error: ErrorHandler | None = None,
    on_unhandled_rejection: RejectionHandler | None = None,
    *,
    strict_exception_groups: bool | None = None,
) -> AbstractAsyncContextManager[trio.Nursery]:
    """Like `trio.open_nursery`, but the nursery owns timers and other callbacks too.

    It waits for those that its block or any of its tasks schedule, cancels them if it is cancelled,
    and raises their errors. It works in any trio run, with no need for `run`.

    Args:
        loop: The loop to join. By default the current one, or the trio run's shared loop.
        on_error: Called with a callback's error, after which the nursery carries on. The
            errors of its own tasks are still raised.
        on_unhandled_rejection: As for `open_scope`.
        strict_exception_groups: As for `trio.open_nursery`.
    """
    check_loop(loop)
    handlers = ErrorHandlers.of(on_error, on_unhandled_rejection)
    return _NurseryBlock(loop, handlers, strict_exception_groups)


@enable_ki_protection
def scope_of(nursery: trio.Nursery, loop: Loop | None = None) -> Scope:
    """Return a `Scope` whose callbacks belong to `nursery`, which may be a plain trio one.

    The nursery waits for them, cancels them and raises their errors, as it does for tasks. This
    does not change the current scope, so schedule with the methods of the result.

    The callbacks run on `loop`. By default that is the current loop, or else one that the whole
    trio run shares.
    """
    if not isinstance(nursery, trio.Nursery):
        raise TypeError(f"expected a trio.Nursery, not {nursery!r}")
    check_loop(loop)
    table = this_run().nursery_scopes
    scopes = table.get(nursery, ())  # One for each loop.
    scope: Scope
    if scopes and loop is None and scopes[0]._state.made_the_nursery:
        scope = scopes[0]
    elif not scopes and isinstance(getattr(nursery.start_soon, "__self__", None), _NurseryBlock):
        # It is from `open_nursery` but not in our table, so another thread's run has it.
        raise NoLoopError(
            "this nursery's loop runs on another thread. Get the scope on that thread, and "
            "from here use scope.call_threadsafe(fn, *args)"
        )
    else:
        state = _loop_for(nursery, loop)
        for scope in scopes:
            if scope._state.loop is state:
                break
        else:
            scope = public_scope(new_scope(NurseryScope, state, nursery, None))
            table[nursery] = (*scopes, scope)
    scope._state.check_usable()
    return scope


def enter_scope_of(nursery: trio.Nursery) -> None:
    """Make a nursery's scope current for the rest of this task. It costs no step until used."""
    CURRENT.set(scope_of(nursery)._state)


def _loop_for(nursery: trio.Nursery, loop: Loop | None) -> LoopState:
    return (loop_to_join(nursery) or shared_loop()) if loop is None else usable_loop(loop)


class _NurseryBlock(Block[trio.Nursery]):
    _opened_by = "open_nursery"
    _scope: NurseryScope

    def __init__(
        self, loop: Loop | None, handlers: ErrorHandlers | None, strict: bool | None
    ) -> None:
        self._loop = loop
        self._handlers = handlers
        self._strict_exception_groups = strict

    async def _enter(self, nursery: trio.Nursery) -> trio.Nursery:
        self._nursery = nursery
        loop = _loop_for(nursery, self._loop)
        scope = self._scope = new_scope(NurseryScope, loop, nursery, self._handlers)
        scope.body_began()
        loop.trio_run.nursery_scopes[nursery] = (public_scope(scope),)
        replace_start_methods(nursery, self._start_soon, self._start)
        make_current(scope)
        return nursery

    def _start_soon(self, *args: Any, **kwargs: Any) -> None:
        self._scope.task_is_starting()
        token = CURRENT.set(self._scope)
        try:
            trio.Nursery.start_soon(self._nursery, *args, **kwargs)
        finally:
            CURRENT.reset(token)

    async def _start(self, *args: Any, **kwargs: Any) -> Any:
        scope = self._scope
        scope.task_is_starting()
        token = CURRENT.set(scope)
        scope.add_ref()  # The task is not among the nursery's until it has started.
        try:
            return await trio.Nursery.start(self._nursery, *args, **kwargs)
        finally:
            scope.drop_ref()
            CURRENT.reset(token)

    async def _leave(self, raised: BaseException | None) -> BaseException | None:
        restore_start_methods(self._nursery)
        with self._scope.loop.crash_on_error:
            self._scope.nursery_closed()  # At most a timeout with no cancel watcher is left.
        return raised
