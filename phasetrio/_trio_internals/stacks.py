"""Tells what a task or a thread is waiting for, from the frames of trio's on its stack.

Trio does not say which task waits for a thread or a descriptor, so we look for the functions
that it waits in. That would go wrong in silence if trio rearranged them, so `probe` checks.
"""

from __future__ import annotations

import enum
import inspect
import signal
import traceback
from typing import TYPE_CHECKING

import trio

from .._frames import is_trios_frame, package_of
from .channels import channel_behind

if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType

    from trio.lowlevel import Task

_PARKED = trio.lowlevel.wait_task_rescheduled.__code__
_CANCELLABLE = (_PARKED, trio.lowlevel.checkpoint.__code__)
_IN_THREAD = [trio.to_thread.run_sync.__code__, _PARKED]
# By name, since the last two exist only on kqueue and on Windows.
_IO_WAITS = frozenset({"wait_readable", "wait_writable", "wait_kevent", "wait_overlapped"})
_THREADS_FILE = trio.from_thread.run.__code__.co_filename
_SIGNALS_FILE = inspect.unwrap(trio.open_signal_receiver).__code__.co_filename


class Wait(enum.Enum):
    """The waits of trio's that can decide which task goes first."""

    LOCK = enum.auto()
    SIGNAL = enum.auto()


# The frame that a task has on its stack while it is in such a wait.
WAITS = {
    trio.Lock.acquire.__code__: Wait.LOCK,
    trio.Semaphore.acquire.__code__: Wait.LOCK,
    trio.CapacityLimiter.acquire.__code__: Wait.LOCK,
    trio.Event.wait.__code__: Wait.SIGNAL,
    trio.MemoryReceiveChannel.receive.__code__: Wait.SIGNAL,
    trio.MemorySendChannel.send.__code__: Wait.SIGNAL,
}


def frames_of(task: Task) -> list[FrameType]:
    """Outermost first."""
    if task.coro.cr_frame is None:  # It has ended, which older trios do not expect.
        return []
    return [frame for frame, _ in task.iter_await_frames()]


def running_frames(task: Task) -> Iterator[FrameType]:
    """For the task that is running, whose awaits do not show its stack. Innermost first."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        yield frame
        if frame is task.coro.cr_frame:
            return


def handler_of(task: Task) -> object | None:
    """If `trio.serve_listeners` started the task for a connection, the user's handler."""
    frame = task.coro.cr_frame
    if frame is None or frame.f_code.co_name != "_run_handler" or not is_trios_frame(frame):
        return None
    return frame.f_locals.get("handler")


def shared_object_of(task: Task) -> tuple[str, object, int] | None:
    """For a task in one of `WAITS`: the kind of wait, its object, and a channel's backlog."""
    for frame in frames_of(task):
        if frame.f_code in WAITS:
            target = frame.f_locals.get("self")
            if isinstance(target, trio.MemorySendChannel | trio.MemoryReceiveChannel):
                now = target.statistics()
                backlog = (
                    now.current_buffer_used + now.tasks_waiting_send - now.tasks_waiting_receive
                )
                return frame.f_code.co_name, channel_behind(target), backlog
            if isinstance(target, trio.Lock | trio.StrictFIFOLock):
                return "lock", target, 0
            return "event" if isinstance(target, trio.Event) else "semaphore", target, 0
    return None


def waits_on_descriptor(task: Task) -> bool:
    return any(
        each.f_code.co_name in _IO_WAITS and is_trios_frame(each) for each in frames_of(task)
    )


def thread_job_of(task: Task) -> FrameType | None:
    """The call of `trio.to_thread.run_sync` in which a task waits for its thread, if any."""
    frames = frames_of(task)[-3:]
    codes = [frame.f_code for frame in frames]
    return next((frames[i] for i in range(2) if codes[i : i + 2] == _IN_THREAD), None)


def would_hear_of_cancel(task: Task) -> bool:
    """False if the task has only yielded, having looked for cancellation before."""
    return any(frame.f_code in _CANCELLABLE for frame in frames_of(task))


def count_calls_from_threads() -> int:
    """How many calls of `trio.from_thread.run` are running as system tasks."""
    root = trio.lowlevel.current_root_task()
    assert root is not None
    return sum(
        frames_of(task)[0].f_code.co_filename == _THREADS_FILE
        for nursery in root.child_nurseries
        for task in nursery.child_tasks
    )


def is_delivering_cancellation() -> bool:
    """Whether trio is calling an abort function, and the caller is inside it."""
    frame = inspect.currentframe()
    while frame is not None and not is_trios_frame(frame):
        frame = frame.f_back
    return frame is not None and frame.f_code.co_name == "_attempt_abort"


def has_signal_receiver() -> bool:
    return any(
        inspect.isfunction(handler) and handler.__code__.co_filename == _SIGNALS_FILE
        for handler in map(signal.getsignal, signal.valid_signals())
    )


def is_idle_worker(innermost: FrameType) -> bool:
    """Whether this is the stack of one of trio's worker threads, waiting for its next job."""
    packages = [package_of(frame) for frame, _ in traceback.walk_stack(innermost)]
    return [package for package in packages if package != "threading"] == ["trio"]
