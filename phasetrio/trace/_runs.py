"""What a recording knows of one trio run: its tasks, and the blocks that they wait in."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING

import attrs
import trio

from .._core import is_own_task
from .._trio_internals.clocks import is_real_clock
from ._records import Join, QueueRecord

if TYPE_CHECKING:
    from .._core import LoopState
    from ._recording import Recording


@attrs.define(eq=False)
class TaskLog:
    is_own: bool
    number: int | None = None
    last: QueueRecord | None = None
    # A spawned task is the child of a phase, but it is its scope's block that waits for it.
    home: Join | None = None
    joins: dict[weakref.ref[trio.Nursery], Join] = attrs.Factory(dict)

    @property
    def last_index(self) -> int | None:
        return self.last.event.index if self.last else None


class RunLog:
    def __init__(self, recording: Recording, number: int) -> None:
        self.recording = recording
        self.number = number
        if not is_real_clock(trio.lowlevel.current_clock()):
            recording.virtual_runs.add(number)
        self.loops: dict[int, LoopState] = {}  # The open ones, oldest first.
        self._tasks: weakref.WeakKeyDictionary[trio.lowlevel.Task, TaskLog]
        self._tasks = weakref.WeakKeyDictionary()

    def log_of(self, task: trio.lowlevel.Task) -> TaskLog:
        log = self._tasks.get(task)
        if log is None:
            log = self._tasks[task] = TaskLog(is_own_task(task))
        return log

    def number_of(self, task: trio.lowlevel.Task) -> int | None:
        log = self.log_of(task)
        if log.number is None and not log.is_own:
            log.number = next(self.recording.task_numbers)
        return log.number

    def join_of(self, nursery: trio.Nursery | None) -> Join | None:
        if nursery is None:
            return None
        log, key = self.log_of(nursery.parent_task), weakref.ref(nursery)
        if key not in log.joins:
            # A task that has no events would otherwise collect one for each block.
            log.joins = {ref: join for ref, join in log.joins.items() if ref() is not None}
            log.joins[key] = Join()
        return log.joins[key]

    def add_to_task(self, record: QueueRecord, task: trio.lowlevel.Task) -> None:
        """Make an event the latest of a task."""
        log = self.log_of(task)
        record.event.task = self.number_of(task)
        record.previous = log.last_index
        if record.kind == "task":
            log.home = record.join
        record.join = log.home or self.join_of(task.parent_nursery)
        log.last = record
        self.note_joins(task)

    def note_joins(self, task: trio.lowlevel.Task) -> None:
        """The task's latest event follows every block that the task has left."""
        log = self.log_of(task)
        if log.joins and log.last is not None:
            still_open = task.child_nurseries
            for ref in [ref for ref in log.joins if ref() not in still_open]:
                log.joins.pop(ref).index = log.last.event.index
