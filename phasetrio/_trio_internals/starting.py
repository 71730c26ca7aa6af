"""Tells listeners of each trio run as it starts, whoever starts it.

A test runner or a framework calls `trio.run` itself, and trio has no public way to add a clock or
an instrument to a run that has not begun. Replacing the attribute `trio.run` would miss
``from trio import run``, and guest mode. But both of those look up the private ``unrolled_run`` in
trio's own module at each call, so that is what we replace.
"""

from __future__ import annotations

import threading
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeAlias

import trio

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Iterator

Main: TypeAlias = "Callable[..., Awaitable[object]]"
Listener: TypeAlias = "Callable[[StartingRun], None]"

_RUN: Any = getattr(getattr(trio, "_core", None), "_run", None)

_lock = threading.Lock()
_listeners: list[Listener] = []
_restore = ExitStack()
_IS_VISIBLE = ContextVar("phasetrio run is visible", default=True)


class StartingRun:
    """A run whose first task has yet to start. A listener may replace `main` and `clock`."""

    def __init__(self, runner: Any, main: Main) -> None:
        self._runner = runner
        self.main = main
        self.clock: trio.abc.Clock = runner.clock
        self.is_guest: bool = runner.is_guest

    def error(self) -> BaseException | None:
        """What the main task raised. Ask in an instrument's ``after_run``."""
        return getattr(self._runner.main_task_outcome, "error", None)


def can_see_runs_start() -> bool:
    fields = ("clock", "is_guest", "main_task_outcome")
    runner = getattr(_RUN, "Runner", None)
    return hasattr(_RUN, "unrolled_run") and all(hasattr(runner, name) for name in fields)


@contextmanager
def on_run_start(listener: Listener) -> Iterator[None]:
    """Call `listener` in the thread of each run that starts, where it may add instruments."""
    with _lock:
        if not _listeners and can_see_runs_start():
            _restore.callback(setattr, _RUN, "unrolled_run", _RUN.unrolled_run)
            _RUN.unrolled_run = _telling_listeners(_RUN.unrolled_run)
        _listeners.append(listener)
    try:
        yield
    finally:
        with _lock:
            _listeners.remove(listener)
            if not _listeners:
                _restore.close()


@contextmanager
def hiding_runs() -> Iterator[None]:
    """Tell no listener of the runs that start in this block."""
    token = _IS_VISIBLE.set(False)
    try:
        yield
    finally:
        _IS_VISIBLE.reset(token)


def _telling_listeners(unrolled_run: Callable[..., object]) -> Callable[..., object]:
    def start(runner: Any, main: Main, *args: object, **kwargs: object) -> object:
        starting = StartingRun(runner, main)
        for listener in list(_listeners) if _IS_VISIBLE.get() else ():
            listener(starting)
        runner.clock = starting.clock
        return unrolled_run(runner, starting.main, *args, **kwargs)

    return start
