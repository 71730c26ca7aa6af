"""What we need of trio's tasks and nurseries that their public API does not offer."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Any, TypeVar

import trio

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Coroutine
    from types import FrameType

T = TypeVar("T")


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


def mark_cancellation_caught(cancel_scope: trio.CancelScope) -> None:
    """Have the effect of a `Cancelled` that reaches `cancel_scope`, without raising one.

    Raising it only for the nursery to catch it is a fifth of the cost of a cancelled scope.
    Trio documents this attribute as read-only.
    """
    cancel_scope.cancelled_caught = True


def is_main_task(task: trio.lowlevel.Task) -> bool:
    """The root task has a nursery for its helper, one for system tasks, and one for main."""
    root = trio.lowlevel.current_root_task()
    return root is not None and task.parent_nursery in root.child_nurseries[2:]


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
