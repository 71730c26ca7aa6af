"""Runs a test many times without pytest reporting it.

Each run goes through pytest's own set-up, call and teardown. Calling only the test's function
would share its fixtures between runs, and what one run left in them would fail the next.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import attrs
import pytest

from .attempt import ATTEMPT, Attempt
from .pytest_internals import make_fresh, overriding_hooks
from .verdict import Verdict, search_test

if TYPE_CHECKING:
    from .._search.chooser import Chooser
    from .._search.run import Run
    from .settings import Settings

# pytest-timeout's settings for the test, if it has a timeout.
TIMEOUT = pytest.StashKey[Any]()


class HiddenRuns:
    """Call it to make a run. A skip or an expected failure counts as a pass.

    Attributes:
        first_xfail: The first run that failed as the test expects, if any did.
    """

    def __init__(self, item: pytest.Function, settings: Settings) -> None:
        self.first_xfail: Run | None = None
        self._has_run_trio = False
        self._was_always_skipped = True
        self._item = item
        self._settings = settings
        marks = list(item.iter_markers("xfail"))
        # Only pytest can say whether an xfail mark covers an error, and that takes a full report.
        # If the test asks to be explored and expects any error at all, we need not ask: the
        # search stops at the first, and pytest judges that run when it reports it.
        self._asks_pytest = bool(marks) and (
            not settings.asks_to_explore or any(mark.kwargs.get("raises") for mark in marks)
        )

    def __call__(self, chooser: Chooser) -> Run:
        attempt = Attempt(self._item, self._settings, chooser)
        reports = self.run(attempt, for_report=self._asks_pytest)
        error = attempt.error
        self._has_run_trio |= attempt.has_run_trio
        self._was_always_skipped &= isinstance(error, pytest.skip.Exception)
        is_xfail = isinstance(error, pytest.xfail.Exception) and not self._runs_xfail
        if self._asks_pytest:
            is_xfail = error is not None and not any(report.failed for report in reports)
        if is_xfail:
            self.first_xfail = self.first_xfail or attempt.as_run()
        if is_xfail or isinstance(error, pytest.skip.Exception):
            attempt.error = None
        return attempt.as_run()

    def search(self) -> Verdict:
        verdict = search_test(self._item.nodeid, self, self._settings)
        if self._was_always_skipped:
            return Verdict(not_explored="it is skipped" if self._has_run_trio else None)
        if self.first_xfail is None or verdict.failure is not None:
            return verdict
        return attrs.evolve(verdict, incomplete_reason="it found a failure that the test expects")

    @property
    def _runs_xfail(self) -> bool:
        return bool(self._item.config.getoption("runxfail", False))

    def run(
        self, attempt: Attempt, *, for_report: bool, interactive: bool = False
    ) -> list[pytest.TestReport]:
        """Unless `for_report`, the reports say nothing of errors, which are slow to format."""
        item = self._item
        properties = list(item.user_properties)
        make_fresh(item)
        self._restart_timeout()
        item.stash[ATTEMPT] = attempt
        phase = partial(self._phase, attempt, for_report, interactive)
        # Subtests report themselves, in the middle of the test.
        with overriding_hooks(item, pytest_runtest_logreport=lambda **_: None):
            reports = [phase("setup")]
            if attempt.error is None:
                reports.append(phase("call"))
            # With the parent as the next item, fixtures of wider scope stay up.
            reports.append(phase("teardown", nextitem=item.parent))
        item.user_properties[:] = properties
        self._restart_timeout()
        return reports

    def _phase(
        self,
        attempt: Attempt,
        for_report: bool,
        interactive: bool,
        when: Literal["setup", "call", "teardown"],
        **arguments: object,
    ) -> pytest.TestReport:
        item = self._item
        hook = partial(getattr(item.ihook, f"pytest_runtest_{when}"), item=item, **arguments)
        reraise = pytest.exit.Exception, KeyboardInterrupt
        call = pytest.CallInfo.from_call(hook, when, reraise=reraise)
        if call.excinfo is not None:
            attempt.note_error(call.excinfo.value)
            if not for_report:
                call.excinfo = None
        # Fixtures such as tmp_path rely on this hook.
        report: pytest.TestReport = item.ihook.pytest_runtest_makereport(item=item, call=call)
        if interactive and report.failed and call.excinfo is not None:
            item.ihook.pytest_exception_interact(node=item, call=call, report=report)
        return report

    def _restart_timeout(self) -> None:
        """pytest-timeout sets one timer for the whole test. Give each run a new one."""
        item = self._item
        timeout = item.stash.get(TIMEOUT, None)
        if timeout is not None and not timeout.func_only:
            item.ihook.pytest_timeout_cancel_timer(item=item)
            item.ihook.pytest_timeout_set_timer(item=item, settings=timeout)
