"""Turns what a loop tells its observers into events."""

from __future__ import annotations

import threading
import weakref
from typing import TYPE_CHECKING

import trio

from .._core import (
    Handle,
    LoopState,
    Observer,
    Phase,
    Promise,
    Work,
    context_of,
    describe,
    name_of,
    nursery_of,
)
from .._simulation import host_name
from ._code import function_behind, is_internal, line_of, users_running_line
from ._events import Event
from ._recording import note_error
from ._records import (
    JOBS,
    REJECTED,
    REJECTION_FOLLOWED,
    Fault,
    QueueRecord,
    due_at,
    microseconds,
)

if TYPE_CHECKING:
    from collections.abc import Hashable, Iterator

    from ._runs import RunLog


_REPEATING = frozenset(["interval", "idle", "prepare", "watcher", "io", "signal"])
_TURNS = frozenset(["main", "task", "await"])
_INTERNAL = "(internal)"


class LoopRecorder(Observer):
    def __init__(self, run: RunLog, loop: LoopState, number: int) -> None:
        self._run = run
        self._recording = run.recording
        self._state = run.loops[number] = loop
        self._number = number
        self._current: QueueRecord | None = None
        self._raisers: dict[
            int, QueueRecord
        ] = {}  # Since the last callback, by the id of the error.
        # Jobs cannot be weakly referenced, but never stay longer than one drain.
        self._jobs: dict[Work, QueueRecord] = {}
        self._handles: weakref.WeakKeyDictionary[Work, QueueRecord] = weakref.WeakKeyDictionary()

    def queued(self, work: Work) -> None:
        record = self._note_queued(work)
        if record.kind in JOBS:
            self._jobs[work] = record
        else:
            self.withdrawn(work)  # A timer is being refreshed.
            self._handles[work] = record

    def withdrawn(self, work: Work) -> None:
        if (record := self._handles.pop(work, None)) is not None:
            self._recording.withdraw(record)

    def started(self, work: Work) -> None:
        recording = self._recording
        if recording.stopped:
            self.detach()
            return
        record = self._current = self._take_record(work)
        event = record.event
        if record.kind not in JOBS:
            self._raisers.clear()
            self._clear_cut_jobs()
        if record.delay is not None and isinstance(work, Handle) and work.deadline is not None:
            record.due = due_at(work.deadline)
            event.late = max(0.0, round(event.time - work.deadline, 9))
        self._interrupt_step(record)
        recording.add(record)
        if record.kind not in ("main", "await"):
            record.join = self._run.join_of(nursery_of(work))
        if record.is_turn and (task := _current_task()) is not None:
            self._run.add_to_task(record, task)
        recording.here.running.append(record)
        event.start = recording.now()

    def finished(self, work: Work) -> None:
        last = self._end_current()
        if last is None or last.kind not in _REPEATING or work in self._handles:
            return
        if isinstance(work, Handle) and work.active:
            record = self._handles[work] = self._describe(work)
            record.cause = last.cause
            record.queued_by = record.since = last.event.index
            record.series = last.series = last.serial if last.series is None else last.series

    def cleared(self, work: Work) -> None:
        running, record = self._recording.current(), self._take_record(work)
        event = record.event
        event.cleared, event.cleared_by = True, running.event if running else None
        if running is not None and (task := _current_task()) is not None:
            record.cleared_at = users_running_line(task)
        if not record.seen_queued and self._current and self._current.origin is record.origin:
            event.cause = self._current.cause  # It repeats, and is clearing itself.
        self._recording.add(record)

    def calling(self, fn: object, event: Hashable = None) -> None:
        if callback := self._recording.here.callback:
            _name_after(callback, fn, event)

    def raised(self, error: BaseException) -> None:
        if (record := self._recording.current()) is not None:
            note_error(record, error)
            self._raisers[id(error)] = record

    def unhandled(self, error: BaseException) -> None:
        raiser = self._raisers.pop(id(error), None)
        if raiser is not None and any(fault.error is error for fault in raiser.faults):
            others = [fault for fault in raiser.faults if fault.error is not error]
            raiser.faults = (*others, Fault(REJECTED, error))
        elif (latest := self._latest_of_run()) is not None:
            latest.faults += (Fault(REJECTION_FOLLOWED, error),)

    def ended(self, loop: LoopState) -> None:
        self._clear_cut_jobs()
        for work in list(self._handles):
            self.withdrawn(work)
        self.detach()

    def detach(self) -> None:
        """Only a loop's own thread may touch it. From another, its next event detaches us."""
        if self._state.thread == threading.get_ident():
            self._end_current()
            self._state.stop_observing(self)
            self._run.loops.pop(self._number, None)

    def waiting(self) -> Iterator[QueueRecord]:
        """What has been queued, and has neither run nor been cleared."""
        if self._state.thread == threading.get_ident():
            yield from list(self._jobs.values())
            for work, record in list(self._handles.items()):
                if isinstance(work, Handle) and work.active:
                    yield record

    def _latest_of_run(self) -> QueueRecord | None:
        with self._recording.lock:
            recent = (each for each in reversed(self._recording.records) if not each.event.cleared)
            return next((each for each in recent if each.run == self._run.number), None)

    def _interrupt_step(self, record: QueueRecord) -> None:
        """If this begins inside a task's step, the step ends here, or is this very turn."""
        step = self._recording.here.step
        if step is None or not step.coroutine.cr_running or step.is_turn:
            return
        if step.is_users and (not record.is_turn or record.kind == "main"):
            step.commit()
        step.event.duration = step.event.duration or self._recording.now() - step.event.start
        step.is_turn = record.is_turn

    def _end_current(self) -> QueueRecord | None:
        record, self._current = self._current, None
        if record is not None:
            here, now = self._recording.here, self._recording.now()
            record.event.duration = now - record.event.start
            here.running.remove(record)
            here.suspended = min(here.suspended, len(here.running))
            if here.step is not None and not here.step.event.duration:
                # This came before the step, and is no part of it.
                step = here.step.event
                step.start, step.time, step.gc_time = now, self._state.clock.seconds(), 0.0
        return record

    def _describe(self, work: Work) -> QueueRecord:
        state, recording, description = self._state, self._recording, describe(work)
        kind, function = str(description.kind), description.function
        internal = function is not None and is_internal(function())
        record = QueueRecord(
            kind=kind,
            name=_INTERNAL if internal else description.name,
            origin=description.origin,
            function=function,
            delay=description.delay,
            is_wrapper=internal or kind == "io",
            # An async function is its own promise, and goes on in whichever task is draining.
            is_turn=kind in _TURNS and not isinstance(work, Promise),
            serial=next(recording.serials),
            set_at=microseconds(state.clock.seconds()),
            run=self._run.number,
            thread=recording.here.thread,
            loop=self._number,
            phase=state.phase,
            iteration=state.iteration,
            startup=microseconds(state.startup) if state.phase is Phase.MAIN else 0,
            waiting_by=recording.count,
            since=recording.count,
        )
        if record.delay is not None and isinstance(work, Handle):
            record.due = due_at(work.deadline)
            record.awaited_at_startup = state.phase is Phase.MAIN and record.delay <= state.startup
        return record

    def _note_queued(self, work: Work) -> QueueRecord:
        running = self._recording.current()
        record = self._describe(work)
        if running is not None:
            record.cause = running.event
            record.queued_by = record.since = running.event.index
        elif (task := _current_task()) is not None:
            record.scheduler = self._run.number_of(task)
        return record

    def _take_record(self, work: Work) -> QueueRecord:
        record = self._jobs.pop(work, None)
        if record is None and isinstance(work, Handle):
            record = self._handles.pop(work, None)
        if record is None:
            record = self._describe(work)
            record.seen_queued, record.waiting_by = False, 0
            if record.due is not None and record.delay is not None:
                record.set_at = record.due - microseconds(record.delay)
            if isinstance(work, Handle) and self._current is None and record.kind != "threadsafe":
                record.since = 0
        self._give_event(record)
        record.event.host = host_name(context_of(work))
        return record

    def _clear_cut_jobs(self) -> None:
        """The drain is over, so any job that we still hold was cut from an endless chain."""
        jobs, self._jobs = self._jobs, {}
        for record in jobs.values():
            self._give_event(record)
            record.event.cleared = True
            self._recording.add(record)

    def _give_event(self, record: QueueRecord) -> None:
        state = self._state
        record.event = Event(
            index=-1,
            kind=record.kind,
            name=record.name,
            phase=state.phase,
            iteration=state.iteration,
            loop=self._number,
            start=self._recording.now(),
            duration=0.0,
            time=state.clock.seconds(),
            origin=record.origin,
            cause=record.cause,
            delay=record.delay,
        )


def _name_after(record: QueueRecord, fn: object, emitted: Hashable) -> None:
    """Name an event of the library's after the first function of the user's that it calls."""
    function = function_behind(fn)
    if not record.is_wrapper or is_internal(function):
        return
    record.is_wrapper = False
    record.event.name = name_of(fn)
    record.function = None if function is None else weakref.ref(function)
    if isinstance(emitted, str):
        record.heard = repr(emitted)
    if record.kind == "io" and record.name != _INTERNAL:
        record.heard = f"{record.heard} of {record.name}".removeprefix(" ")
    if record.event.origin is None and function is not None:
        record.event.origin = line_of(function.__code__, function.__code__.co_firstlineno)


def _current_task() -> trio.lowlevel.Task | None:
    try:
        return trio.lowlevel.current_task()
    except RuntimeError:  # Trio is between tasks, as when a deadline passes.
        return None
