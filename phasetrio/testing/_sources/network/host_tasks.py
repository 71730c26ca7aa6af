"""Runs a task on a host, so that a crash can cancel it."""

from __future__ import annotations

import inspect
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from ...._core import CURRENT, enter_scope_of, live_loop, name_of
from ...._simulation import HOST
from ....trace._events import members
from ..._runtime.control import current_scheduler
from ..._runtime.no_loop import is_loop_left_out
from ..._runtime.waits import descendants
from .hidden_nursery import HiddenNursery
from .trio_sockets import EndlessWait

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    import trio

    from .routing import Boot


class HostTasks:
    """The nursery of all the hosts' tasks. Make it in the task that opened the network."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self.nursery = nursery
        self._scope = CURRENT.get()

    def run(self, boot: Boot, *args: Any, **task_status: Any) -> Awaitable[None]:
        """Trio calls this in the new task's context, so it has its host before its first step."""
        HOST.set(boot)
        # The starter's loop may be another host's, and end when that crashes. So the task joins
        # the loop around the network, or else the run's shared loop.
        starter_has_loop = _has_loop()
        CURRENT.set(self._scope)
        return _run_on(boot, starter_has_loop or _has_loop(), *args, **task_status)


def _has_loop() -> bool:
    return not is_loop_left_out() and live_loop() is not None


async def _run_on(
    boot: Boot,
    has_loop: bool,
    async_fn: Callable[..., Awaitable[object]],
    *args: object,
    **task_status: object,
) -> None:
    """The nursery is what a crash cancels. It also owns the task's timers and other handles."""
    __tracebackhide__ = True
    try:
        async with HiddenNursery() as nursery:
            boot.nurseries[nursery] = None
            if boot.has_crashed:
                nursery.cancel_scope.cancel()
            if has_loop:
                enter_scope_of(nursery)
            if not inspect.isawaitable(coroutine := async_fn(*args, **task_status)):
                raise TypeError(f"a host runs an async function, not {name_of(async_fn)}")
            await coroutine
            if (scheduler := current_scheduler()) is not None:
                scheduler.stop_varying([nursery.parent_task])  # Only our own code is left.
    except* EndlessWait as ended:
        for each in members(ended):
            if (error := _error_before(each)) is not None:
                raise error from error.__cause__
    finally:
        boot.nurseries.pop(nursery, None)


def _error_before(ending: BaseException) -> BaseException | None:
    """What a task was failing with, if anything, when its clean-up began to wait."""
    error = ending.__context__
    while error is not None and not isinstance(error, Exception):
        error = error.__context__
    return error


def stop_varying(boot: Boot) -> None:
    """A crashed process runs no clean-up, so the order of these tasks' last steps is no race."""
    if (scheduler := current_scheduler()) is not None:
        for nursery in boot.nurseries:
            scheduler.stop_varying(descendants(nursery.parent_task))


def task_name(async_fn: object) -> str:
    """As trio would name it."""
    while isinstance(async_fn, partial):
        async_fn = async_fn.func
    with suppress(AttributeError):
        return f"{async_fn.__module__}.{async_fn.__qualname__}"  # type: ignore[attr-defined]
    return repr(async_fn)
