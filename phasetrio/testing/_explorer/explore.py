"""`explore` and `replay`: run a program under the orders that real timing could give it."""

from __future__ import annotations

import warnings
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, final

import attrs

from ..._core import Delay, to_seconds
from .._recorder import Recorder
from .._runtime.control import NO_HOOK, NO_HOOK_WARNING
from .._runtime.outside import PATIENCE
from .._runtime.runaway import bullets
from .._search.chooser import Chooser, Limits, check_count
from .._search.schedule import ScheduleError, check_fit, decode
from .._search.search import Search
from .._search.shrinking import is_slowly_stuck, repeats
from .._search.time_limit import TimeLimit, to_max_seconds
from .._sources.wrapping import wrapped
from .details import details_of
from .diagnosis import Diagnosis, announce_failure, diagnose
from .drawing import draw
from .program import ProgramRunner, check_outside_trio

if TYPE_CHECKING:
    import os
    from collections.abc import Callable, Hashable, Sequence

    from .._search.run import Execute, Run

Program: TypeAlias = "Callable[[Recorder], object] | Callable[[], object]"

UNCONTROLLED = (
    "the same schedule gave different results. Threads, other processes, real time, random numbers "
    "that it has not seeded and state kept between runs are outside the explorer's control"
)


@final
class UncontrolledWarning(UserWarning):
    """A replay differed, because of something that the explorer does not control."""


@final
@attrs.frozen
class Failure:
    """One way in which a program failed, shrunk to a few changes from the default order.

    Attributes:
        schedule: A string for `replay`, or for the mark's ``schedule=``.
        error: What the program raised.
        explanation: Those changes, in one line.
        details: Several lines: the error, then the time, task and line of each change, and then
            any lines that use the same state and ran in another order than in a passing run.
        labels: What had been recorded.
        found_in_run: The number of the first run that failed like this, from 1.
    """

    schedule: str
    error: BaseException
    explanation: str
    labels: tuple[Hashable, ...]
    found_in_run: int
    details: str = attrs.field(default="", kw_only=True, eq=False, repr=False)
    _draw: Callable[[str | os.PathLike[str]], None] | None = attrs.field(
        default=None, kw_only=True, eq=False, repr=False
    )

    def write_html(self, path: str | os.PathLike[str]) -> None:
        """Write a page that has the `details`, and shows this run beside one that passes.

        It runs the program again to record them.
        """
        if self._draw is None:
            raise ValueError("only a failure that came from explore can be run again")
        check_outside_trio()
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
        exhaustive: Whether every order within `max_lag` and `max_stall` was tried, and nothing
            that the explorer does not control took part.
        reproducible: False if a replay differed; see `UncontrolledWarning`.
        runs: How many runs the search took, without those for shrinking and checking.
    """

    orders: dict[tuple[Hashable, ...], str]
    failures: list[Failure]
    exhaustive: bool
    reproducible: bool
    runs: int
    _explanations: dict[tuple[Hashable, ...], str] = attrs.field(repr=False)
    _incomplete_reason: str | None = attrs.field(default=None, repr=False, kw_only=True)
    _limits: Limits = attrs.field(factory=Limits, repr=False, kw_only=True)

    def __str__(self) -> str:
        extent = "every order was tried"
        if not self.exhaustive:
            extent = f"not {extent}, since {self._incomplete_reason}"
        else:
            extent += f" within {self._limits.describe()}"
            if not self._limits.max_lag:
                extent += ". To try slow I/O too, pass max_lag=8"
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
            error = AssertionError(f"The program is not deterministic: {self}")
            for failure in self.failures:
                error.add_note(f"\n{failure.details}")
            raise error from cause


def explore(
    main: Program,
    max_runs: int = 1000,
    max_stall: Delay = 0.002,
    seed: int = 0,
    *,
    max_lag: int = 0,
    patch_time: bool = False,
    max_failures: int | None = None,
    max_seconds: Delay | None = None,
    patience: Delay = PATIENCE,
    max_iterations: int | None = None,
    **loop_options: Any,
) -> Exploration:
    """Look for races: run `main` many times on virtual time, each time in another order.

    The explorer varies the order of tasks and callbacks, close deadlines, and whatever `choose`,
    `cancel_anywhere` and `open_network` offer it. It returns the failures, and does not raise them.

    `main` may be sync or async, and is given a `Recorder` if it accepts one argument. It runs as in
    `phasetrio.run`, with ``startup=0`` and ``debug=True`` unless `loop_options` say otherwise.

    Args:
        max_runs: The search stops after this many. Shrinking a failure takes more.
        max_stall: The most seconds that the process may lose at once, as on a busy machine.
            Deadlines that are this close may expire together.
        seed: Decides which orders are sampled, if they do not all fit in `max_runs`.
        max_lag: How many passes of trio's scheduler a task may sit out, as it would if its
            ``await`` were real I/O. Use 8 if mocks or memory streams stand for I/O.
        patch_time: Have `time.monotonic`, `time.time`, `time.perf_counter` and `time.sleep`
            follow the virtual clock.
        max_failures: Stop at this many distinct failures.
        max_seconds: Real seconds for searching and shrinking together. What has been found by
            then is kept. A run is never cut short, so the last few may go over.
        patience: Real seconds to wait for a thread or a descriptor.
        max_iterations: A run fails with `StuckError` if the loop goes round this many times
            while `main` is waiting.
    """
    check_count("max_runs", max_runs, 1)
    if max_failures is not None:
        check_count("max_failures", max_failures, 1)
    time_limit = TimeLimit(to_max_seconds(max_seconds))
    limits = Limits(
        max_stall=to_seconds(max_stall),
        max_lag=max_lag,
        patch_time=patch_time,
        patience=to_seconds(patience),
        max_iterations=max_iterations,
    )
    runner = ProgramRunner(main, loop_options)
    with wrapped():
        search = Search(runner.execute_for_search, limits, max_runs, seed, time_limit)
        return _explore(runner, search, limits, max_failures, time_limit)


def _explore(
    runner: ProgramRunner,
    search: Search,
    limits: Limits,
    max_failures: int | None,
    time_limit: TimeLimit,
) -> Exploration:
    execute = runner.execute
    passes: dict[tuple[Hashable, ...], Run] = {}
    smallest: dict[Hashable, Run] = {}
    diagnoses: dict[Hashable, Diagnosis] = {}
    first_seen: dict[Hashable, int] = {}
    for run in search:
        if run.error is None:
            _keep_smallest(passes, run.labels, run)
            continue
        _keep_smallest(smallest, run.fault, run)
        if run.fault not in diagnoses:
            # At once, since the rest of the search may use up the time.
            announce_failure(run, runner.name)
            first_seen[run.fault] = search.runs
            diagnoses[run.fault] = diagnose(run, execute, time_limit)
        if len(diagnoses) == max_failures:
            search.incomplete_reason = f"it reached max_failures={max_failures}"
            break
        if is_slowly_stuck(run):
            break
    for fault, run in smallest.items():
        if run.size < diagnoses[fault].run.size and not time_limit.is_up:
            diagnoses[fault] = diagnose(run, execute, time_limit)
    suspects = [each.run for each in diagnoses.values() if not is_slowly_stuck(each.run)]
    if search.incomplete_reason is None or search.strayed or search.uncontrolled:
        suspects += [run for order, run in passes.items() if order or search.uncontrolled][:2]
    if time_limit.is_up and search.incomplete_reason is not None:
        suspects.clear()  # Only a claim to be exhaustive is worth going over the time for.
    reproducible = _check_reproducible(suspects, execute, 4, doubtful=search.strayed)
    passing = next((run.chooser.schedule for run in passes.values()), None)
    return Exploration(
        orders={order: run.chooser.schedule for order, run in passes.items()},
        failures=[
            _failure(each, first_seen[fault], runner, passing) for fault, each in diagnoses.items()
        ],
        exhaustive=search.incomplete_reason is None and reproducible,
        reproducible=reproducible,
        runs=search.runs,
        explanations={order: run.chooser.explanation for order, run in passes.items()},
        incomplete_reason=search.incomplete_reason or "a replay differed",
        limits=limits,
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
    execute = ProgramRunner(main, loop_options).execute
    recorder = Recorder()
    run = execute(
        Chooser(
            Limits(patience=to_seconds(patience), max_iterations=max_iterations), plan, stored=True
        ),
        recorder,
    )
    try:
        check_fit(schedule, run.chooser.schedule)
    except ScheduleError as misfit:
        raise misfit from run.error
    if run.chooser.uncontrolled and run.labels and not is_slowly_stuck(run):
        _check_reproducible([run], execute, 3)
    if run.error is not None:
        note_schedule(run.error, run.chooser)
        raise run.error
    return recorder


def note_schedule(error: BaseException, chooser: Chooser, ways: Sequence[str] = ()) -> None:
    """Say how the error came about, and give `ways` to replay it."""
    first, *others = ways or [f"schedule={chooser.schedule!r}"]
    notes = [f"What led to this: {chooser.explanation}.", f"To reproduce it: {first}"]
    # Not `add_note`, which a frozen dataclass refuses.
    vars(error).setdefault("__notes__", []).extend(notes + [f"Or: {way}" for way in others])


def _keep_smallest(best: dict[Any, Run], key: Hashable, run: Run) -> None:
    if key not in best or run.size < best[key].size:
        best[key] = run


def _failure(
    diagnosis: Diagnosis, found_in_run: int, runner: ProgramRunner, passing: str | None
) -> Failure:
    run, evidence, chooser = diagnosis.run, diagnosis.evidence, diagnosis.run.chooser
    assert run.error is not None
    note_schedule(run.error, chooser)
    return Failure(
        chooser.schedule,
        run.error,
        chooser.explanation,
        run.labels,
        found_in_run,
        details=str(details_of(run.error, chooser, evidence)),
        draw=partial(draw, chooser.schedule, chooser.limits, evidence, runner, passing),
    )


def _check_reproducible(
    runs: list[Run], execute: Execute, stacklevel: int, *, doubtful: bool = False
) -> bool:
    reproducible = all(repeats(run, execute, doubtful=doubtful) for run in runs)
    if any(NO_HOOK in run.chooser.uncontrolled for run in runs):
        warnings.warn(NO_HOOK_WARNING, UncontrolledWarning, stacklevel=stacklevel)
    elif not reproducible:
        warnings.warn(UNCONTROLLED, UncontrolledWarning, stacklevel=stacklevel)
    return reproducible
