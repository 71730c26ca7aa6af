"""Takes control of one execution of a program or a test, and of each trio run that it starts.

Whoever starts the trio run, we only add an instrument to it. Just before the main task's first
step, that instrument makes the `Scheduler` and hands it to each source of choices.
"""

from __future__ import annotations

import traceback
import warnings
from contextlib import ExitStack
from contextvars import ContextVar
from typing import TYPE_CHECKING, Self

import trio

from ..._core import OBSERVERS, flat_group, leaves
from ..._frames import package_of
from ..._trio_internals.probe import find_mismatch
from ..._trio_internals.scheduling import arranging
from ..._trio_internals.tasks import is_main_task
from .._real_time import real_seconds
from .._search.run import Run
from .instruments import Hooks
from .outside import OUTSIDE
from .runaway import StuckError
from .scheduler import Numbering, RunStyle, Scheduler
from .stopping import Abandoned
from .waits import is_users

if TYPE_CHECKING:
    from collections.abc import Callable, Hashable, Iterable, Sequence

    from trio.lowlevel import Task

    from ..._core import Observer
    from .._search.chooser import Chooser

NO_HOOK = "the order of tasks, for which this version of trio has no hook"
NO_HOOK_WARNING = f"the explorer cannot control {NO_HOOK}"


class Source:
    """A source of choices that has to watch the program. One is made for each execution."""

    def __init__(self, control: Control) -> None:
        self.control = control
        self.chooser = control.chooser

    def start(self) -> None:
        """Called before the program, and before a test's fixtures."""

    def attach(self, scheduler: Scheduler) -> None:
        """Called as each trio run begins."""

    def stop(self) -> None:
        """Called after the program and its fixtures have ended."""


class Control:
    """Enter it around the whole execution, and give `instrument` to each of its trio runs.

    Attributes:
        scheduler: That of the trio run that is in progress.
        on_attach: Called with it as each trio run begins, after the sources.
    """

    def __init__(
        self, chooser: Chooser, sources: Iterable[type[Source]], *, exploring: bool = True
    ) -> None:
        self.chooser = chooser
        self.exploring = exploring
        self.scheduler: Scheduler | None = None
        self.on_attach: list[Callable[[Scheduler], None]] = []
        self._sources = [source(self) for source in sources]
        self._numbering = Numbering()
        self._stop_reason: BaseException | None = None
        self._reported_stop_reason: BaseException | None = None
        self._began = real_seconds()
        self._run_cleanup = ExitStack()

    def __enter__(self) -> Self:
        if self.exploring and (mismatch := find_mismatch()) is not None:
            self.chooser.lose_control(f"this version of trio, in which it cannot see {mismatch}")
        self._token = CONTROL.set(self)
        for source in self._sources:
            source.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._detach()
        for source in reversed(self._sources):
            source.stop()
        CONTROL.reset(self._token)

    def instrument(self, style: RunStyle) -> trio.abc.Instrument:
        """An instrument that puts one trio run under this control."""
        was_arranged = False

        def arrange(batch: list[Task]) -> list[Task]:
            nonlocal was_arranged
            was_arranged = True
            return batch[:] if self.scheduler is None else self.scheduler.arrange(batch)

        def before_task_step(task: Task) -> None:
            if is_main_task(task):
                trio.lowlevel.remove_instrument(starter)
                scheduler = self._attach(task, style)
                if not was_arranged:  # The hook would have been called for this very step.
                    self.chooser.lose_control(NO_HOOK)
                    trio.lowlevel.add_instrument(Hooks(before_task_step=scheduler.follow))

        def before_run() -> None:
            self._run_cleanup.enter_context(arranging(arrange))
            trio.lowlevel.add_instrument(starter)

        starter = Hooks(before_task_step=before_task_step)
        return Hooks(before_run=before_run, after_run=self._detach)

    def _attach(self, main: Task, style: RunStyle) -> Scheduler:
        scheduler = self.scheduler = Scheduler(
            main, self.chooser, self._numbering, style, exploring=self.exploring
        )
        OUTSIDE.set(scheduler.outside)
        observe_loops(scheduler, scheduler.step_limit)
        observe_loops(scheduler, scheduler.stopper.dropped_timers)
        for source in self._sources:
            source.attach(scheduler)
        for listener in self.on_attach:
            listener(scheduler)
        return scheduler

    def _detach(self) -> None:
        self._run_cleanup.close()
        if self.scheduler is not None:
            self._stop_reason = self.stop_reason
            self.scheduler.close()
            self.scheduler = None

    @property
    def stop_reason(self) -> BaseException | None:
        """Why we ended a trio run, if we did."""
        if self._stop_reason is None and self.scheduler is not None:
            return self.scheduler.stopper.failure
        return self._stop_reason

    def error_to_report(self, raised: BaseException | None) -> BaseException | None:
        """Given what came out of the program, the error to show. A lone error comes bare."""
        if raised is not None and self.scheduler is not None and not self.scheduler.style.is_guest:
            # A signal handler, such as a test's timeout, raised while trio slept. Until its
            # frames let go of that run, no other can start.
            with warnings.catch_warnings(action="ignore"):
                traceback.clear_frames(raised.__traceback__)
        errors = [] if raised is None else [raised]
        if (stop_reason := self.stop_reason) is not self._reported_stop_reason:
            assert stop_reason is not None
            self._reported_stop_reason = stop_reason
            errors = [stop_reason, *(e for error in errors for e in leaves(error) if _is_own(e))]
        if not errors:
            return None
        flat = flat_group(errors)
        for leaf in flat.exceptions:
            if len(flat.exceptions) == 1 or isinstance(leaf, KeyboardInterrupt):
                return leaf
        return flat

    def as_run(self, labels: Sequence[Hashable], error: BaseException | None) -> Run:
        errors = [] if error is None else list(leaves(error))
        return Run(
            chooser=self.chooser,
            labels=tuple(labels),
            error=error,
            fault=frozenset(map(_fault, errors)) or None,
            was_stuck=any(isinstance(each, StuckError) for each in errors),
            seconds=real_seconds() - self._began,
        )


CONTROL: ContextVar[Control | None] = ContextVar("phasetrio control", default=None)


def current_chooser() -> Chooser | None:
    """The chooser of the execution that the caller is part of, if that is being explored."""
    control = CONTROL.get()
    return control.chooser if control is not None and control.exploring else None


def current_scheduler() -> Scheduler | None:
    """The scheduler of the caller's trio run, if that is being explored."""
    control = CONTROL.get()
    scheduler = control.scheduler if control is not None and control.exploring else None
    # A thread inherits the context, and may start a run of its own.
    return scheduler if scheduler is not None and scheduler.outside is OUTSIDE.get() else None


def observe_loops(scheduler: Scheduler, observer: Observer) -> None:
    """Have `observer` hear of each phasetrio loop that opens in a run."""
    scheduler.main.context.run(lambda: OBSERVERS.set((*OBSERVERS.get(), observer)))


def _fault(error: BaseException) -> Hashable:
    """Two errors count as the same failure if they have one type and were raised by one line.

    A helper such as `assertEqual` raises every error from one line, so its caller counts instead.
    """
    frames = [
        (frame, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if package_of(frame) not in ("unittest", "mock", "_pytest")
    ]
    return type(error), *((frame.f_code.co_filename, line) for frame, line in frames[-1:])


def _is_own(error: BaseException) -> bool:
    """Whether the program raised this, or Ctrl-C did. Ending a stuck run causes other errors."""
    if isinstance(error, KeyboardInterrupt | trio.Cancelled | Abandoned):
        return isinstance(error, KeyboardInterrupt)
    return any(is_users(frame) for frame, _ in traceback.walk_tb(error.__traceback__))
