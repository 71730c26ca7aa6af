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

    from ..scopes.owner import Owner

# Jobs and close callbacks can queue more of each other, and either can fail again.
_ROUNDS = 5


def _attempt(fn: Callable[..., object], *args: object) -> None:
    with suppress(BaseException):
        fn(*args)


def shut_down(root: Owner, error: BaseException) -> None:
    roster, loop = root.roster, root.loop
    _attempt(loop.tell_raised, error)
    loop.observers = ()
    roster.drain.closed = roster.drain.attended = True
    roster.cancelling.clear()
    _attempt(roster.list_all_handles)
    owners = list(roster.active)
    for owner in owners:
        outermost = owner.parent is root or owner.parent not in roster.active
        if root.nursery is None and outermost and owner is not root:  # It has no block to raise in.
            _attempt(owner.fail, error)
        _attempt(owner.evict)
        _attempt(owner.cancel)
        for handle in list(owner.handles):
            _attempt(handle.cancel)
    for _ in range(_ROUNDS):
        _attempt(roster.drain.run_after_crash)
        _attempt(run_close_callbacks_now, owners)
    for owner in [*reversed({**dict.fromkeys(owners), **roster.active}), root]:
        _attempt(owner.close)
    _attempt(roster.drain.run_after_crash)
    roster.drain.attended = False
