"""Runs a failing schedule and a passing one again, recorded, to draw them side by side."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from typing import TYPE_CHECKING

import trio

from ..._core import Origin
from ...trace import Trace, record
from ...trace._comparison import count_events, write_comparison
from ...trace._snapshot import Detail
from .._runtime.instruments import Hooks
from .._search.chooser import Chooser, Limits
from .._search.schedule import check_fit, decode
from .details import Evidence, StepId, details_of

if TYPE_CHECKING:
    import os
    from collections.abc import Callable

    from trio.lowlevel import Task

    from .._runtime.scheduler import Scheduler
    from .._runtime.tasks import Tracked
    from .._search.run import Execute
    from .._search.schedule import Plan
    from .program import ProgramRunner


class FailingTrace:
    """The trace of a failing run, and which of its events each step is.

    The explorer and the trace each count tasks and steps in their own way. So give `attach` to
    the run's `Control`, and it notes how many events there were as each step began.
    """

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._steps: dict[int, list[tuple[int, int]]] = defaultdict(list)  # Pass, and event.

    def attach(self, scheduler: Scheduler) -> None:
        stepping: Tracked | None = scheduler.tracked[scheduler.main]
        count = count_events(self.trace)

        def before_task_step(task: Task) -> None:
            nonlocal stepping, count
            stepping, count = scheduler.tracked.get(task), count_events(self.trace)

        def after_task_step(task: Task) -> None:
            if stepping is not None and count_events(self.trace) > count:
                self._steps[stepping.number].append((scheduler.pass_number, count))

        hooks = Hooks(before_task_step=before_task_step, after_task_step=after_task_step)
        trio.lowlevel.add_instrument(hooks)

    def event_of(self, step: StepId | None) -> int | None:
        if step is None or not (steps := self._steps.get(step.task)):
            return None
        index = bisect_left(steps, (step.pass_number, 0)) - step.one_before
        return steps[max(0, min(index, len(steps) - 1))][1]

    def _task_numbering(self) -> Callable[[int], int]:
        """From the trace's number for a task to the explorer's, which the details use."""
        events, dropped = self.trace.events, self.trace.dropped
        numbers = {
            task: number
            for number, steps in self._steps.items()
            for _, index in steps
            if number and index >= dropped and (task := events[index - dropped].task)
        }
        # Both count in the order of starting. A passing run may start more tasks than this one.
        offset = numbers[max(numbers)] - max(numbers) if numbers else 0
        return lambda task: numbers.get(task, task + offset)

    def write(
        self,
        path: str | os.PathLike[str],
        error: BaseException,
        chooser: Chooser,
        evidence: Evidence,
        passing: Trace | None,
        title: str | None = None,
    ) -> None:
        details = details_of(error, chooser, evidence)
        rows = details.error + details.causes
        write_comparison(
            path,
            failing=self.trace,
            passing=passing,
            explanation=chooser.explanation,
            schedule=chooser.schedule,
            title=title,
            error=error,
            error_lines=len(details.error),
            details=[
                Detail(text, self.event_of(step), [Origin(*line) for line in lines])
                for text, step, lines, _ in rows
            ],
            opening=[number for number, row in enumerate(rows) if row.is_swapped][:2],
            number_task=self._task_numbering(),
        )


def trace_of_a_pass(failing: Chooser, execute: Execute, known: Plan | None) -> Trace | None:
    """Of a run that passes, and is as like the failing one as may be. `known` is one that does."""
    ids = list(failing.plan)
    nearest = {each: failing.plan[each] for each in ids[:-1]}
    for plan in (nearest, {}, known) if ids else (known,):
        if plan is not None:
            with record(tasks=True) as trace:
                run = execute(failing.following(plan))
            if run.error is None:
                return trace
    return None


def draw(
    schedule: str,
    limits: Limits,
    evidence: Evidence,
    runner: ProgramRunner,
    passing_schedule: str | None,
    path: str | os.PathLike[str],
) -> None:
    chooser = Chooser(limits, decode(schedule), stored=True)
    with record(tasks=True) as trace:
        failing = FailingTrace(trace)
        error = runner.execute(chooser, on_attach=[failing.attach]).error
    check_fit(schedule, chooser.schedule)
    if error is None:
        error = AssertionError("It passed this time, through something that is not controlled.")
    known = None if passing_schedule is None else decode(passing_schedule)
    failing.write(path, error, chooser, evidence, trace_of_a_pass(chooser, runner.execute, known))
