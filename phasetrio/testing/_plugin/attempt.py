"""One run of a test under our control, from its first fixture's set-up to the last teardown."""

from __future__ import annotations

import threading
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

import attrs
import pytest
import trio

from ..._core import Loop, add_notes
from ..._trio_internals.clocks import is_real_clock
from ..._trio_internals.starting import StartingRun, on_run_start
from ...trace import record
from .._explorer.details import Evidence
from .._explorer.drawing import FailingTrace
from .._explorer.explore import note_schedule
from .._public import Recorder, ScheduleError
from .._runtime.control import CONTROL, Control
from .._runtime.scheduler import RunStyle
from .._runtime.virtual_time import is_virtual
from .._search.chooser import Chooser
from .._search.schedule import check_fit
from .._sources import SOURCES
from .._sources.clocks import Clocks
from .main_script import MisuseError, TestLoop
from .pytest_internals import count_trio_fixtures
from .replay_command import replay_command
from .runners import PytestTrio
from .settings import CLOCKS, Settings

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Sequence

    from .._explorer.diagnosis import Diagnosis
    from .._search.run import Run

NOT_FAILURES = (pytest.skip.Exception, pytest.xfail.Exception)

_CANNOT_CONTROL = (
    "phasetrio cannot control this test, since it starts no trio run of its own in pytest's "
    "thread. It may not use trio, use it in another thread, or share a run with other tests "
    "through an async fixture of wider scope."
)


@attrs.define(eq=False)
class Attempt:
    """With no chooser, the test is marked but is not explored or replayed.

    Attributes:
        records: Whether to record a `trace`.
        repeats: The failure from the search that this one makes again, if any.
        error: The first failure in any of its phases, or else its skip.
        in_call: Whether pytest is in the test's call phase.
        shown: For a Hypothesis test, the attempt of its latest example, which is reported.
    """

    item: pytest.Function
    settings: Settings
    chooser: Chooser | None
    recorder: Recorder = attrs.Factory(Recorder)
    loop: Loop = attrs.Factory(Loop)
    records: bool = attrs.field(default=False, kw_only=True)
    repeats: Diagnosis | None = attrs.field(default=None, kw_only=True)

    trace: FailingTrace | None = attrs.field(default=None, init=False)
    error: BaseException | None = attrs.field(default=None, init=False)
    has_begun: bool = attrs.field(default=False, init=False)
    has_replay_notes: bool = attrs.field(default=False, init=False)
    has_run_trio: bool = attrs.field(default=False, init=False)
    has_page: bool = attrs.field(default=False, init=False)
    in_call: bool = attrs.field(default=False, init=False)
    shown: Attempt | None = attrs.field(default=None, init=False)
    control: Control = attrs.field(init=False)
    _test_loop: TestLoop = attrs.field(init=False)
    _loop_error: BaseException | None = attrs.field(default=None, init=False)
    _fixture_ran_trio: bool = attrs.field(default=False, init=False)
    _needs_fit_check: bool = attrs.field(default=False, init=False)
    _cleanup: ExitStack = attrs.field(factory=ExitStack, init=False)
    _recording: ExitStack = attrs.field(factory=ExitStack, init=False)

    def __attrs_post_init__(self) -> None:
        limits, exploring = self.settings.limits, self.chooser is not None
        sources = SOURCES if exploring else [Clocks] * limits.patch_time
        self.control = Control(self.chooser or Chooser(limits, {}), sources, exploring=exploring)
        self._test_loop = TestLoop(self.loop, self.settings.loop_options(exploring=exploring))

    def again(self) -> Attempt:
        """A fresh attempt that makes the same choices."""
        chooser = self.chooser and self.chooser.following(self.chooser.plan)
        return Attempt(
            self.item, self.settings, chooser, records=self.records, repeats=self.repeats
        )

    def begin(self) -> None:
        self.has_begun = True
        self._needs_fit_check = self.chooser is not None and self.settings.schedule is not None
        self._cleanup.enter_context(self.control)
        self._cleanup.enter_context(
            on_run_start(partial(self._run_starts, threading.current_thread()))
        )
        self._cleanup.enter_context(self._recording)
        if self.records:
            self.trace = FailingTrace(self._recording.enter_context(record(tasks=True)))
            self.control.on_attach.append(self.trace.attach)

    def end(self) -> None:
        self._cleanup.close()

    def note_error(self, error: BaseException) -> None:
        if self.error is None or isinstance(self.error, NOT_FAILURES):
            self.error = error

    def as_run(self) -> Run:
        return self.control.as_run(self.recorder.labels, self.error)

    # Taking control of trio

    def _run_starts(self, tests_thread: threading.Thread, run: StartingRun) -> None:
        settings, chooser = self.settings, self.control.chooser
        if threading.current_thread() is not tests_thread:
            chooser.lose_control("a trio run in another thread")
            return
        if CONTROL.get() is not self.control:
            return
        if settings.marked and isinstance(settings.runner, PytestTrio) and self.in_call:
            return  # It has come through `run_trio`.
        style = settings.runner.style_of(run, in_call=self.in_call)
        if style is None or (settings.marked and not (style.is_guest or self.in_call)):
            chooser.lose_control("a trio run in guest mode" if run.is_guest else "a fixture's run")
            return
        own_clock = None if is_real_clock(run.clock) else run.clock
        run.main, clock, instrument = self._take_control(run.main, own_clock, style)
        run.clock = clock or run.clock
        trio.lowlevel.add_instrument(instrument)

    def run_trio(
        self,
        main: Callable[[], Awaitable[object]],
        clock: trio.abc.Clock | None,
        instruments: Sequence[trio.abc.Instrument],
    ) -> None:
        """pytest-trio calls this for a marked test, which therefore needs no hook in trio."""
        __tracebackhide__ = True
        main, clock, instrument = self._take_control(main, clock, RunStyle(has_fixture_tasks=True))
        error = None
        try:
            trio.run(main, clock=clock, instruments=[*instruments, instrument])
        except BaseException as raised:
            error = raised
        # Given a group with a skip in it, pytest-trio would lose the reason.
        if (error := self.control.error_to_report(error)) is not None:
            raise error

    def _take_control(
        self, main: Callable[..., Awaitable[object]], clock: trio.abc.Clock | None, style: RunStyle
    ) -> tuple[Callable[..., Awaitable[object]], trio.abc.Clock | None, trio.abc.Instrument]:
        """What the run is to have. The test's own clock wins over ours."""
        self.has_run_trio = True
        self._fixture_ran_trio |= not self.in_call
        if self.settings.marked:
            style = attrs.evolve(
                style, main_is_script=False, script_owns=self._test_loop.script_owns
            )
            main = partial(self._run_in_loop, main, style)
        elif clock is not None:  # Such tests often assert the exact time.
            style = attrs.evolve(style, keeps_exact_time=True)
        return main, clock or CLOCKS[self.settings.clock](), self.control.instrument(style)

    async def _run_in_loop(self, main: Callable[[], Awaitable[object]], style: RunStyle) -> None:
        __tracebackhide__ = True
        trio.lowlevel.current_task().name = "anyio" if style.is_guest else "pytest-trio"
        if not style.is_guest:
            await self._test_loop.run(main, many_fixtures=count_trio_fixtures(self.item) > 1)
            return

        # The host would hang if an error in a fixture's callback cancelled this task. And it
        # ignores what the task raises, so we report that ourselves.
        async def shielded() -> None:
            with trio.CancelScope(shield=True):
                await main()

        try:
            await self._test_loop.run(shielded, many_fixtures=False)
        except BaseException as error:
            self._loop_error = error

    async def run_body(self, test: Callable[[], Any]) -> None:
        __tracebackhide__ = True
        scheduler = self.control.scheduler
        if scheduler is None:
            raise MisuseError(_CANNOT_CONTROL)
        if self.settings.marked and self.chooser and not is_virtual(trio.lowlevel.current_clock()):
            raise RuntimeError("exploring and replaying need virtual time, not the real clock")
        with scheduler.stopper.cancelled_first():
            if self.settings.marked:
                await self._test_loop.run_body(test, scheduler)
            else:
                scheduler.script_begins(trio.lowlevel.current_task())
                await test()

    # Reporting

    def phase_ended(self, raised: BaseException | None) -> BaseException | None:
        """Given what set-up, call or teardown raised, return what pytest is to report."""
        was_call, self.in_call = self.in_call, False
        if was_call:
            self._recording.close()
        if not self.has_begun or isinstance(raised, KeyboardInterrupt | pytest.exit.Exception):
            return raised
        if self._loop_error is not None:
            raised = BaseExceptionGroup(
                "", [self._loop_error] + ([] if raised is None else [raised])
            )
            self._loop_error = None
        error = self.control.error_to_report(raised)
        if self.chooser is None or isinstance(error, (*NOT_FAILURES, MisuseError)):
            self._needs_fit_check = False
            return error
        if self._needs_fit_check:
            if was_call and not self.has_run_trio and error is None:
                self._needs_fit_check = False
                return MisuseError(_CANNOT_CONTROL)
            if (misfit := self._misfit(self.chooser, was_call=was_call)) is not None:
                misfit.__cause__ = error
                return misfit
        if error is not None:
            self.add_replay_notes(error)
        return error

    def _misfit(self, chooser: Chooser, *, was_call: bool) -> ScheduleError | None:
        """If a fixture runs trio, more of the schedule's choices may be met in its teardown."""
        assert self.settings.schedule is not None
        is_over = CONTROL.get() is not self.control
        if not (is_over or (was_call and not self._fixture_ran_trio)):
            return None
        self._needs_fit_check = False
        try:
            check_fit(self.settings.schedule, chooser.schedule)
        except ScheduleError as misfit:
            return misfit.with_traceback(None)
        return None

    @property
    def explained_by(self) -> tuple[Chooser, Evidence]:
        """This run may have choices still to make. The one that it repeats has made them all."""
        if self.repeats is not None:
            return self.repeats.run.chooser, self.repeats.evidence
        return self.control.chooser, Evidence()

    def add_replay_notes(self, error: BaseException) -> None:
        self.has_replay_notes = True
        chooser, _ = self.explained_by
        schedule = self.settings.schedule or chooser.schedule
        ways = [f"schedule={schedule!r} in the mark"] * self.settings.marked
        note_schedule(error, chooser, [*ways, replay_command(self.item, schedule)])
        if chooser.uncontrolled:
            things = ", or ".join(chooser.uncontrolled)
            add_notes(error, [f"The explorer could not control {things}, so a replay may differ."])


ATTEMPT = pytest.StashKey[Attempt]()


def attempt_for(request: pytest.FixtureRequest) -> Attempt:
    attempt: Attempt | None = request.node.stash.get(ATTEMPT, None)
    if attempt is None or not attempt.settings.marked:
        pytest.fail(
            f"the {request.fixturename} fixture was asked for too late to start a loop: "
            "add @pytest.mark.phasetrio to the test",
            pytrace=False,
        )
    return attempt
