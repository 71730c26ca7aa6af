"""Turns what a loop tells its observers into events."""

from __future__ import annotations

import threading
import weakref
from typing import TYPE_CHECKING

import trio

from .._core import Engine, Handle, Observer, Phase, Promise, Work, describe, name_of, nursery_of
from ._code import function_behind, is_internal, line_of
from ._events import Event
from ._recording import blame
from ._tickets import (
    JOBS,
    REJECTED,
    REJECTION_FOLLOWED,
    Fault,
    Ticket,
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
    def __init__(self, run: RunLog, engine: Engine, number: int) -> None:
        self._run = run
        self._recording = run.recording
        self._engine = engine
        self._state = run.loops[number] = engine.state
        self._number = number
        self._current: Ticket | None = None
        self._raisers: dict[int, Ticket] = {}  # Since the last callback, by the id of the error.
        # Jobs cannot be weakly referenced, but never stay longer than one drain.
        self._jobs: dict[Work, Ticket] = {}
        self._handles: weakref.WeakKeyDictionary[Work, Ticket] = weakref.WeakKeyDictionary()

    def queued(self, work: Work) -> None:
        ticket = self._issue(work)
        if ticket.kind in JOBS:
            self._jobs[work] = ticket
        else:
            self.withdrawn(work)  # A timer is being refreshed.
            self._handles[work] = ticket

    def withdrawn(self, work: Work) -> None:
        if (ticket := self._handles.pop(work, None)) is not None:
            self._recording.withdraw(ticket)

    def started(self, work: Work) -> None:
        recording = self._recording
        if recording.stopped:
            self.detach()
            return
        ticket = self._current = self._redeem(work)
        event = ticket.event
        if ticket.kind not in JOBS:
            self._raisers.clear()
            self._clear_cut_jobs()
        if ticket.delay is not None and isinstance(work, Handle) and work.deadline is not None:
            ticket.due = due_at(work.deadline)
            event.late = max(0.0, round(event.time - work.deadline, 9))
        self._interrupt_step(ticket)
        recording.add(ticket)
        if ticket.kind not in ("main", "await"):
            ticket.join = self._run.join_of(nursery_of(work))
        if ticket.is_turn and (task := _current_task()) is not None:
            self._run.add_to_task(ticket, task)
        recording.here.running.append(ticket)
        event.start = recording.now()

    def finished(self, work: Work) -> None:
        last = self._end_current()
        if last is None or last.kind not in _REPEATING or work in self._handles:
            return
        if isinstance(work, Handle) and work.active:
            ticket = self._handles[work] = self._describe(work)
            ticket.cause = last.cause
            ticket.issuer = ticket.since = last.event.index
            ticket.series = last.series = last.serial if last.series is None else last.series

    def cleared(self, work: Work) -> None:
        running, ticket = self._recording.current(), self._redeem(work)
        event = ticket.event
        event.cleared, event.cleared_by = True, running.event if running else None
        if not ticket.witnessed and self._current and self._current.origin is ticket.origin:
            event.cause = self._current.cause  # It repeats, and is clearing itself.
        self._recording.add(ticket)

    def raised(self, error: BaseException) -> None:
        if (ticket := self._recording.current()) is not None:
            blame(ticket, error)
            self._raisers[id(error)] = ticket

    def unhandled(self, error: BaseException) -> None:
        raiser = self._raisers.pop(id(error), None)
        if raiser is not None and any(fault.error is error for fault in raiser.faults):
            others = [fault for fault in raiser.faults if fault.error is not error]
            raiser.faults = (*others, Fault(REJECTED, error))
        elif (latest := self._latest_of_run()) is not None:
            latest.faults += (Fault(REJECTION_FOLLOWED, error),)

    def ended(self, engine: Engine) -> None:
        self._clear_cut_jobs()
        for work in list(self._handles):
            self.withdrawn(work)
        self.detach()

    def detach(self) -> None:
        """Only a loop's own thread may touch it. From another, its next event detaches us."""
        if self._state.thread == threading.get_ident():
            self._end_current()
            self._engine.stop_observing(self)
            self._run.loops.pop(self._number, None)

    def waiting(self) -> Iterator[Ticket]:
        """What has been queued, and has neither run nor been cleared."""
        if self._state.thread == threading.get_ident():
            yield from list(self._jobs.values())
            for work, ticket in list(self._handles.items()):
                if isinstance(work, Handle) and work.active:
                    yield ticket

    def _latest_of_run(self) -> Ticket | None:
        with self._recording.lock:
            recent = (each for each in reversed(self._recording.tickets) if not each.event.cleared)
            return next((each for each in recent if each.run == self._run.number), None)

    def _interrupt_step(self, ticket: Ticket) -> None:
        """If this begins inside a task's step, the step ends here, or is this very turn."""
        step = self._recording.here.step
        if step is None or not step.coroutine.cr_running or step.is_turn:
            return
        if step.is_users and (not ticket.is_turn or ticket.kind == "main"):
            step.commit()
        step.event.duration = step.event.duration or self._recording.now() - step.event.start
        step.is_turn = ticket.is_turn

    def _end_current(self) -> Ticket | None:
        ticket, self._current = self._current, None
        if ticket is not None:
            here, now = self._recording.here, self._recording.now()
            ticket.event.duration = now - ticket.event.start
            here.running.remove(ticket)
            here.suspended = min(here.suspended, len(here.running))
            if here.step is not None and not here.step.event.duration:
                # This came before the step, and is no part of it.
                step = here.step.event
                step.start, step.time, step.gc_time = now, self._state.seconds(), 0.0
        return ticket

    def _describe(self, work: Work) -> Ticket:
        state, recording, description = self._state, self._recording, describe(work)
        kind, function = str(description.kind), description.function
        internal = function is not None and is_internal(function())
        ticket = Ticket(
            kind=kind,
            name=_INTERNAL if internal else description.name,
            origin=description.origin,
            function=function,
            delay=description.delay,
            is_wrapper=internal or kind == "io",
            # An async function is its own promise, and goes on in whichever task is draining.
            is_turn=kind in _TURNS and not isinstance(work, Promise),
            serial=next(recording.serials),
            issued=recording.now(),
            set_at=microseconds(state.seconds()),
            run=self._run.number,
            thread=recording.here.thread,
            loop=self._number,
            phase=state.phase,
            iteration=state.iteration,
            waiting_by=recording.count,
            since=recording.count,
        )
        if ticket.delay is not None and isinstance(work, Handle):
            ticket.due = due_at(work.deadline)
            ticket.awaited_at_startup = state.phase is Phase.MAIN and ticket.delay <= state.startup
        return ticket

    def _issue(self, work: Work) -> Ticket:
        running = self._recording.current()
        ticket = self._describe(work)
        if running is not None:
            ticket.cause = running.event
            ticket.issuer = ticket.since = running.event.index
        elif (task := _current_task()) is not None:
            ticket.scheduler = self._run.number_of(task)
        return ticket

    def _redeem(self, work: Work) -> Ticket:
        ticket = self._jobs.pop(work, None)
        if ticket is None and isinstance(work, Handle):
            ticket = self._handles.pop(work, None)
        if ticket is None:
            ticket = self._describe(work)
            ticket.witnessed, ticket.waiting_by = False, 0
            if ticket.due is not None and ticket.delay is not None:
                ticket.set_at = ticket.due - microseconds(ticket.delay)
            if isinstance(work, Handle) and self._current is None and ticket.kind != "threadsafe":
                ticket.since = 0
        self._give_event(ticket)
        return ticket

    def _clear_cut_jobs(self) -> None:
        """The drain is over, so any job that we still hold was cut from an endless chain."""
        jobs, self._jobs = self._jobs, {}
        for ticket in jobs.values():
            self._give_event(ticket)
            ticket.event.cleared = True
            self._recording.add(ticket)

    def _give_event(self, ticket: Ticket) -> None:
        state = self._state
        ticket.event = Event(
            index=-1,
            kind=ticket.kind,
            name=ticket.name,
            phase=state.phase,
            iteration=state.iteration,
            loop=self._number,
            start=self._recording.now(),
            duration=0.0,
            time=state.seconds(),
            origin=ticket.origin,
            cause=ticket.cause,
            delay=ticket.delay,
        )


def name_after(ticket: Ticket, fn: object, emitted: Hashable) -> None:
    """Name an event of the library's after the first function of the user's that it calls."""
    function = function_behind(fn)
    if not ticket.is_wrapper or is_internal(function):
        return
    ticket.is_wrapper = False
    ticket.event.name = name_of(fn)
    ticket.function = None if function is None else weakref.ref(function)
    if isinstance(emitted, str):
        ticket.heard = repr(emitted)
    if ticket.kind == "io" and ticket.name != _INTERNAL:
        ticket.heard = f"{ticket.heard} of {ticket.name}".removeprefix(" ")
    if ticket.event.origin is None and function is not None:
        ticket.event.origin = line_of(function.__code__, function.__code__.co_firstlineno)


def _current_task() -> trio.lowlevel.Task | None:
    try:
        return trio.lowlevel.current_task()
    except RuntimeError:  # Trio is between tasks, as when a deadline passes.
        return None
