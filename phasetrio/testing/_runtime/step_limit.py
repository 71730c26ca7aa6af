"""Ends a run in which a task or a loop would go on for ever."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import trio
from trio.testing import MockClock

from ..._simulation import host_name
from .progress import ProgressCheck
from .runaway import RunawayDetector, bullets
from .virtual_time import seconds_to_next_deadline
from .waits import waiting_line

if TYPE_CHECKING:
    from trio.lowlevel import Task

    from .stopping import Stopper

MAX_ITERATIONS = 100_000

_MAX_JOBS = 250_000
_STEPS_PER_ITERATION = 2
_FEW_ITERATIONS = 2000  # The limit once a run has failed, or is getting nowhere.
_STEPS_BETWEEN_CHECKS = 1000


class StepLimit(RunawayDetector):
    """The base class counts a loop's callbacks. This also counts each task's steps."""

    def __init__(self, stopper: Stopper, given_limit: float | None) -> None:
        iterations = given_limit or MAX_ITERATIONS
        super().__init__(iterations, max(_MAX_JOBS, iterations), self._ran_away)
        self.body: Task | None = None  # While this task steps, the loop is no runaway.
        self._stopper = stopper
        self._given_limit = given_limit
        self._steps: dict[Task, int] = {}
        self._unchecked = 0
        self._progress: ProgressCheck | None = None
        stopper.on_try.append(self._lower_limit)

    def pass_begins(self, tasks: list[Task]) -> None:
        if self.body in tasks:
            self.restart_count()
        self._unchecked += len(tasks)
        if self._unchecked > _STEPS_BETWEEN_CHECKS:
            self._check_progress()

    def add_steps(self, task: Task, count: int) -> None:
        self._steps[task] = steps = self._steps.get(task, 0) + count
        if steps > self.max_iterations * _STEPS_PER_ITERATION:
            del self._steps[task]
            if (line := waiting_line(task)) is not None:
                complaint = f"Runaway: a task made {steps:,} steps:{bullets([line])}"
                self._ran_away(complaint + self._real_cause(task))

    def _real_cause(self, busy: Task) -> str:
        """A host's heartbeats are meant to go on for ever. The test is stuck somewhere else."""
        if self.body in (None, busy) or host_name(busy.context) is None:
            return ""
        line = self.body and waiting_line(self.body)
        return f"\nThe test itself is still waiting:{bullets([line])}" if line else ""

    def task_exited(self, task: Task) -> None:
        self._steps.pop(task, None)

    def _lower_limit(self) -> None:
        """If the run goes on after we have tried to stop it, we should soon try again."""
        self.max_iterations = min(self._given_limit or math.inf, _FEW_ITERATIONS)
        self._progress = None
        self._steps.clear()

    def _check_progress(self) -> None:
        self._unchecked = 0
        if self._given_limit is None:
            self._progress = self._progress or ProgressCheck()
            if self._progress.is_stuck():
                busiest = max(self._steps.values(), default=0) // _STEPS_PER_ITERATION
                # A chain of immediates may keep its count where we cannot see it. It is left to
                # the usual limit, which it meets soon enough.
                if busiest or self._progress.time_moves:
                    # Whatever is busiest is now over the limit, and so is the one reported.
                    self.max_iterations = min(_FEW_ITERATIONS, busiest or _FEW_ITERATIONS)

    def _ran_away(self, complaint: str) -> None:
        is_mock = isinstance(trio.lowlevel.current_clock(), MockClock)
        if is_mock or seconds_to_next_deadline() == math.inf:
            advice = "If that is meant, raise max_iterations in the mark."
            self._stopper.stop_soon(f"{complaint}\n{advice}")
        else:  # On the real clock, a busy loop may just be passing the time until a deadline.
            self._progress = None
            self.max_iterations = self._given_limit or MAX_ITERATIONS
