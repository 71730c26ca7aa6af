"""The task that tells a scope when it has been cancelled: "phasetrio scope".

A timer must not fire once its scope is cancelled, and it is not a task, so trio won't tell it::

    with trio.CancelScope() as outer:
        async with open_scope():
            set_timeout(print, 1, "never")
            outer.cancel()    # When this returns, the timer must be gone.

The obvious way is to check `cancel_called` before each callback. But that misses every cancel
scope further out, and the block would still wait a second for the timer. A task for each timer
would work, but costs thirty times as much, and trio would shuffle timers that are due together.

So a scope has a *cancel watcher*: a task that is parked inside the scope's nursery. When
any `cancel()` reaches that nursery, trio calls the parked task's abort function from inside the
`cancel()`. Ours cancels the scope's handles there and then. It refuses the abort, so the task
stays parked, and keeps the nursery open until the scope's close callbacks have run.

`open_loop` and `open_scope` have one from start to end. The scope of a nursery has one only at
times, and may learn of a cancellation later. See `nursery_scope.py`.

The states
----------

Only this module changes `CancelWatcher.state`.

ABSENT    There is no task.
STARTING  The task will park at its next step. If it is cancelled first, it finds out then.
PARKED    The task is parked. Only in this state is a cancellation noticed at once.
LEAVING   The task will exit at its next step, and so let the nursery close.

The transitions
---------------

ABSENT    -> STARTING  `start` or `want`
STARTING  -> ABSENT    `start` finds that the nursery has closed
STARTING  -> PARKED    the task steps
STARTING  -> LEAVING   `stop`
PARKED    -> LEAVING   `stop`
LEAVING   -> STARTING  `start` or `want`, before the task has stepped
LEAVING   -> ABSENT    the task steps

A cancellation changes no state here. The scope calls `stop` when it has finished cleaning up.
"""

from __future__ import annotations

import enum
from types import MethodType
from typing import TYPE_CHECKING

import trio
from trio.lowlevel import (
    Abort,
    current_task,
    enable_ki_protection,
    wait_task_rescheduled,
)

from ..._trio_internals.tasks import mark_cancellation_caught, stop_hiding
from ..base.origins import own_task
from ..base.parking import ParkingSpot

if TYPE_CHECKING:
    from trio.lowlevel import RaiseCancelT

    from .scope import ScopeState


class WatcherState(enum.Enum):
    ABSENT = enum.auto()
    STARTING = enum.auto()
    PARKED = enum.auto()
    LEAVING = enum.auto()


ABSENT, STARTING, PARKED, LEAVING = WatcherState


class CancelWatcher:
    """It is given its scope at each call. A reference would make a cycle for every request."""

    __slots__ = ("_raise_cancel", "_spot", "state")

    def __init__(self) -> None:
        self.state = ABSENT
        self._spot = ParkingSpot()
        self._raise_cancel: RaiseCancelT | None = None

    def start(
        self, scope: ScopeState, nursery: trio.Nursery, when_started: ParkingSpot | None = None
    ) -> None:
        """Make sure that there is a task, and that it stays. Trio raises if `nursery` is closed."""
        if self.state is not ABSENT:
            self.want()
            return
        self.state = STARTING
        try:
            # Not `nursery.start_soon`, which `open_nursery` has replaced.
            trio.Nursery.start_soon(nursery, self.run, scope, when_started, name="phasetrio scope")
        except BaseException:
            self.state = ABSENT
            raise

    def want(self) -> None:
        """Like `start`, when the task exists already or the caller is about to `run` it."""
        if self.state is not PARKED:
            self.state = STARTING

    def stop(self) -> None:
        if self.state is not ABSENT:
            self.state = LEAVING
            self._spot.unpark()

    @own_task
    @enable_ki_protection
    async def run(self, scope: ScopeState, when_started: ParkingSpot | None = None) -> None:
        try:
            if when_started is not None:
                when_started.unpark()
                when_started = None
            while self.state is STARTING:
                scope.cancel_watcher_is_parking()  # This may call `stop`.
                if self.state is STARTING:
                    self._spot.task = current_task()  # `park` would cost each scope a frame.
                    self.state = PARKED
                    scope.choose_path()
                    await wait_task_rescheduled(
                        MethodType(_abort, scope)
                    )  # Smaller than `partial`.
            self.state = ABSENT
            scope.cancel_watcher_has_left()
        except BaseException as error:
            self.state, self._spot.task = ABSENT, None
            stop_hiding(current_task())  # See `NurseryScope.cancel_watcher_is_parking`.
            scope.loop.crash(error)
            raise

        # We refused a cancellation earlier, so now we deliver it, as any other task would have.
        raise_cancel, self._raise_cancel = self._raise_cancel, None
        if scope.cancel_scope.cancel_called:
            mark_cancellation_caught(scope.cancel_scope)
        elif raise_cancel is not None:
            raise_cancel()
        else:
            await trio.lowlevel.checkpoint_if_cancelled()


def _abort(scope: ScopeState, raise_cancel: RaiseCancelT) -> Abort:
    try:
        scope.cancel_watcher._raise_cancel = raise_cancel
        scope.cancel()
    except BaseException as error:  # An abort function that raises corrupts trio's state.
        scope.loop.crash(error)
    return Abort.FAILED
