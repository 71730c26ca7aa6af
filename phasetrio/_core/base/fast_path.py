"""The one test that picks a fast path: ``holds(scope.fast_lock)``.

A loop's thread holds a lock that nobody ever waits for. A scope points at that lock while
scheduling on it needs no check and nobody watches, and otherwise at `SLOW`, which no thread
holds. So misuse, cancellation, ``debug`` and tracing cost the fast paths nothing. Code that
only the loop's thread runs asks ``scope.fast_lock is SLOW``.
"""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Callable

SLOW = threading.RLock()

# Private, though `threading.Condition` asks the same way. The cheapest public test of the
# thread adds a tenth to the cost of a tick.
holds: Callable[[threading.RLock], bool] = type(SLOW)._is_owned  # type: ignore[attr-defined]


def lock_for_this_thread() -> threading.RLock:
    lock = threading.RLock()
    lock.acquire()
    return lock
