"""Ends a run that is stuck.

Cancelling is best, because `finally` blocks run and fixtures tear down. But a task may be
shielded, or may swallow what we raise. So each time that the run is found to be stuck, we try
the next of these ways:

1. Cancel the test's body.
2. Cancel the main task.
3. Raise the failure in each task that is in the user's code, whatever its shields.
4. Raise it inside trio's scheduler, which crashes the run.

A host that runs trio as its guest, as anyio's test runner does, waits for an answer from the main
task and would hang without it. So for a guest we leave out 2, and in place of 4 we wake each
task with an exception that ``except Exception`` does not catch.
"""

from __future__ import annotations

from contextlib import contextmanager
from typing import TYPE_CHECKING

import trio

from ..._trio_internals.scheduling import interrupt
from ..._trio_internals.tasks import waits_for_tasks
from .dropped_timers import DroppedTimers
from .runaway import StuckError
from .waits import all_tasks, users_frame

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from .waker import Waker


class Abandoned(BaseException):
    """The run is stuck, and the task has ignored gentler ways to end it."""


class Stopper:
    """Tries those ways in turn. For a guest, `abandoned` is the exception to raise in place of 4.

    Attributes:
        failure: Why the run is being ended. It replaces whatever the ending itself raises.
        is_pending: Whether a try is waiting in trio's queue of calls.
        must_crash: Whether the scheduler should raise `failure`.
        on_try: Called before each way is tried.
        dropped_timers: An observer for the run's loops. What it has seen ends the complaint.
    """

    def __init__(
        self, waker: Waker, main_scope: trio.CancelScope, abandoned: type[Abandoned] | None
    ) -> None:
        self.failure: BaseException | None = None
        self.is_pending = self.must_crash = False
        self.on_try: list[Callable[[], None]] = []
        self.dropped_timers = DroppedTimers()
        self._waker = waker
        self._cancel_scopes = [] if abandoned else [main_scope]
        self._abandoned = abandoned
        self._interrupted = False

    @contextmanager
    def cancelled_first(self) -> Iterator[None]:
        with trio.CancelScope() as cancel_scope:
            self._cancel_scopes.append(cancel_scope)
            try:
                yield
            finally:
                self._cancel_scopes.remove(cancel_scope)

    def stop_with(self, error: BaseException) -> None:
        if self.failure is None:
            self.failure = error
        self.stop_soon(repr(error))

    def stop_soon(self, complaint: str) -> None:
        """Not at once: a callback may be about to start, and must not be cancelled under it."""
        if not self.is_pending:
            self.is_pending = True
            trio.lowlevel.current_trio_token().run_sync_soon(self._try_next_way, complaint)

    def _try_next_way(self, complaint: str) -> None:
        self.is_pending = False
        if self.failure is None:
            self.failure = StuckError(complaint + self.dropped_timers.report())
        for listener in self.on_try:
            listener()
        if scopes := [scope for scope in self._cancel_scopes if not scope.cancel_called]:
            scopes[-1].cancel()
        elif not self._interrupted:
            self._interrupted = True
            for task in list(all_tasks()):
                if users_frame(task) is not None:
                    interrupt(task, self.failure)
        elif self._abandoned is not None:
            for task in list(all_tasks()):
                if users_frame(task) is not None:
                    has_children = any(map(waits_for_tasks, task.child_nurseries))
                    interrupt(task, self._abandoned(), force=not has_children)
        else:
            self.must_crash = True
            self._waker.wake()
