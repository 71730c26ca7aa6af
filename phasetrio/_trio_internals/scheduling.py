"""Chooses the order of trio's tasks, and reaches into the waits of tasks other than this one.

- ``_ALLOW_DETERMINISTIC_SCHEDULING`` and ``_r``: with the first set, trio sorts each batch
  of runnable tasks by age, hands it to ``_r.shuffle``, and runs it from the end. This is the
  hook that pytest-trio gives to Hypothesis, and the only way to choose the order.
- ``GLOBAL_RUN_CONTEXT.runner.runq``: a task that is put back there waits for the next pass.
- ``Runner.waiting_for_idle`` and ``clock_autojump_threshold``: nothing else says that the clock
  is about to jump.
- ``Task._cancel_status``: trio tells only the running task of its deadline.
- ``Task._cancel_points``: nothing else shows a checkpoint that does not yield.
- ``Task._abort_func``, ``_attempt_abort`` and ``_next_send``: the only way to end a wait inside
  a shield, and so to report a deadlock there and not hang.
"""

from __future__ import annotations

import math
import threading
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import outcome
import trio

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from trio.lowlevel import Task

# Given the runnable tasks, oldest first, returns those that step in this pass, in order.
Arrange: TypeAlias = "Callable[[list[Task]], list[Task]]"

_RUN: Any = getattr(getattr(trio, "_core", None), "_run", None)

# The hook is global, but each thread has a run of its own.
_lock = threading.Lock()
_arrangers: dict[int, Arrange] = {}
_restore = ExitStack()


def _has_hook() -> bool:
    return (
        hasattr(_RUN, "_ALLOW_DETERMINISTIC_SCHEDULING")
        and hasattr(getattr(_RUN, "_r", None), "__dict__")
        and hasattr(_RUN, "GLOBAL_RUN_CONTEXT")
        and hasattr(getattr(_RUN, "Runner", None), "runq")
    )


@contextmanager
def arranging(arrange: Arrange) -> Iterator[None]:
    """Order the tasks of this thread's runs. On a trio with no such hook, do nothing."""
    with _lock:
        if not _arrangers and _has_hook():
            flag = "_ALLOW_DETERMINISTIC_SCHEDULING"
            _restore.callback(setattr, _RUN, flag, getattr(_RUN, flag))
            _restore.callback(delattr, _RUN._r, "shuffle")
            _RUN._r.shuffle = _shuffle
            setattr(_RUN, flag, True)
        _arrangers[threading.get_ident()] = arrange
    try:
        yield
    finally:
        with _lock:
            del _arrangers[threading.get_ident()]
            if not _arrangers:
                _restore.close()


def _shuffle(batch: list[Task]) -> None:
    arrange = _arrangers.get(threading.get_ident())
    if arrange is None:
        type(_RUN._r).shuffle(_RUN._r, batch)
    elif batch:
        order = arrange(batch)
        if len(order) < len(batch):
            current_runner().runq.extend(set(batch).difference(order))
        batch[:] = reversed(order)


def current_runner() -> Any:
    return _RUN.GLOBAL_RUN_CONTEXT.runner


def is_about_to_jump(timeout: float) -> bool:
    """In an instrument's ``after_io_wait``: whether trio will now let its clock jump."""
    runner = current_runner()
    is_idle = not runner.runq and not runner.waiting_for_idle
    return bool(is_idle and runner.clock_autojump_threshold <= timeout)


def is_any_runnable() -> bool:
    try:
        return bool(current_runner().runq)
    except AttributeError:
        return bool(trio.lowlevel.current_statistics().tasks_runnable)  # Ten times slower.


def next_deadline() -> float:
    """The earliest of the whole run."""
    try:
        deadline: float = current_runner().deadlines.next_deadline()
    except AttributeError:  # This is ten times slower.
        return trio.current_time() + trio.lowlevel.current_statistics().seconds_to_next_deadline
    return deadline


def deadlines_around(task: Task) -> Iterator[float]:
    """Its effective deadline, and then that of each cancel scope further out."""
    status = getattr(task, "_cancel_status", None)
    while status is not None:
        yield status.effective_deadline()
        status = status.parent


def count_cancel_points(task: Task) -> float:
    """How often it has looked for cancellation. If we cannot tell, no two answers are equal."""
    return getattr(task, "_cancel_points", math.nan)


def interrupt(task: Task, error: BaseException, *, force: bool = False) -> None:
    """Raise `error` from a task's wait or checkpoint, whatever its shields.

    With `force`, do so even if that wait refuses to be cancelled.
    """

    def raise_error() -> NoReturn:
        raise error

    if getattr(task, "_abort_func", None) is not None:
        task._attempt_abort(raise_error)
    if getattr(task, "_next_send", None) is not None:  # It is runnable.
        task._next_send = outcome.Error(error)
    elif force and task._next_send_fn is None:
        trio.lowlevel.reschedule(task, outcome.Error(error))
