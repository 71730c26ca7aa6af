"""The ``slow_callback`` option."""

from __future__ import annotations

from contextlib import suppress
from time import perf_counter
from typing import TYPE_CHECKING

import trio

from ..._frames import is_users_frame
from ..base.errors import LOGGER
from ..base.origins import Origin, is_own_task, name_of
from ..scheduling.current import CURRENT
from ..scheduling.observer import Description, Observer, describe

if TYPE_CHECKING:
    from ..scheduling.loop_state import LoopState
    from ..scheduling.work import Work


class SlowCallbackLogger(Observer, trio.abc.Instrument):
    """Times each callback, and each step of a task whose current scope is in the loop.

    An observer sees only the steps that the drain waits for. It would miss the step after a
    `trio.sleep`, say, so this is an instrument too.
    """

    def __init__(self, loop: LoopState, threshold: float) -> None:
        self._loop = loop
        self._threshold = threshold
        self._running: Description | None = None
        self._task: trio.lowlevel.Task | None = None
        self._start = 0.0

    def opened(self, loop: LoopState) -> None:
        trio.lowlevel.add_instrument(self)

    def ended(self, loop: LoopState) -> None:
        with suppress(KeyError):  # Trio drops an instrument that raises.
            trio.lowlevel.remove_instrument(self)

    def started(self, work: Work) -> None:
        self._running = describe(work)
        self._start = perf_counter()

    def finished(self, work: Work) -> None:
        description, self._running = self._running, None
        if description is not None and (elapsed := perf_counter() - self._start) >= self._threshold:
            self._warn(elapsed, description)
        self._start = perf_counter()  # A drain may come just before a task's step.

    def before_task_step(self, task: trio.lowlevel.Task) -> None:
        ours = getattr(task.context.get(CURRENT), "loop", None) is self._loop
        if ours and self._running is None and not is_own_task(task):
            self._task, self._start = task, perf_counter()

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        timed, self._task = self._task, None
        elapsed = perf_counter() - self._start
        if timed is task and self._running is None and elapsed >= self._threshold:
            try:
                self._warn(elapsed, f"task {name_of(task.name)}{_waiting_at(task)}")
            except BaseException as error:  # Trio would only log it.
                self._loop.crash(error)

    def _warn(self, elapsed: float, what: object) -> None:
        phase = self._loop.phase.value
        LOGGER.warning(
            "Blocked the loop for %.0f ms in the %s phase: %s", elapsed * 1000, phase, str(what)
        )


def _waiting_at(task: trio.lowlevel.Task) -> str:
    for frame, lineno in reversed(list(task.iter_await_frames())):
        if is_users_frame(frame):
            code = frame.f_code
            return f", now waiting at {Origin(code.co_filename, lineno, code.co_name)}"
    return ""
