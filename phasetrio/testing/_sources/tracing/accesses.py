"""Traces the user's lines with `sys.settrace`, to record what each step reads and changes.

It makes no choices, and acts only in a run that `execute_traced` makes. Such a run is slow, and
keeps objects alive. It may therefore differ from a plain run, so its result is never reported.
"""

from __future__ import annotations

import sys
from collections import Counter
from typing import TYPE_CHECKING, Any

import trio

from ...._frames import package_of
from ...._simulation import host_name
from ...._trio_internals.stacks import frames_of
from ..._runtime.control import Source
from ..._runtime.instruments import Hooks
from ..._runtime.waits import is_users, line_at, short_name, site_of
from ..._search.steps import READ, Access, Step
from .state import NOT_TRACED, State, may_be_shared
from .uses import Use, uses_by_line

if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType

    from trio.lowlevel import Task

    from ..._runtime.scheduler import Scheduler
    from ..._runtime.tasks import Tracked
    from ..._search.descriptions import Line

_MOST_LINES = 50_000  # The rest of a longer run is not traced.


class Accesses(Source):
    def start(self) -> None:
        if self.chooser.steps is not None:
            self._reset()

    def _reset(self) -> None:
        self._lines = 0
        self._step: Step | None = None
        self._tracked: Tracked | None = None
        self._uses: dict[str, dict[int, list[Use]]] = {}  # By file.
        self._uses_worth_resolving: dict[Line, list[Use]] = {}
        self._lineages: dict[Task, int] = {}
        self._parents: dict[int, int] = {}
        self._children: Counter[int] = Counter()
        self._state = State(self._parents)
        # In ``self.x = await f()``, the write comes in a later step than the line begins in.
        self._unfinished: dict[FrameType, list[Access]] = {}
        # Those that have returned or been suspended in this step, and after how many accesses.
        self._returned: list[tuple[FrameType, int]] = []

    def attach(self, scheduler: Scheduler) -> None:
        if self.chooser.steps is None:
            return
        self._scheduler = scheduler
        trio.lowlevel.add_instrument(
            Hooks(
                task_spawned=self._task_spawned,
                before_task_step=self._before_step,
                after_task_step=self._after_step,
            )
        )
        self._before_step(scheduler.main)
        sys.settrace(self._frame_entered)

    def stop(self) -> None:
        if self.chooser.steps is not None:
            sys.settrace(None)
            self._reset()  # Let go of the objects now, and not at some collection in a later run.

    def _task_spawned(self, task: Task) -> None:
        parent = self._step.lineage if self._step else 0
        self._children[parent] += 1
        self._lineages[task] = lineage = hash((parent, self._children[parent]))
        self._parents[lineage] = parent

    def _before_step(self, task: Task) -> None:
        scheduler, steps = self._scheduler, self.chooser.steps
        self._tracked = scheduler.tracked.get(task)
        # What a stuck run does once we have cancelled it would only mislead.
        is_over = self._lines >= _MOST_LINES or scheduler.stopper.failure is not None
        if self._tracked is not None and steps is not None and not is_over:
            if task not in self._lineages:
                self._task_spawned(task)
            lineage = self._lineages[task]
            parent = self._parents[lineage]
            self._step = Step(
                lineage, parent, site_of(task), trio.current_time(), scheduler.pass_number
            )
            steps.append(self._step)

    def _after_step(self, task: Task) -> None:
        if (step := self._step) is not None and self._tracked is not None:
            # These come last, since the main script gets its number and its name as it begins.
            step.task, step.task_name = self._tracked.number, short_name(task)
            step.host = host_name(task.context)
            waiting = frames_of(task) if self._returned else []
            for frame, position in reversed(self._returned):
                if frame not in waiting:
                    step.accesses[position:position] = self._unfinished.pop(frame, ())
        self._step, self._returned = None, []

    def _frame_entered(self, frame: FrameType, *_: object) -> Callable[..., Any] | None:
        filename = frame.f_code.co_filename
        if filename not in self._uses:
            is_traced = is_users(frame) and package_of(frame) not in NOT_TRACED
            self._uses[filename] = uses_by_line(filename) if is_traced else {}
        if not (self._uses[filename] and self._step):
            frame.f_trace = None  # A generator from before the run may have another tracer's.
            return None
        self._state.call_entered(frame, self._step.lineage)
        return self._frame_event

    def _frame_event(self, frame: FrameType, event: str, arg: Any) -> Callable[..., Any] | None:
        step = self._step
        if step is None or self._lines >= _MOST_LINES:
            return None
        if event == "line":
            self._lines += 1
            step.accesses += self._unfinished.pop(frame, ())
            self._line_begins(step, frame)
        elif event == "return" and frame in self._unfinished:
            self._returned.append((frame, len(step.accesses)))
        elif event == "exception" and arg[0] is not StopIteration:  # That one ends each await.
            self._unfinished.pop(frame, None)
            if not isinstance(arg[1], trio.Cancelled):
                step.raised_at.append(line_at(frame))
        return self._frame_event

    def _line_begins(self, step: Step, frame: FrameType) -> None:
        line = line_at(frame)
        if (uses := self._uses_worth_resolving.get(line)) is None:
            every_use = self._uses.get(line.filename, {}).get(line.lineno, ())
            uses = [use for use in every_use if may_be_shared(frame, use)]
            self._uses_worth_resolving[line] = uses
        variables = frame.f_locals if uses else {}
        for use in uses:
            for state, name, effect, key in self._state.resolve(
                frame, variables, use, step.lineage
            ):
                access = Access(state, name, effect, line, key)
                if effect is READ or not use.comes_last:
                    step.accesses.append(access)
                elif use.on_name is READ or line.function != "__init__":
                    # What `__init__` assigns is left out, since no other task can see it yet.
                    self._unfinished.setdefault(frame, []).append(access)
