"""The store into which loops and tasks are recorded.

No recorder schedules, raises, or keeps a callback or its arguments alive, except through the
traceback of an error. Memory is bounded by the limit and by the work that is really waiting.
"""

from __future__ import annotations

import itertools
import threading
from collections import deque
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

import attrs
import trio

from ._events import Event, members
from ._records import RAISED, Fault, QueueRecord

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

# A shorter garbage collection, in seconds, is not worth a mention.
NOTABLE_PAUSE = 0.001


class Pause(NamedTuple):
    start: float
    duration: float


@attrs.define(eq=False)
class Step:
    """The step that trio is about to run, or is running.

    Another instrument may run a drain first, and the step may turn out to be a turn that the
    loop reports. So it becomes an event only when it does something, or ends.
    """

    coroutine: Any
    event: Event
    commit: Callable[[], QueueRecord]
    is_users: bool
    is_turn: bool = False


class ThreadState(threading.local):
    """One loop's callback may schedule on another, so this is per thread, not per loop."""

    # A garbage collection can begin inside `__init__`, and it asks what is running. So every
    # attribute that it reads needs a default.
    suspended = 0  # How many of `running` belong to tasks that are not stepping now.
    step: Step | None = None

    def __init__(self, numbers: Iterator[int]) -> None:
        self.thread = next(numbers)
        self.running: list[QueueRecord] = []

    @property
    def callback(self) -> QueueRecord | None:
        running: list[QueueRecord] = getattr(self, "running", [])
        return running[-1] if len(running) > self.suspended else None


class Recording:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.records: deque[QueueRecord] = deque()  # One for each event.
        self.withdrawn: deque[QueueRecord] = deque(maxlen=limit)
        self.pauses: deque[Pause] = deque(maxlen=limit)
        self.crash: BaseException | None = None
        self.virtual_runs: set[int] = set()
        self.count = 0
        self.stopped = False
        self.lock = threading.RLock()
        self.here = ThreadState(itertools.count())
        self.serials = itertools.count()
        self.task_numbers = itertools.count(1)
        self._began = perf_counter()
        self._collection_began = 0.0

    def now(self) -> float:
        return perf_counter() - self._began

    def current(self) -> QueueRecord | None:
        """The record of the event that is running on this thread."""
        if callback := self.here.callback:
            return callback
        step = self.here.step
        # A task wakes its parent just after its coroutine has ended.
        if step and (step.coroutine.cr_running or step.coroutine.cr_frame is None):
            return None if step.is_turn else step.commit()
        return None

    def add(self, record: QueueRecord) -> None:
        with self.lock:
            if self.stopped:
                return
            record.event.index = self.count
            self.count += 1
            self.records.append(record)
            if len(self.records) > self.limit:
                # Otherwise the chain of causes would keep every event alive.
                oldest = self.records.popleft()
                oldest.cause = oldest.event.cause = oldest.event.cleared_by = None

    def withdraw(self, record: QueueRecord) -> None:
        """Note work that has left its queue with no event."""
        current = self.current()
        record.until = current.event.index if current else self.count
        record.cause = None
        self.withdrawn.append(record)

    def note_collection(self, stage: str, _: object) -> None:
        """For `gc.callbacks`."""
        if stage == "start":
            self._collection_began = self.now()
            return
        duration = self.now() - self._collection_began
        if duration >= NOTABLE_PAUSE:
            self.pauses.append(Pause(self._collection_began, duration))
        here = self.here
        if callback := here.callback:
            callback.event.gc_time += duration
        elif here.step is not None and not here.step.event.duration:
            here.step.event.gc_time += duration


def note_error(record: QueueRecord, error: BaseException) -> None:
    """Note that an event raised this."""
    if all(isinstance(member, trio.Cancelled) for member in members(error)):
        return
    if record.event.error is None:
        record.event.error = error
    if not (record.faults and record.faults[-1].error is error):
        record.faults += (Fault(RAISED, error),)
