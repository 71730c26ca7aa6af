"""`explore` and `replay`: run a program under the orders that real timing could give it."""

from __future__ import annotations

import inspect
import time
import warnings
from functools import partial
from types import CoroutineType
from typing import TYPE_CHECKING, Any, TypeAlias, final

import attrs
import trio
from trio.testing import MockClock

from ..._core import Delay, LoopBlock, LoopOptions, check_callable, name_of
from .._recorder import Recorder
from .._runtime.control import NO_HOOK, Execute, Run, run_trio
from .._runtime.outside import PATIENCE
from .._runtime.runaway import bullets
from .._search.chooser import Chooser, Limits, check_count
from .._search.schedule import Plan, ScheduleError, check_fit, decode, encode, explain
from .._search.search import Search
from .._search.shrinking import is_slowly_stuck, repeats, shrink
from .._sources.loop.timers import DirectedLoop
from .drawing import draw

if TYPE_CHECKING:
    import os
    from collections.abc import Callable, Hashable, Sequence

    from .._runtime.scheduler import Scheduler

Program: TypeAlias = "Callable[[Recorder], object] | Callable[[], object]"

# With startup, the loop would wait out the very race that we are looking for.
LOOP_DEFAULTS: dict[str, Any] = {"startup": 0, "debug": True}

UNCONTROLLED = (
    "the same schedule gave different results. Threads, other processes, random numbers, real "
    "time and state kept between runs are outside the explorer's control"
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
    _draw: Callable[[str | os.PathLike[str]], None] | None = attrs.field(
        default=None, kw_only=True, eq=False, repr=False
    )

    def write_html(self, path: str | os.PathLike[str]) -> None:
        """Write a page that shows this run beside one that passes, opened where they part.

        It runs the program again to record them.
        """
        if self._draw is None:
            raise ValueError("only a failure that came from explore can be run again")
        _check_outside_trio()
        self._draw(path)

    def __str__(self) -> str:
        return f"{self.error!r} after {self.explanation} (schedule {self.schedule!r})"


@final
@attrs.frozen
class Exploration:
    """What `explore` found.

    Attributes:
        orders: For each order of labels in a run that passed, a schedule that gives it.
        failures: One `Failure` for each type of error and line that raised it.
        exhaustive: Whether every order was tried, and nothing beyond control took part.
        reproducible: False if a replay differed; see `UncontrolledWarning`.
        runs: How many runs the search took, without those for shrinking and checking.
    """

    orders: dict[tuple[Hashable, ...], str]
    failures: list[Failure]
    exhaustive: bool
    reproducible: bool
    runs: int
    _explanations: dict[tuple[Hashable, ...], str] = attrs.field(repr=False)
    _shortfall: str | None = attrs.field(default=None, repr=False, kw_only=True)

    def __str__(self) -> str:
        extent = "every order was tried"
        if not self.exhaustive:
            extent = f"not {extent}, since {self._shortfall}"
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
    *,
    max_lag: int = 0,
    patience: Delay = PATIENCE,
    max_iterations: int | None = None,
    **loop_options: Any,
) -> Exploration:
    """Run `main` under every order of tasks and callbacks that real timing could give it.

    `main`, sync or async, is given a `Recorder` if it accepts one argument. It is the main
    script of a fresh loop on virtual time, with ``startup=0`` and ``debug=True`` unless
    `loop_options` say otherwise.

    Args:
        max_runs: The search stops after this many. Shrinking a failure takes more.
        max_stall: The longest stall of the clock.
        seed: Decides which orders are sampled, if they do not all fit in `max_runs`.
        max_lag: How many passes a runnable task may fall behind, as it would if its
            checkpoint were real I/O.
        patience: Real seconds to wait for a thread or a descriptor.
        max_iterations: The limit for a runaway.
    """
    check_count("max_runs", max_runs, 1)
    limits = Limits(
        max_stall=max_stall, max_lag=max_lag, patience=patience, max_iterations=max_iterations
    )
    execute = _executor(main, loop_options)
    search = Search(execute, limits, max_runs, seed)
    passes: dict[tuple[Hashable, ...], Run] = {}
    faults: dict[Hashable, Run] = {}
    first_seen: dict[Hashable, int] = {}
    for run in search:
        if run.error is None:
            _keep_smallest(passes, tuple(run.recorder.labels), run)
            continue
        first_seen.setdefault(run.fault, search.runs)
        _keep_smallest(faults, run.fault, run)
        if is_slowly_stuck(run):
            break
    shrunk = [shrink(run, execute) for run in faults.values()]
    suspects = [run for run in shrunk if not is_slowly_stuck(run)]
    if search.shortfall is None or search.strayed or search.uncontrolled:
        suspects += [run for order, run in passes.items() if order or search.uncontrolled][:2]
    reproducible = _check_reproducible(suspects, execute, doubtful=search.strayed)
    passing = next((run.plan for run in passes.values()), None)
    return Exploration(
        orders={order: run.schedule for order, run in passes.items()},
        failures=[_failure(run, first_seen[run.fault], execute, passing) for run in shrunk],
        exhaustive=search.shortfall is None and reproducible,
        reproducible=reproducible,
        runs=search.runs,
        explanations={order: run.explanation for order, run in passes.items()},
        shortfall=search.shortfall or "a replay differed",
    )


def replay(
    main: Program,
    schedule: str,
    *,
    patience: Delay = PATIENCE,
    max_iterations: int | None = None,
    **loop_options: Any,
) -> Recorder:
    """Run `main` under a schedule from `explore`, and raise what it raises.

    Raises:
        ScheduleError: if the schedule is malformed, or no longer fits the program.
    """
    __tracebackhide__ = True
    plan = decode(schedule)
    execute = _executor(main, loop_options)
    run = execute(
        Chooser(Limits(patience=patience, max_iterations=max_iterations), plan, stored=True)
    )
    try:
        check_fit(schedule, run.chooser.departures.values())
    except ScheduleError as misfit:
        raise misfit from run.error
    if run.chooser.uncontrolled and run.recorder.entries and not is_slowly_stuck(run):
        _check_reproducible([run], execute)
    if run.error is not None:
        note_schedule(run.error, run.chooser)
        raise run.error
    return run.recorder


def note_schedule(error: BaseException, chooser: Chooser, ways: Sequence[str] = ()) -> None:
    """Say how the error came about, and give `ways` to replay it."""
    departures = chooser.departures.values()
    first, *others = ways or [f"schedule={encode(departures)!r}"]
    notes = [f"This came after {explain(departures)}.", f"To reproduce it: {first}"]
    # Not `add_note`, which a frozen dataclass refuses.
    vars(error).setdefault("__notes__", []).extend(notes + [f"Or: {way}" for way in others])


def _executor(main: Program, loop_options: dict[str, Any]) -> Execute:
    check_callable(main)
    options = LoopOptions(**LOOP_DEFAULTS | loop_options)
    _check_outside_trio()
    return partial(_execute, main, _accepts_one_argument(main), options)


def _check_outside_trio() -> None:
    if trio.lowlevel.in_trio_run():
        raise RuntimeError(
            "explore and replay start trio runs of their own, so call them from a plain 'def' "
            "test with no phasetrio mark or fixture, or use @pytest.mark.phasetrio(explore=N)"
        )


def _accepts_one_argument(main: Program) -> bool:
    try:
        inspect.signature(main).bind(None)
    except TypeError:
        return False
    except ValueError:  # A builtin that does not say.
        return True
    return True


def _execute(
    main: Callable[..., object], records: bool, options: LoopOptions, chooser: Chooser
) -> Run:
    recorder = Recorder()

    async def script(scheduler: Scheduler) -> None:
        trio.lowlevel.current_task().name = name_of(main)
        async with LoopBlock(options, seams=DirectedLoop(chooser).seams):
            scheduler.script_begins()
            result = main(recorder) if records else main()
            if isinstance(result, CoroutineType):
                await result

    start = time.perf_counter()
    try:
        run_trio(script, chooser, MockClock(autojump_threshold=0))
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        return Run(chooser, recorder, error, time.perf_counter() - start)
    return Run(chooser, recorder, None, time.perf_counter() - start)


def _keep_smallest(best: dict[Any, Run], key: Hashable, run: Run) -> None:
    if key not in best or run.size < best[key].size:
        best[key] = run


def _failure(run: Run, found_in_run: int, execute: Execute, passing: Plan | None) -> Failure:
    assert run.error is not None
    note_schedule(run.error, run.chooser)
    labels = tuple(run.recorder.labels)
    return Failure(
        run.schedule,
        run.error,
        run.explanation,
        labels,
        found_in_run,
        draw=partial(draw, run.schedule, run.chooser.limits, execute, passing),
    )


def _check_reproducible(runs: list[Run], execute: Execute, *, doubtful: bool = False) -> bool:
    reproducible = all(repeats(run, execute, doubtful=doubtful) for run in runs)
    if any(run.chooser.uncontrolled == NO_HOOK for run in runs):
        warnings.warn(f"the explorer cannot control {NO_HOOK}", UncontrolledWarning, stacklevel=3)
    elif not reproducible:
        warnings.warn(UNCONTROLLED, UncontrolledWarning, stacklevel=3)
    return reproducible
