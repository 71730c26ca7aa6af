"""`explore` and `replay`: run a program under the orders that real timing could give it."""

from __future__ import annotations

import math
import warnings
from functools import partial
from types import CoroutineType
from typing import TYPE_CHECKING, Any, TypeAlias, final

import attrs
import trio
from trio.testing import MockClock

from .._core import (
    MILLISECOND,
    Delay,
    LoopBlock,
    LoopOptions,
    check_callable,
    to_duration,
    to_seconds,
)
from ._directed_loop import DirectedEngine
from ._director import Director
from ._guard import Guard
from ._recorder import Recorder
from ._runaway import bullets
from ._schedule import Plan, ScheduleError, check_fit, decode, encode, explain
from ._search import Execute, Run, Search, is_reproducible, shrink

if TYPE_CHECKING:
    from collections.abc import Callable, Hashable

Program: TypeAlias = "Callable[[Recorder], object]"

# With startup, the loop would wait out the very race that we are looking for.
LOOP_DEFAULTS: dict[str, Any] = {"startup": 0, "debug": True}

UNCONTROLLED = (
    "the same schedule gave different results. Plain trio tasks, which trio runs in a random "
    "order, are outside the explorer's control, as are other threads and state kept between runs"
)


@final
class UncontrolledWarning(UserWarning):
    """A replay differed, because of something that the explorer does not control."""


@final
@attrs.frozen
class Failure:
    """One way in which a program failed, shrunk to the fewest departures from the default.

    Attributes:
        schedule: A string for `replay`, or for the mark's ``schedule=``.
        error: What the program raised.
        explanation: The departures, in words.
        labels: What had been recorded.
        found_in_run: The number of the first run that failed like this, from 1.
    """

    schedule: str
    error: BaseException
    explanation: str
    labels: tuple[Hashable, ...]
    found_in_run: int

    def __str__(self) -> str:
        return f"{self.error!r} after {self.explanation} (schedule {self.schedule!r})"


@final
@attrs.frozen
class Exploration:
    """What `explore` found.

    Attributes:
        orders: For each order of labels in a run that passed, a schedule that gives it.
        failures: One `Failure` for each type of error and line that raised it.
        exhaustive: Whether every order was tried.
        reproducible: False if a replay differed; see `UncontrolledWarning`.
        runs: How many runs the search took, without those for shrinking and checking.
    """

    orders: dict[tuple[Hashable, ...], str]
    failures: list[Failure]
    exhaustive: bool
    reproducible: bool
    runs: int
    _explanations: dict[tuple[Hashable, ...], str] = attrs.field(repr=False)

    def __str__(self) -> str:
        extent = "every order was tried" if self.exhaustive else "not every order was tried"
        text = f"{len(self.orders)} order(s) and {len(self.failures)} failure(s)"
        text += f" in {self.runs} run(s); {extent}."
        text += bullets(self.failures) + bullets(
            f"{list(order)!r} after {self._explanations[order]} (schedule {schedule!r})"
            for order, schedule in list(self.orders.items())[:10]
        )
        return text if self.reproducible else f"{text}\nBeware: {UNCONTROLLED}."

    def assert_deterministic(self) -> None:
        """Raise `AssertionError` unless every run passed, and with the same order."""
        __tracebackhide__ = True
        if self.failures or len(self.orders) > 1 or not self.reproducible:
            cause = self.failures[0].error if self.failures else None
            raise AssertionError(f"The program is not deterministic: {self}") from cause


def explore(
    main: Program,
    max_runs: int = 1000,
    max_stall: Delay = 0.002,
    seed: int = 0,
    **loop_options: Any,
) -> Exploration:
    """Run ``main(recorder)`` under every order that real timing could give it.

    `main`, sync or async, is the main script of a fresh loop on virtual time, with
    ``startup=0`` and ``debug=True`` unless `loop_options` say otherwise.

    Args:
        max_runs: The search stops after this many. Shrinking a failure takes more.
        max_stall: The longest stall before any one reading of the clock.
        seed: Decides which orders are sampled, if they do not all fit in `max_runs`.
    """
    check_runs(max_runs)
    execute = _executor(main, to_stall(max_stall), loop_options)
    search = Search(execute, max_runs, seed)
    passes: dict[tuple[Hashable, ...], Run] = {}
    faults: dict[Hashable, Run] = {}
    first_seen: dict[Hashable, int] = {}
    for run in search:
        first_seen.setdefault(run.fault, search.runs)
        if run.error is None:
            _keep_smallest(passes, tuple(run.recorder.labels), run)
        else:
            _keep_smallest(faults, run.fault, run)
    shrunk = [shrink(run, execute) for run in faults.values()]
    reproducible = _check_reproducible([*shrunk, *passes.values()], execute)
    return Exploration(
        orders={order: run.schedule for order, run in passes.items()},
        failures=[_failure(run, first_seen[run.fault]) for run in shrunk],
        exhaustive=search.exhaustive and reproducible,
        reproducible=reproducible,
        runs=search.runs,
        explanations={order: explain(run.director.departures) for order, run in passes.items()},
    )


def replay(main: Program, schedule: str, **loop_options: Any) -> Recorder:
    """Run ``main(recorder)`` under a schedule from `explore`, and raise what it raises.

    Raises:
        ScheduleError: if the schedule is malformed, or no longer fits the program.
    """
    __tracebackhide__ = True
    plan = decode(schedule)
    execute = _executor(main, 0, loop_options)
    run = execute(plan)
    try:
        check_fit(schedule, run.director.departures)
    except ScheduleError as misfit:
        raise misfit from run.error
    _check_reproducible([run], execute)
    if run.error is not None:
        note_schedule(run.error, run.director)
        raise run.error
    return run.recorder


def check_runs(runs: object) -> None:
    if not isinstance(runs, int) or isinstance(runs, bool) or runs < 1:
        raise ValueError(f"the number of runs must be a whole number from 1 up, not {runs!r}")


def to_stall(max_stall: Delay) -> int:
    seconds = to_seconds(max_stall)
    if not 0 <= seconds < math.inf:
        raise ValueError(f"max_stall must be finite and not negative, not {max_stall!r}")
    return int(to_duration(seconds)) // MILLISECOND if seconds else 0


def note_schedule(error: BaseException, director: Director) -> None:
    error.add_note(f"This came after {explain(director.departures)}.")
    error.add_note(f"To reproduce it: schedule={encode(director.departures)!r}")


def _executor(main: Program, max_stall: int, loop_options: dict[str, Any]) -> Execute:
    check_callable(main)
    options = LoopOptions(**LOOP_DEFAULTS | loop_options)
    if trio.lowlevel.in_trio_run():
        raise RuntimeError(
            "explore and replay start trio runs of their own, so call them from a plain 'def' "
            "test with no phasetrio mark or fixture, or use @pytest.mark.phasetrio(explore=N)"
        )

    def execute(plan: Plan) -> Run:
        director, recorder, guard = Director(plan, max_stall), Recorder(), Guard()
        engine = partial(DirectedEngine, director=director, recorder=recorder)

        async def script() -> None:
            with guard.body():
                async with LoopBlock(options, make_engine=engine):
                    result = main(recorder)
                    if isinstance(result, CoroutineType):
                        await result

        try:
            guard.run(script, MockClock(autojump_threshold=0))
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            return Run(director, recorder, error, guard.loops)
        return Run(director, recorder, None, guard.loops)

    return execute


def _keep_smallest(best: dict[Any, Run], key: Hashable, run: Run) -> None:
    if key not in best or run.size < best[key].size:
        best[key] = run


def _failure(run: Run, found_in_run: int) -> Failure:
    assert run.error is not None
    note_schedule(run.error, run.director)
    explanation = explain(run.director.departures)
    return Failure(run.schedule, run.error, explanation, tuple(run.recorder.labels), found_in_run)


def _check_reproducible(runs: list[Run], execute: Execute) -> bool:
    reproducible = is_reproducible(runs, execute)
    if not reproducible:
        warnings.warn(UNCONTROLLED, UncontrolledWarning, stacklevel=3)
    return reproducible
