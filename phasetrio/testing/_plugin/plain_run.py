"""The first run of a test under ``--phasetrio-explore``, which pytest makes as it always would.

Only by running a test can we tell whether it uses trio, and where. And a test that fails without
the flag must fail with it. So this run is watched, but not controlled.

If a search is to follow, two things must wait until after it: the reports, which the search may
overrule, and the teardown of fixtures that the test shares with others.
"""

from __future__ import annotations

import threading
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import pytest
import trio

from .._runtime.control import CONTROL
from .._runtime.instruments import Hooks
from .attempt import ATTEMPT
from .pytest_internals import overriding_hooks, report_sections, tear_down_for
from .verdict import Verdict

if TYPE_CHECKING:
    from collections.abc import Iterator

    from ..._trio_internals.starting import StartingRun
    from .settings import Settings

FAILS_ANYWAY = "it fails without being explored"
_IN_THREAD = "it runs trio in another thread"
_SHARED = "it shares its trio run with other tests, through an async fixture of wider scope"
_AS_GUEST = "it runs trio as the guest of another event loop"
_EXPLORES = "it calls explore or replay itself"


class TrioRuns:
    """Hears of every trio run in the session, and tells the test that is having its plain run."""

    def __init__(self) -> None:
        self.plain_run: PlainRun | None = None
        self.in_shared_fixture = False
        self._thread = threading.current_thread()

    def run_starts(self, run: StartingRun) -> None:
        plain = self.plain_run
        in_thread = threading.current_thread() is not self._thread
        if plain is not None and not self.in_shared_fixture:
            plain.run_starts(run, in_thread=in_thread)
        # A run may outlive the test that started it, and serve later ones.
        if in_thread or self.in_shared_fixture:
            trio.lowlevel.add_instrument(Hooks(after_io_wait=self._earlier_run_woke))

    def _earlier_run_woke(self, _timeout: float) -> None:
        plain = self.plain_run
        if plain is not None and plain.phase == "call":
            plain.note_obstacle(
                _SHARED if threading.current_thread() is self._thread else _IN_THREAD
            )


TRIO_RUNS = pytest.StashKey[TrioRuns]()


class PlainRun:
    """`settings` is None for an item that is no test function.

    Attributes:
        phase: The one that pytest is in, or has just ended.
        has_failed: Whether any phase or subtest has.
        may_search: Whether the test has got through its call, and can be explored.
    """

    def __init__(self, item: pytest.Item, settings: Settings | None) -> None:
        self.phase = "setup"
        self.may_search = False
        self._item = item
        self._settings = settings
        self._can_control = self.has_failed = False
        self._obstacle: str | None = None
        self._held: list[pytest.TestReport] = []
        self._sections: list[tuple[str, str, str]] = []

    def run_starts(self, run: StartingRun, *, in_thread: bool) -> None:
        attempt = self._item.stash.get(ATTEMPT, None)
        if in_thread:
            self.note_obstacle(_IN_THREAD)
        elif CONTROL.get() is not None and attempt is None:
            self.note_obstacle(_EXPLORES)
        elif self._settings is None:
            self.note_obstacle("it is not a test function")
        elif self._settings.runner.style_of(run, in_call=self.phase == "call") is not None:
            self._can_control = True
        elif run.is_guest:
            self.note_obstacle(_AS_GUEST)

    def restart(self) -> None:
        """Set-up begins. A plugin that repeats failed tests may bring us here again."""
        self.phase, self.has_failed = "setup", False
        properties = self._item.user_properties
        properties[:] = [each for each in properties if each[0] != "phasetrio_not_explored"]

    def note_obstacle(self, why: str) -> None:
        self._obstacle = self._obstacle or why

    @contextmanager
    def watching(self) -> Iterator[None]:
        item, hooks = self._item, self._item.ihook
        runs = item.config.stash[TRIO_RUNS]

        def log_report(report: pytest.TestReport) -> None:
            if self.may_search and report.when != "setup":
                self._held.append(report)
            else:
                hooks.pytest_runtest_logreport(report=report)

        def tear_down(item: pytest.Item, nextitem: pytest.Item | None) -> None:
            following = item.parent if self.may_search else nextitem
            hooks.pytest_runtest_teardown(item=item, nextitem=following)

        def log_finish(**arguments: object) -> None:
            if not self.may_search:
                hooks.pytest_runtest_logfinish(**arguments)

        runs.plain_run = self
        try:
            with overriding_hooks(
                item,
                pytest_runtest_logreport=log_report,
                pytest_runtest_teardown=tear_down,
                pytest_runtest_logfinish=log_finish,
            ):
                yield
        finally:
            runs.plain_run = None
        self._sections = list(report_sections(item))

    def report_made(self, report: pytest.TestReport, *, is_subtest: bool) -> None:
        self.has_failed |= report.failed
        if is_subtest or report.when == "teardown" or (report.when == "setup" and report.passed):
            return
        self.phase = "teardown"
        if not self._can_control:
            why = self._obstacle
        elif self.has_failed:
            why = FAILS_ANYWAY
        elif report.when == "setup":
            why = "a fixture skips it"
        else:
            assert self._settings is not None
            why = self._settings.why_not_explored
            self.may_search = why is None
        if why is not None:
            self.give_verdict(Verdict(not_explored=why), [report])

    def give_verdict(self, verdict: Verdict, reports: list[pytest.TestReport]) -> None:
        properties = verdict.properties(self._settings)
        self._item.user_properties += properties
        is_strict = self._item.config.option.phasetrio_strict
        for report in reports:
            report.user_properties += properties
            is_result = report.when == "call" and (report.passed or hasattr(report, "wasxfail"))
            if is_strict and is_result and verdict.not_explored not in (None, _EXPLORES):
                vars(report).pop("wasxfail", None)
                report.outcome = "failed"
                report.longrepr = f"--phasetrio-strict: not explored, since {verdict.not_explored}"

    def finish(
        self,
        verdict: Verdict,
        failure_reports: list[pytest.TestReport],
        nextitem: pytest.Item | None,
    ) -> None:
        """After the search, do what was put off. A failure's reports replace the plain ones."""
        item, hooks = self._item, self._item.ihook
        if failure_reports:
            reports = [each for each in failure_reports if each.when != "setup" or each.failed]
        else:
            reports = self._held
            report_sections(item)[:] = self._sections
        call = pytest.CallInfo.from_call(
            partial(tear_down_for, item, nextitem),
            "teardown",
            reraise=(pytest.exit.Exception, KeyboardInterrupt),
        )
        teardown = hooks.pytest_runtest_makereport(item=item, call=call)
        if reports[-1].when == "teardown" and reports[-1].passed:
            reports[-1] = teardown
        elif not teardown.passed:
            reports.append(teardown)
        self.give_verdict(verdict, reports)
        for report in reports:
            hooks.pytest_runtest_logreport(report=report)
        hooks.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)


PLAIN_RUN = pytest.StashKey[PlainRun]()
