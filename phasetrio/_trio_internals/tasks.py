"""What we need of trio's tasks and nurseries that their public API does not offer."""

from __future__ import annotations

from collections.abc import Generator
from contextvars import Context
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import trio
from trio._core._parking_lot import GLOBAL_PARKING_LOT_BREAKER

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Coroutine
    from types import FrameType

T = TypeVar("T")

_EXIT_LISTENERS: dict[trio.lowlevel.Task, list[Any]] = GLOBAL_PARKING_LOT_BREAKER


def replace_start_methods(
    nursery: trio.Nursery, start_soon: Callable[..., None], start: Callable[..., Awaitable[Any]]
) -> None:
    """Let `open_nursery` make its scope current in each task that its nursery starts.

    A task copies the context of whoever starts it, and trio has no argument for another
    context. `trio.Nursery` cannot be subclassed, so we set the methods on the one instance.
    That works only as long as trio gives nurseries a ``__dict__``.
    """
    nursery.start_soon, nursery.start = start_soon, start  # type: ignore[method-assign,assignment]


def restore_start_methods(nursery: trio.Nursery) -> None:
    del nursery.start_soon, nursery.start


def hide(task: trio.lowlevel.Task) -> None:
    """Take a task out of its nursery's `child_tasks`. It must call `stop_hiding` before it exits.

    It still holds the nursery open, as one that `Nursery.start` has yet to hand over.
    """
    nursery: Any = task.parent_nursery
    if task in nursery._children:
        nursery._children -= {task}  # With no call here, no signal handler can raise half way.
        nursery._pending_starts += 1


def stop_hiding(task: trio.lowlevel.Task) -> None:
    nursery: Any = task.parent_nursery
    if task not in nursery._children:
        nursery._children |= {task}
        nursery._pending_starts -= 1


def waits_for_tasks(nursery: trio.Nursery) -> bool:
    """Whether it has any, including those that are hidden or starting."""
    return bool(nursery.child_tasks or nursery._pending_starts)


class ExitListener(Protocol):
    def break_lot(self, task: trio.lowlevel.Task) -> None:
        """Trio calls this as the task exits, taking the listener for a `ParkingLot`."""


def add_exit_listener(task: trio.lowlevel.Task, listener: ExitListener) -> None:
    """An instrument could tell us too, but every nursery would pay for installing one."""
    if task in _EXIT_LISTENERS:
        _EXIT_LISTENERS[task].append(listener)
    else:
        _EXIT_LISTENERS[task] = [listener]


def remove_exit_listener(task: trio.lowlevel.Task, listener: ExitListener) -> bool:
    """Returns False if the task has exited."""
    listeners = _EXIT_LISTENERS.get(task)
    if listeners is None:
        return False
    if listeners[-1] is listener:  # Trio's own function would search from the oldest.
        listeners.pop()
    else:
        listeners.remove(listener)
    if not listeners:
        del _EXIT_LISTENERS[task]
    return True


def mark_cancellation_caught(cancel_scope: trio.CancelScope) -> None:
    """Have the effect of a `Cancelled` that reaches `cancel_scope`, without raising one.

    Raising it only for the nursery to catch it is a fifth of the cost of a cancelled scope.
    Trio documents this attribute as read-only.
    """
    cancel_scope.cancelled_caught = True


def is_cancelled(nursery: trio.Nursery) -> bool:
    """Whether its tasks are, by any cancel scope. Trio can say that only of the current task."""
    status = nursery.cancel_scope._cancel_status
    return status is not None and status.effectively_cancelled


def is_open(nursery: trio.Nursery) -> bool:
    """Whether it is among its task's `child_nurseries`, without a search of those."""
    return nursery.cancel_scope._cancel_status is not None


def is_main_task(task: trio.lowlevel.Task) -> bool:
    """The root task has a nursery for its helper, one for system tasks, and one for main."""
    root = trio.lowlevel.current_root_task()
    return root is not None and task.parent_nursery in root.child_nurseries[2:]


def start_system_task(async_fn: Callable[[T], Awaitable[None]], argument: T, *, name: str) -> None:
    """`spawn_system_task`, which also works while trio finalizes the last async generators.

    The nursery for system tasks has closed by then, but the helper's is still open.
    """
    try:
        trio.lowlevel.spawn_system_task(async_fn, argument, name=name, context=Context())
    except RuntimeError:
        root = trio.lowlevel.current_root_task()
        if root is None or not root.child_nurseries:
            raise
        nursery = root.child_nurseries[0]
        Context().run(lambda: nursery.start_soon(async_fn, argument, name=name))


def error_of(task: trio.lowlevel.Task, frame: FrameType | None) -> BaseException | None:
    """What a task has just raised from `frame`. Trio tells its nursery, but not an instrument."""
    errors: list[BaseException] = getattr(task.parent_nursery, "_pending_excs", [])
    entry = errors[-1].__traceback__ if errors else None
    return errors[-1] if entry is not None and entry.tb_frame is frame else None


def is_entering_cancel_scope(frame: FrameType) -> bool:
    """Whether this is the call that ``with trio.CancelScope()`` makes, as a nursery also does."""
    return frame.f_code is trio.CancelScope.__enter__.__code__


class CallBetweenSteps(Generator[Any, Any, T]):
    """Awaits `coroutine`, and calls `fn` before each of its steps but the first.

    A generator function could do the same, but `Task.iter_await_frames` would stop at it, and
    debuggers would not see the user's frames. That method follows ``cr_frame`` and ``cr_await``,
    so this object forwards the coroutine's attributes.
    """

    __slots__ = ("_coroutine", "_fn", "_started")

    def __init__(self, coroutine: Coroutine[Any, Any, T], fn: Callable[[], object]) -> None:
        self._coroutine, self._fn, self._started = coroutine, fn, False

    def __await__(self) -> Generator[Any, Any, T]:
        return self

    def __getattr__(self, name: str) -> Any:
        return getattr(self._coroutine, name)

    def send(self, value: object) -> Any:
        if self._started:
            self._fn()
        self._started = True
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        self._fn()
        return self._coroutine.throw(*error)
