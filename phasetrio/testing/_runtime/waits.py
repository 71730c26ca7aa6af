"""Where a task waits, in the user's terms."""

from __future__ import annotations

import re
import sys
import traceback
from typing import TYPE_CHECKING

import trio

from ..._core import name_of
from ..._frames import is_our_frame, is_trios_frame, is_users_frame, package_of
from ..._trio_internals.stacks import frames_of, handler_of, running_frames
from .._search.descriptions import Line

if TYPE_CHECKING:
    from collections.abc import Hashable, Iterator
    from types import FrameType

    from trio.lowlevel import Task

# A task may wait inside these, but a line of theirs would tell the user nothing.
_PLUMBING = frozenset({"pytest_trio", "anyio", "outcome", "contextlib"})
_RAISES_FOR_OTHERS = sys.stdlib_module_names | {"_pytest", "pluggy", "mock"}


def is_users(frame: FrameType) -> bool:
    return is_users_frame(frame) and package_of(frame) not in _PLUMBING


def descendants(task: Task) -> Iterator[Task]:
    tasks = [task]
    while tasks:
        yield (task := tasks.pop())
        for nursery in task.child_nurseries:
            tasks += nursery.child_tasks


def ancestors(task: Task) -> Iterator[Task]:
    """Beginning with itself."""
    yield task
    while task.parent_nursery is not None:
        yield (task := task.parent_nursery.parent_task)


def all_tasks() -> Iterator[Task]:
    root = trio.lowlevel.current_root_task()
    assert root is not None
    return descendants(root)


def is_in_users_code(task: Task) -> bool:
    for frame, _ in task.iter_await_frames():  # noqa: SIM110 - It is asked at many steps.
        if is_users(frame):
            return True
    return False


def waits_in_phasetrio(task: Task) -> bool:
    frames = [frame for frame in frames_of(task) if not is_trios_frame(frame)]
    return bool(frames) and is_our_frame(frames[-1])


def users_frame(task: Task) -> FrameType | None:
    """The innermost frame of the user's in which a task waits."""
    return next(filter(is_users, reversed(frames_of(task))), None)


def line_at(frame: FrameType) -> Line:
    return Line(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def users_stack(task: Task) -> tuple[Line, ...]:
    """The user's lines on a task's stack, innermost first. The task may be the one that asks."""
    is_running = getattr(task.coro, "cr_running", False)
    frames = running_frames(task) if is_running else reversed(frames_of(task))
    return tuple(map(line_at, filter(is_users, frames)))


def users_traceback(error: BaseException) -> list[Line]:
    """Outermost first. The standard library and pytest raise errors on the user's behalf."""
    return [
        Line(frame.f_code.co_filename, lineno, frame.f_code.co_name)
        for frame, lineno in traceback.walk_tb(error.__traceback__)
        if is_users(frame) and package_of(frame) not in _RAISES_FOR_OTHERS
    ]


def site_of(task: Task) -> Hashable:
    """Equal for two tasks that wait at the same stack of awaits, in this run or another."""
    return hash(
        tuple([(frame.f_code.co_qualname, line) for frame, line in task.iter_await_frames()])
    )


def short_name(task: Task) -> str:
    """Such as "close", where trio has "app.main.<locals>.close"."""
    if (handler := handler_of(task)) is not None:
        return name_of(handler)
    if test := re.fullmatch(r"<test '(.*)'>", task.name):
        return test[1]  # As pytest-trio names it.
    if not re.fullmatch(r"[\w<>]+(\.[A-Za-z_<][\w<>]*)+", task.name):
        return task.name  # The user gave it.
    if (frame := task.coro.cr_frame) is not None and not is_users(frame):
        # It is a test runner's, or wraps the user's function in some other way.
        return next(
            (line.function for line in users_stack(task)[-1:]), task.name.rpartition(".")[2]
        )
    return task.name.rpartition(".")[2]


def name_task(task: Task) -> str:
    """Such as "`close` (pool.py:88) in `shut_down` (app.py:12)"."""
    everything = frames_of(task)
    frames = list(filter(is_users, everything))
    names = [frame.f_code.co_name for frame in frames]
    if not frames or frames[0] is everything[0]:
        names[:1] = [task.name.rpartition(".")[2]]  # It may have been given one.
    calls = [
        f"`{name}` ({line_at(frame).place})" for name, frame in zip(names, frames, strict=False)
    ]
    return " in ".join(reversed(calls[:1] + calls[1:][-2:])) or f"`{names[0]}`"


def waiting_line(task: Task) -> str | None:
    """The innermost line of the user's at which a task waits, with its full path."""
    if (frame := users_frame(task)) is None:
        return None
    return f"{frame.f_code.co_name}, at {frame.f_code.co_filename}:{frame.f_lineno}"
