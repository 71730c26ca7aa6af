"""`WakingTask`: waits in trio for one descriptor, and wakes the loop when it is ready.

The descriptor stays ready until a callback has dealt with it, so the task must not wait again at
once. It pauses, and `Poller` sends it back to wait before the loop next sleeps.
"""

from __future__ import annotations

from contextvars import Context
from functools import partial
from selectors import EVENT_READ
from typing import TYPE_CHECKING

import trio
from trio.lowlevel import enable_ki_protection

from ..base.kinds import Phase
from ..base.origins import own_task
from ..base.parking import ParkingSpot
from .poller import Descriptor, Poller

if TYPE_CHECKING:
    from collections.abc import Callable


class WakingTask:
    """`on_failure` gets the error if trio's wait fails, or None if the descriptor is closed."""

    __slots__ = ("_cancel_scope", "_pause", "_poller")

    def __init__(
        self, descriptor: Descriptor, name: str, on_failure: Callable[[Exception | None], None]
    ) -> None:
        self._poller = descriptor._scope.queues[Poller]
        self._pause = ParkingSpot()
        self._cancel_scope = trio.CancelScope()
        run = partial(self._run, descriptor, on_failure)
        descriptor._scope.loop.phase_tasks.start_soon(Phase.POLL, Context(), run, name)

    def resume(self) -> None:
        self._pause.unpark()

    def stop(self) -> None:
        """Trio has let go of the descriptor when this returns, so it can be closed."""
        self._poller.paused_tasks.pop(self._pause, None)
        self._pause.unpark()
        self._cancel_scope.cancel()

    @own_task
    @enable_ki_protection
    async def _run(
        self, descriptor: Descriptor, on_failure: Callable[[Exception | None], None]
    ) -> None:
        lowlevel = trio.lowlevel
        wait = lowlevel.wait_readable if descriptor._event == EVENT_READ else lowlevel.wait_writable
        failure = None
        with self._cancel_scope as scope:
            while not scope.cancel_called and not descriptor._is_stale():
                if descriptor._polled:
                    self._poller.task_is_waiting(descriptor)
                    try:
                        await wait(descriptor._fd)
                    except trio.ClosedResourceError:
                        break
                    except (trio.BusyResourceError, OSError) as error:
                        failure = error
                        break
                    self._poller.task_has_woken(descriptor, self._pause)
                    descriptor._scope.loop.wake()
                await self._pause.park()
        if not scope.cancel_called:
            on_failure(failure)
