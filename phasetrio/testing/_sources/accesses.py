"""Traces the user's lines with `sys.settrace`, to record what each step reads and changes.

It makes no choices, and only runs that ask for it are traced. Such a run is slow, and keeps
objects alive so that no two of them share an `id`. It may therefore differ from a plain run, and
is never the one that is reported.
"""

from __future__ import annotations

import sys
from collections import Counter, deque
from inspect import getattr_static
from types import MemberDescriptorType, ModuleType
from typing import TYPE_CHECKING, Any

import trio

from ..._frames import package_of
from ..._trio_internals.channels import channel_behind
from ..._trio_internals.stacks import frames_of
from .._runtime.control import Source
from .._runtime.instruments import Hooks
from .._runtime.waits import is_users, line_at, short_name, site_of
from .._search.steps import READ, Access, Effect, Step
from .uses import Use, uses_by_line

if TYPE_CHECKING:
    from collections.abc import Callable, Hashable, Iterator, Mapping
    from types import FrameType

    from trio.lowlevel import Task

    from .._runtime.scheduler import Scheduler
    from .._runtime.tasks import Tracked
    from .._search.descriptions import Line

_MOST_LINES = 50_000  # The rest of a longer run is not traced.
_CONTAINERS = list, dict, set, deque, bytearray
_NOT_TRACED = sys.stdlib_module_names | {"trio", "_pytest", "pluggy", "hypothesis", "coverage"}


class Accesses(Source):
    def start(self) -> None:
        self._is_tracing = False
        self._lines = 0
        self._step: Step | None = None
        self._uses: dict[str, dict[int, list[Use]]] = {}  # By file.
        self._uses_worth_resolving: dict[Line, list[Use]] = {}
        self._kept: dict[int, object] = {}
        self._lineages: dict[Task, tuple[int, int]] = {}  # Its own, and its parent's.
        self._names: dict[Task, tuple[str, str]] = {}  # Trio's name, and ours.
        self._children: Counter[int] = Counter()
        # In ``self.x = await f()``, the write comes in a later step than the line begins in.
        self._unfinished: dict[FrameType, list[Access]] = {}
        # Those that have returned or been suspended in this step, and after how many accesses.
        self._returned: list[tuple[FrameType, int]] = []
        self._tracked: Tracked | None = None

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
        if not self._is_tracing:
            self._is_tracing, self._outer_tracer = True, sys.gettrace()
            sys.settrace(self._frame_entered)

    def stop(self) -> None:
        if self._is_tracing:
            sys.settrace(self._outer_tracer)  # Such as coverage.py's, or a debugger's.
            self._lines = _MOST_LINES
            self._kept.clear()
            self._unfinished.clear()

    def _task_spawned(self, task: Task) -> None:
        parent = self._step.lineage if self._step else 0
        self._children[parent] += 1
        self._lineages[task] = hash((parent, self._children[parent])), parent

    def _before_step(self, task: Task) -> None:
        scheduler, steps = self._scheduler, self.chooser.steps
        self._tracked = scheduler.tracked.get(task)
        # What a stuck run does once we have cancelled it would only mislead.
        is_over = self._lines >= _MOST_LINES or scheduler.stopper.failure is not None
        if self._tracked is not None and steps is not None and not is_over:
            if task not in self._lineages:
                self._task_spawned(task)
            lineage, parent = self._lineages[task]
            self._step = Step(
                lineage, parent, site_of(task), trio.current_time(), scheduler.pass_number
            )
            steps.append(self._step)

    def _after_step(self, task: Task) -> None:
        if (step := self._step) is not None and self._tracked is not None:
            # These come last, since the main script gets its number and its name as it begins.
            if self._names.get(task, ("", ""))[0] != task.name:
                self._names[task] = task.name, short_name(task)
            step.task, step.task_name = self._tracked.number, self._names[task][1]
            waiting = frames_of(task) if self._returned else []
            for frame, position in reversed(self._returned):
                if frame not in waiting:
                    step.accesses[position:position] = self._unfinished.pop(frame, ())
        self._step, self._returned = None, []

    def _frame_entered(self, frame: FrameType, *_: object) -> Callable[..., Any] | None:
        filename = frame.f_code.co_filename
        if filename not in self._uses:
            is_traced = is_users(frame) and package_of(frame) not in _NOT_TRACED
            self._uses[filename] = uses_by_line(filename) if is_traced else {}
        return self._frame_event if self._uses[filename] and self._step else None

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
            uses = [use for use in every_use if _may_be_shared(frame, use)]
            self._uses_worth_resolving[line] = uses
        variables = frame.f_locals if uses else {}
        for use in uses:
            for state, name, effect in self._resolve(frame, variables, use):
                access = Access(state, name, effect, line)
                if use.on_name is READ or effect is READ:
                    step.accesses.append(access)
                elif line.function != "__init__":  # No other task can see the object yet.
                    self._unfinished.setdefault(frame, []).append(access)

    def _resolve(
        self, frame: FrameType, variables: Mapping[str, object], use: Use
    ) -> Iterator[tuple[Hashable, str, Effect]]:
        """The state that a dotted name leads through, with a name and an effect for each part."""
        code, (name, *attributes) = frame.f_code, use.names
        effect = READ if attributes else use.on_name
        if name in code.co_freevars or name in code.co_cellvars:
            # A frame does not show its cells, so we know a closure's variable by its name.
            yield (code.co_filename, code.co_qualname.partition(".<")[0], name), name, effect
            value = variables.get(name)
        elif name in code.co_varnames:
            value = variables.get(name)
        else:
            yield (code.co_filename, name), name, effect
            value = frame.f_globals.get(name)
        for count, attribute in enumerate(attributes, 1):
            if value is None:
                return
            name = f"{type(value).__name__}.{attribute}"
            effect = use.on_name if count == len(attributes) else READ
            yield (self._id(value), attribute), name, effect
            is_needed = count < len(attributes) or use.on_value is not None
            value = _peek(value, attribute) if is_needed else None
        if use.on_value is not None and _changes_unseen(type(value)):
            yield self._id(channel_behind(value)), name, use.on_value

    def _id(self, value: object) -> int:
        self._kept[id(value)] = value
        return id(value)


def _may_be_shared(frame: FrameType, use: Use) -> bool:
    """False for most uses: of a local variable itself, a function, or a module such as trio."""
    code, name = frame.f_code, use.names[0]
    if name in code.co_freevars or name in code.co_cellvars:
        return True
    if name in code.co_varnames:
        return len(use.names) > 1 or use.on_value is not None
    if use.on_name is not READ:
        return True
    if name not in frame.f_globals:
        return False  # A builtin.
    value = frame.f_globals[name]
    if type(value) is ModuleType:
        return value.__name__.partition(".")[0] not in _NOT_TRACED
    return len(use.names) > 1 or not callable(value)


def _peek(owner: object, name: str) -> object:
    """An attribute's value, without running a property or any other code of the user's."""
    value = getattr_static(owner, name, None)
    if type(value) is not MemberDescriptorType:
        return value
    try:
        return value.__get__(owner)
    except (AttributeError, TypeError):  # The slot is empty, or the owner is the class itself.
        return None


def _changes_unseen(kind: type) -> bool:
    """Whether its methods have no lines that we trace, so that a call has to stand for them."""
    return issubclass(kind, _CONTAINERS) or str(kind.__module__).startswith(("trio", "anyio"))
