"""Shuts a loop down after an error in our own code, when its records cannot be trusted.

Nothing here waits, or needs a count to be right. Each step is tried whatever became of the
last: their errors only follow from the first, and are dropped.
"""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from ..phases.callbacks import run_close_callbacks_now

if TYPE_CHECKING:
    from collections.abc import Callable

    from ..scheduling.scope import ScopeState

# Jobs and close callbacks can queue more of each other, and either can fail again.
_ROUNDS = 5


def _attempt(fn: Callable[..., object], *args: object) -> None:
    with suppress(BaseException):
        fn(*args)


def shut_down(root: ScopeState, error: BaseException) -> None:
    registry, loop = root.registry, root.loop
    _attempt(loop.notify_raised, error)
    loop.observers = ()
    registry.drain.closed = registry.drain.attended = True
    registry.cancelling.clear()
    _attempt(registry.list_all_handles)
    scopes = list(registry.active)
    for scope in scopes:
        outermost = scope.parent is root or scope.parent not in registry.active
        if root.nursery is None and outermost and scope is not root:  # It has no block to raise in.
            _attempt(scope.fail, error)
        _attempt(scope.force_cancel)
        _attempt(scope.cancel)
        for handle in list(scope.handles):
            _attempt(handle.cancel)
    for _ in range(_ROUNDS):
        _attempt(registry.drain.run_after_crash)
        _attempt(run_close_callbacks_now, scopes)
    for scope in [*reversed({**dict.fromkeys(scopes), **registry.active}), root]:
        _attempt(scope.close)
    _attempt(registry.drain.run_after_crash)
    registry.drain.attended = False
