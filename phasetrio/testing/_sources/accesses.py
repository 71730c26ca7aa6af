"""Traces the user's lines with `sys.settrace`, to record what each step reads and changes.

It makes no choices, and only runs that ask for it are traced. Such a run is slow, and keeps
objects alive so that no two of them share an `id`. It may therefore differ from a plain run, and
is never the one that is reported.
"""

from __future__ import annotations

import sys
from collections import Counter, deque
from inspect import CO_COROUTINE, getattr_static, ismodule
from types import MemberDescriptorType
from typing import TYPE_CHECKING, Any

import trio

from ..._frames import package_of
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

_MOST_LINES = 50_000  # The rest of a longer run is not traced.
_CONTAINERS = list, dict, set, deque, bytearray
_NOT_TRACED = sys.stdlib_module_names | {"_pytest", "pluggy", "hypothesis", "coverage"}


class Accesses(Source):
    def start(self) -> None:
        self._is_tracing = False
        self._lines = 0
        self._step: Step | None = None
        self._uses: dict[str, dict[int, list[Use]]] = {}  # By file.
        self._kept: dict[int, object] = {}
        self._lineages: dict[Task, tuple[int, int]] = {}  # Its own, and its parent's.
        self._names: dict[Task, str] = {}
        self._children: Counter[int] = Counter()
        # In ``self.x = await f()``, the write comes in a later step than the line begins in.
        self._unfinished: dict[FrameType, list[Access]] = {}
        self._returned: list[FrameType] = []  # In this step, these returned or were suspended.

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
        tracked, steps = self._scheduler.tracked.get(task), self.chooser.steps
        if tracked is not None and steps is not None and self._lines < _MOST_LINES:
            self._names[task] = name = self._names.get(task) or short_name(task)
            lineage, parent = self._lineages.get(task, (tracked.number, None))
            self._step = Step(
                tracked.number,
                name,
                lineage,
                parent,
                site_of(task),
                trio.current_time(),
                self._scheduler.pass_number,
            )
            steps.append(self._step)

    def _after_step(self, task: Task) -> None:
        if self._step is not None and self._unfinished:
            waiting = frames_of(task)
            for frame in self._returned:
                if frame not in waiting:
                    self._step.accesses += self._unfinished.pop(frame, ())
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
            if uses := self._uses.get(frame.f_code.co_filename, {}).get(frame.f_lineno):
                self._line_begins(step, frame, uses)
        elif event == "return":  # Or an await that suspends it.
            if frame.f_code.co_flags & CO_COROUTINE:
                self._returned.append(frame)
            else:
                step.accesses += self._unfinished.pop(frame, ())
        elif event == "exception" and arg[0] is not StopIteration:  # That one ends each await.
            self._unfinished.pop(frame, None)
        return self._frame_event

    def _line_begins(self, step: Step, frame: FrameType, uses: list[Use]) -> None:
        line, variables = line_at(frame), frame.f_locals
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
            value = frame.f_globals.get(name)
            is_constant = name not in frame.f_globals or callable(value) or ismodule(value)
            if effect is not READ or not is_constant:
                yield (code.co_filename, name), name, effect
        for count, attribute in enumerate(attributes, 1):
            if value is None or (ismodule(value) and value.__name__.partition(".")[0] == "trio"):
                return
            name = f"{type(value).__name__}.{attribute}"
            effect = use.on_name if count == len(attributes) else READ
            yield (self._id(value), attribute), name, effect
            value = _peek(value, attribute)
        if use.on_value is not None and _changes_unseen(type(value)):
            yield self._id(value), name, use.on_value

    def _id(self, value: object) -> int:
        self._kept[id(value)] = value
        return id(value)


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
