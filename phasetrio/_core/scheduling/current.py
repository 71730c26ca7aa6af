"""The current scope, which is a context variable.

A task or a callback inherits it from whoever started it, as it does the rest of its context.
"""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, NoReturn, cast

from ..base.errors import NoLoopError

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .loop_state import LoopState
    from .observer import Observer
    from .scope import ScopeState


class _NoScope:
    """Stands in for a scope outside any loop, so that fast paths need no test for None."""

    fast_thread = None

    def check_usable(self) -> NoReturn:
        raise NoLoopError(
            "no phasetrio loop is running here, and a plain trio nursery does not own callbacks. "
            "Call this inside phasetrio.run(main) or 'async with phasetrio.open_nursery()', or "
            "use a method of phasetrio.scope_of(nursery). To join a loop that another task "
            "opened, use 'async with phasetrio.open_scope(loop=loop)'"
        )

    check_can_schedule = check_can_set_timeout = check_usable


NO_SCOPE = cast("ScopeState", _NoScope())

CURRENT = ContextVar("phasetrio scope", default=NO_SCOPE)

# The current scope, unchecked. It is bound once here, because `CURRENT.get()` in another
# module would build a method object at every call.
scope_here = CURRENT.get


def usable_scope() -> ScopeState:
    """The current scope. Raises if there is none, if it has exited, or on another thread."""
    scope = scope_here()
    scope.check_usable()
    return scope


def live_scope() -> ScopeState | None:
    """The current scope, closed or not, if its loop is running on this thread."""
    scope = scope_here()
    return scope if scope is not NO_SCOPE and scope.loop.runs_here() else None


def live_loop() -> LoopState | None:
    scope = live_scope()
    return None if scope is None else scope.loop


def can_start_task() -> bool:
    """Whether there is a current scope, and it has not stopped."""
    if (scope := live_scope()) is None:
        return False
    scope.notice_closing()
    return not (scope.stopped or scope.is_cancelled())


def observers_here() -> Sequence[Observer]:
    scope = scope_here()
    return () if scope is NO_SCOPE else scope.loop.observers


def make_current(scope: ScopeState) -> None:
    scope.context_token = CURRENT.set(scope)


def restore_current(scope: ScopeState) -> None:
    """Undo `make_current`.

    Blocks in one context usually nest. But pytest-trio runs a test's fixtures in tasks that share
    a context, and those end in any order. If a block that was entered after ours is still open,
    it must stay current. So it takes over our token, and restores our predecessor when it exits.
    """
    token, scope.context_token = scope.context_token, None
    assert token is not None
    later = scope_here()
    while later is not scope and (later_token := getattr(later, "context_token", None)):
        if later_token.old_value is scope:
            later.context_token = token
            return
        later = later_token.old_value
    try:  # noqa: SIM105  (`suppress` would add 2% to the cost of a scope.)
        CURRENT.reset(token)
    except ValueError:  # The block is in an async generator, which another task is finalizing.
        pass
