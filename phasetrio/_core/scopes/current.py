"""The current scope, which is a context variable."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any, NoReturn

from ..base.errors import NoLoopError
from ..base.fast_path import SLOW


class _NoScope:
    """Stands in for a scope outside any loop, so that fast paths need no test for None."""

    fast_lock = SLOW

    def check_usable(self) -> NoReturn:
        raise NoLoopError(
            "no phasetrio loop is running here. Call this inside phasetrio.run(main) or "
            "'async with phasetrio.open_nursery()', or use a method of "
            "phasetrio.scope_of(nursery). A task started outside a loop can join it with "
            "'async with phasetrio.open_scope(loop=loop)'"
        )

    admit = admit_timeout = check_usable


NO_SCOPE: Any = _NoScope()

# It holds an `Owner`. Read it through the functions in `owner`, which say so.
CURRENT: ContextVar[Any] = ContextVar("phasetrio scope", default=NO_SCOPE)


def make_current(owner: Any) -> None:
    """Until `restore_current`. The owner keeps the token."""
    owner.context_token = CURRENT.set(owner)


def restore_current(owner: Any) -> None:
    token, owner.context_token = owner.context_token, None
    # Blocks in one context usually nest. But pytest-trio runs a test's fixtures in tasks that
    # share one, and those end in any order. Then the block entered after ours takes our token.
    later = CURRENT.get()
    while later is not owner and getattr(later, "context_token", None) is not None:
        if later.context_token.old_value is owner:
            later.context_token = token
            return
        later = later.context_token.old_value
    CURRENT.reset(token)
