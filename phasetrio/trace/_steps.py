"""Turns the steps of trio's tasks into events.

Trio tells an instrument that a task has been woken, but not why. We work that out from the moment
at which it happens: in another task's step, in trio's wait for I/O, or just after that wait, when
deadlines expire. That is a `Wake`, and `why` depends on it.
"""

from __future__ import annotations

import enum
import math
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import attrs
import trio

from .._core import Origin, Phase
from .._frames import package_of
from .._simulation import host_name
from .._trio_internals.stacks import Wait, shared_object_of
from .._trio_internals.tasks import error_of, is_main_task
from ._code import handlers_name, where_it_waits
from ._events import Event
from ._recording import Step, note_error
from ._records import QueueRecord, Wake, due_at, microseconds

if TYPE_CHECKING:
    from types import FrameType

    from trio.lowlevel import Task

    from ._runs import RunLog, TaskLog


class _Role(enum.Enum):
    USER = enum.auto()
    WRAPPER = enum.auto()  # The library's function around one of the user's, as in `run`.
    SYSTEM = enum.auto()
    OWN = enum.auto()


@attrs.define(eq=False)
class _Progress:
    """Where a task stands between two steps."""

    role: _Role
    log: TaskLog
    name: str | None  # To be shown in place of trio's.
    record: QueueRecord | None = None  # Of its next step, once it is runnable.
    wake: Wake | None = None  # What that will say, if it is known beforehand.
    waits_at: Origin | None = None
    wait: Wait | None = None
    deadline: float = math.inf
    parked_at: float = 0.0
    asked_for_lock: int | None = None
    shared: tuple[str, int | None, int] = ("", None, 0)  # For the record of its next step.
    locks: list[trio.Lock | trio.StrictFIFOLock] = attrs.Factory(list)  # Held, or asked for.


class StepRecorder(trio.abc.Instrument):
    def __init__(self, run: RunLog) -> None:
        self._run = run
        self._recording = run.recording
        self._seconds = trio.lowlevel.current_clock().current_time
        self._tasks: WeakKeyDictionary[Task, _Progress] = WeakKeyDictionary()
        self._stepping: Task | None = None
        self._frame: FrameType | None = None
        self._waker = Wake.UNSEEN  # What would explain a wake-up now, if no event is running.
        self._last_to_exit: QueueRecord | None = None

    def attach(self) -> None:
        trio.lowlevel.add_instrument(self)
        with suppress(RuntimeError):  # No task is stepping.
            if not self._recording.here.running:
                self.before_task_step(trio.lowlevel.current_task())

    def detach(self) -> None:
        """End the step in progress. A run on another thread detaches us at its next step."""
        if self._stepping is not None:
            self._end_step(self._stepping, parked=False)
        with suppress(KeyError):
            trio.lowlevel.remove_instrument(self)

    def run_raised(self, error: BaseException) -> None:
        """The main task has no nursery that would hold its error."""
        if self._last_to_exit is not None:
            note_error(self._last_to_exit, error)

    def before_io_wait(self, timeout: float) -> None:
        self._waker = Wake.OUTSIDE

    def after_io_wait(self, timeout: float) -> None:
        self._waker = Wake.DEADLINE

    def task_spawned(self, task: Task) -> None:
        self._progress(task).wake = Wake.START

    def task_scheduled(self, task: Task) -> None:
        progress = self._progress(task)
        if task is self._stepping:
            progress.wake = Wake.CHECKPOINT  # Its record is made when the step has ended.
        elif self._may_show(progress):
            progress.record = self._note_queued(task, progress, self._recording.current())

    def before_task_step(self, task: Task) -> None:
        if self._recording.stopped:
            self.detach()
            return
        here, progress = self._recording.here, self._progress(task)
        self._waker = Wake.OUTSIDE if progress.role is _Role.SYSTEM else Wake.UNSEEN
        # A turn lasts for several steps if its task enters a scope.
        in_turn = progress.log.last in here.running
        here.suspended = 0 if in_turn else len(here.running)
        if not self._may_show(progress):
            return
        record = progress.record or self._note_queued(task, progress, None)
        progress.record = progress.wake = None
        self._give_event(record, progress)
        record.event.host = host_name(task.context)
        self._stepping, self._frame = task, task.coro.cr_frame
        is_users = progress.role is _Role.USER or progress.waits_at is not None
        commit = partial(self._commit, record, task)
        here.step = Step(task.coro, record.event, commit, is_users, in_turn)
        record.event.start = self._recording.now()

    def task_exited(self, task: Task) -> None:
        step = self._recording.here.step
        if task is not self._stepping or step is None or step.is_turn:
            return
        if (error := error_of(task, self._frame)) is not None:
            note_error(step.commit(), error)
        elif step.is_users and is_main_task(task):
            self._last_to_exit = step.commit()

    def after_task_step(self, task: Task) -> None:
        if task is self._stepping:
            self._end_step(task, parked=True)
        here = self._recording.here
        here.suspended = len(here.running)

    def _end_step(self, task: Task, *, parked: bool) -> None:
        here, progress = self._recording.here, self._progress(task)
        step, here.step, self._stepping, self._frame = here.step, None, None, None
        assert step is not None
        event = step.event
        event.duration = event.duration or self._recording.now() - event.start
        alive = parked and step.coroutine.cr_frame is not None
        stack, progress.wait = where_it_waits(task) if alive else ((), None)
        progress.waits_at = stack[0] if stack else None
        locks_held = _note_shared(task, progress)
        if not step.is_turn and (step.is_users or progress.waits_at is not None):
            step.commit()
            event.origin = progress.waits_at
        last = progress.log.last
        if last is not None and (step.is_turn or last.event is event):
            last.event.waits_at, last.callers = progress.waits_at, stack[1:]
            last.event.waits_at, last.locks_held = progress.waits_at, locks_held
            self._run.note_joins(task)
            if progress.wait is Wait.LOCK:
                progress.asked_for_lock = last.event.index
        if alive and progress.wake is Wake.CHECKPOINT:
            if progress.wait is not None:
                progress.deadline = trio.current_effective_deadline()
            progress.record = self._note_queued(task, progress, last)
        elif alive:
            progress.deadline = trio.current_effective_deadline()
            progress.parked_at = self._seconds()

    def _commit(self, record: QueueRecord, task: Task) -> QueueRecord:
        if record.event.index < 0:
            record.name = record.event.name = self._progress(task).name or task.name
            record.event.host = record.event.host or host_name(task.context)
            self._recording.add(record)
            self._run.add_to_task(record, task)
        return record

    def _progress(self, task: Task) -> _Progress:
        progress = self._tasks.get(task)
        if progress is None:
            log = self._run.log_of(task)
            role = _Role.OWN if log.is_own else _role(task)
            progress = self._tasks[task] = _Progress(role, log, handlers_name(task))
            if progress.role is _Role.USER:
                self._run.number_of(task)  # In the order of their birth, which varies least.
        return progress

    def _may_show(self, progress: _Progress) -> bool:
        if progress.role is _Role.WRAPPER and progress.log.home is not None:
            progress.role = _Role.USER  # It was spawned.
        return progress.role in (_Role.USER, _Role.WRAPPER)

    def _note_queued(
        self, task: Task, progress: _Progress, waker: QueueRecord | None
    ) -> QueueRecord:
        recording, now = self._recording, self._seconds()
        last = progress.log.last_index
        record = QueueRecord(
            kind="step",
            name=progress.name or task.name,
            origin=progress.waits_at,
            serial=next(recording.serials),
            set_at=microseconds(now),
            run=self._run.number,
            thread=recording.here.thread,
            wake=self._classify(progress, waker, now),
            cause=waker.event if waker else None,
            queued_by=waker.event.index if waker else last,
            waiting_by=recording.count,
            since=recording.count,
        )
        record.waited_in, record.waited_on, record.backlog = progress.shared
        if record.waited_in and record.wake is not Wake.DEADLINE:
            record.timeout = due_at(progress.deadline)
        if last is not None or record.queued_by is not None:
            record.since = min(each for each in (last, record.queued_by) if each is not None)
        if record.wake in (Wake.DEADLINE, Wake.OUTSIDE):
            # Like a timer or a watcher, it has been waiting since it was set.
            record.waiting_by = 0 if last is None else last + 1
        if record.wake is Wake.DEADLINE:
            record.set_at, record.due = microseconds(progress.parked_at), due_at(progress.deadline)
        elif record.wake is Wake.LOCK and self._stepping is not None:
            record.rival = self._progress(self._stepping).asked_for_lock
        return record

    def _classify(self, progress: _Progress, waker: QueueRecord | None, now: float) -> Wake:
        if progress.wake is Wake.CHECKPOINT and progress.wait is Wait.SIGNAL:
            return Wake.PASSED
        if progress.wake is not None:
            return progress.wake
        if waker is not None:
            releaser = self._stepping and waker.event.task and self._progress(self._stepping)
            held = releaser and releaser.asked_for_lock is not None
            return Wake.LOCK if progress.wait is Wait.LOCK and held else Wake.EVENT
        if self._waker is Wake.DEADLINE and not -math.inf < progress.deadline <= now:
            return Wake.UNSEEN
        return self._waker

    def _give_event(self, record: QueueRecord, progress: _Progress) -> None:
        number, state = next(iter(self._run.loops.items()), (0, None))
        now = self._seconds()
        record.event = Event(
            index=-1,
            kind="step",
            name=record.name,
            phase=state.phase if state else Phase.MAIN,
            iteration=state.iteration if state else 0,
            loop=number,
            start=0.0,
            duration=0.0,
            time=now,
            origin=None,
            cause=record.cause,
            delay=None,
            late=round(now - progress.deadline, 9) if record.wake is Wake.DEADLINE else None,
        )


def _note_shared(task: Task, progress: _Progress) -> int:
    """Note the lock or channel that a task now waits on. Returns how many other locks it holds."""
    kind, target, backlog = (progress.wait and shared_object_of(task)) or ("", None, 0)
    progress.shared = kind, id(target) if kind else None, backlog
    if progress.locks:
        others = (lock for lock in progress.locks if lock is not target)
        progress.locks = [lock for lock in others if lock.statistics().owner is task]
    held = len(progress.locks)
    if kind and isinstance(target, trio.Lock | trio.StrictFIFOLock):
        progress.locks.append(target)
    return held


def _role(task: Task) -> _Role:
    frame = task.coro.cr_frame
    package = frame and package_of(frame)
    if package == "phasetrio":  # What a simulated host wraps is always the user's function.
        return _Role.WRAPPER if host_name(task.context) is None else _Role.USER
    root, nursery = trio.lowlevel.current_root_task(), task.parent_nursery
    under_root = nursery is None or nursery.parent_task is root
    return (
        _Role.SYSTEM if package == "trio" and under_root and not is_main_task(task) else _Role.USER
    )
