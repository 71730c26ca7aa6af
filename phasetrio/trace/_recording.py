"""Turns what loops tell their observers into events.

Nothing here schedules, raises, or keeps a callback or its arguments alive. Memory is
bounded by the limit and by the work that is really waiting.
"""

from __future__ import annotations

import itertools
import threading
from collections import deque
from time import perf_counter
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import trio

from .._core import Description, Engine, Handle, Observer, Phase, Work, describe
from ._events import JOBS, Event, Ticket

if TYPE_CHECKING:
    from collections.abc import Iterator

_REPEATING = frozenset(["interval", "idle", "prepare", "watcher", "io"])


class _Running(threading.local):
    """One loop's callback may schedule on another, so this is per thread, not per loop."""

    def __init__(self) -> None:
        self.events: list[Event] = []


class Recording(Observer):
    """The events of any number of loops. Gives each loop that opens a `LoopRecorder`."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.events: deque[Event] = deque()
        self.count = 0
        self.loops = 0
        self.began = perf_counter()
        self.stopped = False
        self.lock = threading.RLock()
        self.running = _Running()
        self.serials = itertools.count()
        self.recorders: dict[LoopRecorder, None] = {}
        self._left_waiting: list[Ticket] = []

    def opened(self, engine: Engine) -> None:
        engine.stop_observing(self)
        with self.lock:
            # A context that was copied during the recording may open a loop long after it.
            if not self.stopped:
                self.loops += 1
                recorder = LoopRecorder(self, engine, self.loops)
                self.recorders[recorder] = None
                engine.observe(recorder)

    def now(self) -> float:
        return perf_counter() - self.began

    def position(self) -> int:
        """The event that is running on this thread, or else the next one."""
        running = self.running.events
        return running[-1].index if running else self.count

    def add(self, event: Event) -> None:
        with self.lock:
            if self.stopped:
                return
            event.index = self.count
            self.count += 1
            self.events.append(event)
            if len(self.events) > self.limit:
                # Or the chain of causes would keep every event alive.
                oldest = self.events.popleft()
                oldest.cause = oldest.cleared_by = oldest._ticket.cause = None

    def waiting(self) -> list[Ticket]:
        """What has been queued, and has neither run nor been cleared."""
        with self.lock:
            tickets = [ticket for recorder in self.recorders for ticket in recorder.waiting()]
            return (self._left_waiting + tickets)[: self.limit]

    def stop(self) -> None:
        with self.lock:
            self._left_waiting = self.waiting()
            self.stopped = True
            recorders, self.recorders = self.recorders, {}
        for recorder in recorders:
            # Only a loop's own thread may touch it. Elsewhere, the next event detaches us.
            if recorder.engine.state.thread == threading.get_ident():
                recorder.detach()


class LoopRecorder(Observer):
    def __init__(self, recording: Recording, engine: Engine, number: int) -> None:
        self.engine = engine
        self._recording = recording
        self._number = number
        self._current: Event | None = None
        # Jobs cannot be weakly referenced, but never stay longer than one drain.
        self._jobs: dict[Work, Ticket] = {}
        self._handles: WeakKeyDictionary[Work, Ticket] = WeakKeyDictionary()
        self._tasks: WeakKeyDictionary[trio.lowlevel.Task, int] = WeakKeyDictionary()

    def queued(self, work: Work) -> None:
        ticket = self._issue(work, describe(work))
        if ticket.kind in JOBS:
            self._jobs[work] = ticket
            return
        if (refreshed := self._handles.get(work)) is not None:
            ticket.since = refreshed.since
        self._handles[work] = ticket

    def started(self, work: Work) -> None:
        recording = self._recording
        if recording.stopped:
            self.detach()
            return
        ticket = self._redeem(work)
        if self._jobs and ticket.kind not in JOBS:
            self._clear_cut_jobs()
        event = self._current = self._event(ticket)
        if ticket.delay is not None and isinstance(work, Handle) and work.deadline is not None:
            ticket.deadline = work.deadline
            event.late = max(0.0, round(event.time - ticket.deadline, 9))
        recording.add(event)
        recording.running.events.append(event)
        event.start = recording.now()

    def finished(self, work: Work) -> None:
        event = self._end_current()
        if event is None or event.kind not in _REPEATING or work in self._handles:
            return
        if isinstance(work, Handle) and work.active:
            ticket = self._handles[work] = self._issue(work, describe(work))
            ticket.cause, ticket.task = event.cause, None
            ticket.issuer = ticket.since = event.index

    def cleared(self, work: Work) -> None:
        current = self._current
        event = self._event(self._redeem(work))
        event.cleared, event.cleared_by = True, self._running_event()
        if not event._ticket.witnessed and current and current.origin is event.origin:
            event.cause = current.cause  # It repeats, and is clearing itself.
        self._recording.add(event)

    def ended(self, engine: Engine) -> None:
        self._clear_cut_jobs()
        self.detach()
        with self._recording.lock:
            self._recording.recorders.pop(self, None)

    def detach(self) -> None:
        self._end_current()
        self.engine.stop_observing(self)

    def waiting(self) -> Iterator[Ticket]:
        if self.engine.state.thread == threading.get_ident():
            yield from list(self._jobs.values())
            for work, ticket in list(self._handles.items()):
                if isinstance(work, Handle) and work.active:
                    yield ticket

    def _running_event(self) -> Event | None:
        running = self._recording.running.events
        return running[-1] if running else None

    def _end_current(self) -> Event | None:
        event, self._current = self._current, None
        if event is not None:
            event.duration = self._recording.now() - event.start
            self._recording.running.events.remove(event)
        return event

    def _issue(self, work: Work, description: Description) -> Ticket:
        engine, recording = self.engine, self._recording
        cause, delay = self._running_event(), description.delay
        serial = next(recording.serials)
        ticket = Ticket(
            description.kind,
            description.name,
            description.origin,
            description.function,
            delay,
            self._number,
            serial,
            recording.now(),
            engine.state.phase,
            engine.state.iteration,
            cause,
            None if cause is None else cause.index,
            self._number_task(serial) if cause is None else None,
            recording.position(),
        )
        if delay is not None and isinstance(work, Handle):
            ticket.deadline = work.deadline
            ticket.awaited_at_startup = (
                engine.state.phase is Phase.MAIN and delay <= engine.state.startup
            )
        return ticket

    def _number_task(self, unused: int) -> int | None:
        try:
            return self._tasks.setdefault(trio.lowlevel.current_task(), unused)
        except RuntimeError:  # Trio is between tasks, as when a deadline passes.
            return None

    def _redeem(self, work: Work) -> Ticket:
        ticket = self._jobs.pop(work, None)
        if ticket is None and isinstance(work, Handle):
            ticket = self._handles.pop(work, None)
        if ticket is None:
            ticket = self._issue(work, describe(work))
            ticket.cause = ticket.issuer = ticket.task = None
            ticket.witnessed = False
            if isinstance(work, Handle) and self._current is None:
                ticket.since = 0
        return ticket

    def _clear_cut_jobs(self) -> None:
        """The drain is over, so any job that we still hold was cut from an endless chain."""
        jobs, self._jobs = self._jobs, {}
        for ticket in jobs.values():
            event = self._event(ticket)
            event.cleared = True
            self._recording.add(event)

    def _event(self, ticket: Ticket) -> Event:
        engine = self.engine
        return Event(
            index=-1,
            kind=ticket.kind,
            name=ticket.name,
            phase=engine.state.phase,
            iteration=engine.state.iteration,
            loop=self._number,
            start=self._recording.now(),
            duration=0.0,
            time=engine.state.seconds(),
            origin=ticket.origin,
            cause=ticket.cause,
            delay=ticket.delay,
            late=None,
            cleared=False,
            cleared_by=None,
            ticket=ticket,
        )
