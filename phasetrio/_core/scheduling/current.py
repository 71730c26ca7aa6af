"""The current scope, which is a context variable."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any, NoReturn

from ..base.errors import NoLoopError


class _NoScope:
    """Stands in for a scope outside any loop, so that fast paths need no test for None."""

    fast_thread = None

    def check_usable(self) -> NoReturn:
        raise NoLoopError(
            "no phasetrio loop is running here. Call this inside phasetrio.run(main) or "
            "'async with phasetrio.open_nursery()', or use a method of "
            "phasetrio.scope_of(nursery). A task started outside a loop can join it with "
            "'async with phasetrio.open_scope(loop=loop)'"
        )

    check_can_schedule = check_can_set_timeout = check_usable


NO_SCOPE: Any = _NoScope()

# It holds an `ScopeState`. Read it through the functions in `scope`, which say so.
CURRENT: ContextVar[Any] = ContextVar("phasetrio scope", default=NO_SCOPE)


def make_current(scope: Any) -> None:
    """Until `restore_current`. The scope keeps the token."""
    scope.context_token = CURRENT.set(scope)


def restore_current(scope: Any) -> None:
    token, scope.context_token = scope.context_token, None
    # Blocks in one context usually nest. But pytest-trio runs a test's fixtures in tasks that
    # share one, and those end in any order. Then the block entered after ours takes our token.
    later = CURRENT.get()
    while later is not scope and getattr(later, "context_token", None) is not None:
        if later.context_token.old_value is scope:
            later.context_token = token
            return
        later = later.context_token.old_value
    CURRENT.reset(token)
