"""One trio run under a chooser, and what came of it."""

from __future__ import annotations

import random
import traceback
import warnings
from typing import TYPE_CHECKING, TypeAlias

import attrs
import trio

from ..._core import OBSERVERS, flat_group, leaves
from .._search.chooser import CHOOSER, Chooser, Pick
from .._search.schedule import encode, explain
from .._sources.cancellation import CANCELLER
from .._sources.loop.slots import Hooks
from .idle import Guard
from .outside import OUTSIDE
from .scheduler import Scheduler
from .trio_internals import arranging
from .waits import is_users

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Hashable, Sequence

    from trio.lowlevel import Task

    from .._recorder import Recorder
    from .._search.schedule import Plan

NO_HOOK = "the order of tasks, for which this version of trio has no hook"


@attrs.frozen(eq=False)
class Run:
    chooser: Chooser
    recorder: Recorder
    error: BaseException | None
    seconds: float

    @property
    def plan(self) -> Plan:
        return {place: each.value for place, each in self.chooser.departures.items()}

    @property
    def schedule(self) -> str:
        return encode(self.chooser.departures.values())

    @property
    def explanation(self) -> str:
        return explain(self.chooser.departures.values())

    @property
    def size(self) -> tuple[int, int]:
        departures = self.chooser.departures.values()
        return len(departures), sum(each.value for each in departures)

    @property
    def fault(self) -> Hashable:
        """What makes two failures the same one: the type of error, and where it was raised."""
        if self.error is None:
            return None
        return frozenset(
            (type(leaf), *((frame.f_code.co_filename, line) for frame, line in frames[-1:]))
            for leaf in leaves(self.error)
            for frames in [list(traceback.walk_tb(leaf.__traceback__))]
        )

    @property
    def result(self) -> tuple[object, ...]:
        """What a replay must give again."""
        return self.recorder.labels, self.fault, self.schedule

    @property
    def picks(self) -> list[object]:
        return [point.taken for point in self.chooser.points if isinstance(point, Pick)]


Execute: TypeAlias = "Callable[[Chooser], Run]"


def run_trio(
    main: Callable[[Scheduler], Awaitable[object]],
    chooser: Chooser,
    clock: trio.abc.Clock | None,
    instruments: Sequence[trio.abc.Instrument] = (),
    *,
    exploring: bool = True,
    fixtures: bool = False,
) -> None:
    """Like `trio.run`, but guarded and directed, and a lone error comes out bare.

    Unless `exploring`, the oldest task goes first and there are no other choices. With
    `fixtures`, the children of `main` are pytest-trio's.
    """
    __tracebackhide__ = True
    guard: Guard | None = None
    scheduler: Scheduler | None = None
    arranged = False

    def arrange(batch: list[Task]) -> list[Task]:
        nonlocal arranged
        arranged = True
        return batch[:] if scheduler is None else scheduler.arrange(batch)

    async def watched() -> None:
        __tracebackhide__ = True
        nonlocal guard, scheduler
        guard = Guard(chooser, exploring=exploring)
        scheduler = Scheduler(chooser, guard, exploring=exploring, fixtures=fixtures)
        if not arranged:  # The hook would have been called for this very step.
            chooser.lose_control(NO_HOOK)
            trio.lowlevel.add_instrument(Hooks(before_task_step=scheduler.follow))
        OUTSIDE.set(guard.outside)
        OBSERVERS.set((*OBSERVERS.get(), guard, *[scheduler.watch] * exploring))
        if exploring:
            CHOOSER.set(chooser)
            CANCELLER.set(scheduler.watch.canceller)
        with guard.cancellable():
            await main(scheduler)

    errors: list[BaseException] = []
    luck = random.getstate() if exploring and not chooser.is_sampled else None
    try:
        with arranging(arrange):
            trio.run(watched, clock=clock, instruments=instruments)
    except BaseException as error:
        errors.append(error)
        if guard is not None and trio.lowlevel.in_trio_run():
            # A signal handler, such as a test's timeout, raised while trio slept. Until its
            # frames let go of that run, no other can start.
            with warnings.catch_warnings(action="ignore"):
                traceback.clear_frames(error.__traceback__)
    finally:
        if guard is not None:
            guard.close()
    if luck is not None and luck != random.getstate():
        chooser.lose_control("the random module")
    if guard is not None and guard.failure is not None:
        errors = [guard.failure, *(e for error in errors for e in leaves(error) if _is_news(e))]
    if errors:
        flat = flat_group(errors)
        for leaf in flat.exceptions:
            if len(flat.exceptions) == 1 or isinstance(leaf, KeyboardInterrupt):
                raise leaf
        raise flat


def _is_news(error: BaseException) -> bool:
    """False for what trio and pytest-trio say of the way in which a stuck run was ended."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return isinstance(error, KeyboardInterrupt) or any(map(is_users, frames))
