"""Attaches a recording to the loops and the trio runs that it should cover."""

from __future__ import annotations

import gc
import itertools
from contextlib import ExitStack
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary, WeakSet

import trio
from trio.lowlevel import TrioToken, current_trio_token

from .._core import OBSERVERS, LoopState, Observer, live_loop, running_loops
from .._trio_internals.starting import StartingRun, on_run_start
from ._loops import LoopRecorder
from ._runs import RunLog
from ._steps import StepRecorder

if TYPE_CHECKING:
    from ._recording import Recording
    from ._records import QueueRecord


class Tracer(Observer):
    """Gives each loop that opens a `LoopRecorder` and, for `tasks`, each run a `StepRecorder`."""

    def __init__(self, recording: Recording, *, tasks: bool) -> None:
        self.tasks = tasks
        self._recording = recording
        self._runs: WeakKeyDictionary[TrioToken, RunLog] = WeakKeyDictionary()
        self._steps: WeakKeyDictionary[TrioToken, StepRecorder] = WeakKeyDictionary()
        self._loops: WeakSet[LoopRecorder] = WeakSet()  # Each is held by its loop.
        self._run_numbers, self._loop_numbers = itertools.count(1), itertools.count(1)
        self._left_waiting: list[QueueRecord] = []
        self._hooks = ExitStack()

    def start(self) -> None:
        gc.callbacks.append(self._recording.note_collection)
        if self.tasks:
            self._hooks.enter_context(on_run_start(self._run_starts))
        if self.tasks and trio.lowlevel.in_trio_run():
            self.follow_tasks()
            for loop in running_loops():
                loop.observe(self)
        elif (current := live_loop()) is not None:
            current.observe(self)

    def stop(self) -> None:
        recording = self._recording
        if trio.lowlevel.in_trio_run() and (steps := self._steps.get(current_trio_token())):
            steps.detach()
        with recording.lock:
            self._left_waiting = self.waiting()
            recording.stopped = True
            loops, self._loops = list(self._loops), WeakSet()
        for recorder in loops:
            recorder.detach()
        self._runs.clear()
        self._steps.clear()
        gc.callbacks.remove(recording.note_collection)
        self._hooks.close()

    def _run_starts(self, run: StartingRun) -> None:
        if self in OBSERVERS.get():  # Otherwise it is another thread's, and not ours to record.
            trio.lowlevel.add_instrument(_WholeRun(self, run))

    def opened(self, loop: LoopState) -> None:
        loop.stop_observing(self)
        with self._recording.lock:
            # A context that was copied during the recording may open a loop long after it.
            if not self._recording.stopped:
                if self.tasks:
                    self.follow_tasks()
                recorder = LoopRecorder(self._this_run(), loop, next(self._loop_numbers))
                self._loops.add(recorder)
                loop.observe(recorder)

    def follow_tasks(self) -> StepRecorder:
        with self._recording.lock:
            steps = self._steps.get(current_trio_token())
            if steps is None:
                steps = self._steps[current_trio_token()] = StepRecorder(self._this_run())
                steps.attach()
            return steps

    def waiting(self) -> list[QueueRecord]:
        """What has been queued, and has neither run nor been cleared."""
        with self._recording.lock:
            records = [record for loop in self._loops for record in loop.waiting()]
            return (self._left_waiting + records)[: self._recording.limit]

    def _this_run(self) -> RunLog:
        token = current_trio_token()
        if token not in self._runs:
            self._runs[token] = RunLog(self._recording, next(self._run_numbers))
        return self._runs[token]


class _WholeRun(trio.abc.Instrument):
    """Has a tracer follow a run from its first step, and tells it what the run raised."""

    def __init__(self, tracer: Tracer, run: StartingRun) -> None:
        self._tracer = tracer
        self._run = run

    def before_run(self) -> None:
        self._steps = self._tracer.follow_tasks()

    def after_run(self) -> None:
        if (error := self._run.error()) is not None:
            self._steps.run_raised(error)
