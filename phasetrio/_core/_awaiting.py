"""How a trio task waits for a promise, or for the drain, and takes its turn afterwards."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

import trio
from trio.lowlevel import Abort, enable_ki_protection

from ._current import current_owner, live_owner, unchecked_owner
from ._observing import find_origin
from ._reaction import PENDING, Reaction

if TYPE_CHECKING:
    from ._owner import Owner
    from ._promise import Promise


class _Driver(threading.local):
    is_async_function = False


DRIVER = _Driver()


def in_async_function() -> bool:
    return DRIVER.is_async_function


class Resumption(Reaction):
    """Wakes a task, and blocks the drain until the task has made one step."""

    __slots__ = ("_origin", "_owner", "_source", "_task", "_waiting")
    _kind = "await"

    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        self._origin = find_origin() if owner.engine.watched else None
        self._task = trio.lowlevel.current_task()
        self._waiting = True

    def _subject(self) -> object:
        return self._origin.function if self._origin else self._task.name

    def _only_wakes_a_task(self) -> bool:
        return self._waiting

    def _run(self) -> None:
        if self._waiting:
            drain = self._owner.drain
            drain.blocked = not drain.closed
            trio.lowlevel.reschedule(self._task)

    def resume(self) -> None:
        drain = self._owner.drain
        if not drain.closed:
            drain.step_begins(self)

    def stop_awaiting(self, _: object) -> Abort:
        self._waiting = False
        self._source._unsubscribe(self)
        self._source._await_cancelled()
        return Abort.SUCCEEDED

    def stop_flushing(self, _: object) -> Abort:
        del self._owner.drain.flushes[self]
        return Abort.SUCCEEDED


async def wait_in_task(promise: Promise[Any]) -> None:
    engine = promise._owner.engine
    owner = unchecked_owner()
    if not (owner.gate._is_owned() and owner.engine is engine):
        if not engine.ended:
            engine.check_thread()
        owner = live_owner() or promise._owner
    if promise._state == PENDING:
        engine.lend(promise)
    if owner.engine.ended:
        await trio.lowlevel.checkpoint()
        return
    resumption = Resumption(owner)
    promise._subscribe(resumption)
    await trio.lowlevel.wait_task_rescheduled(resumption.stop_awaiting)
    resumption.resume()


@enable_ki_protection
async def flush() -> None:
    """Wait until the drain is done: every tick and microtask, and all that they queue.

    No callback of a phase starts between the end of the drain and your next step.
    """
    if in_async_function():
        await trio.lowlevel.checkpoint()  # Let the function's driver explain.
    resumption = Resumption(current_owner())
    drain = resumption._owner.drain
    drain.flushes[resumption] = None
    drain.request()
    await trio.lowlevel.wait_task_rescheduled(resumption.stop_flushing)
    resumption.resume()
