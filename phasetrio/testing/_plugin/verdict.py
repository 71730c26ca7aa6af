"""Explores one test unseen, and says what the run that counts should be."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, Literal

import attrs
import pytest

from ..._core import leaves
from .._explorer.explore import UNCONTROLLED
from .._runtime.control import NO_HOOK
from .._search.search import Search
from .._search.shrinking import is_slowly_stuck, repeats, rerun, shrink
from .attempt import ATTEMPT, Attempt
from .pytest_internals import make_fresh

if TYPE_CHECKING:
    from collections.abc import Callable

    from .._search.chooser import Chooser
    from .._search.run import Execute, Run
    from .settings import Settings

# pytest-timeout's settings for the test, if it has a timeout.
TIMEOUT = pytest.StashKey[Any]()


@attrs.frozen(kw_only=True)
class Verdict:
    runs: int = 0
    shortfall: str | None = None
    failure: Run | None = None
    warning: str | None = None
    not_explored: str | None = None
    passes_only_once: bool = False

    @property
    def properties(self) -> list[tuple[str, object]]:
        if self.not_explored is not None:
            return [("phasetrio_not_explored", self.not_explored)]
        found: list[tuple[str, object]] = [
            ("phasetrio_runs", self.runs),
            ("phasetrio_exhaustive", self.shortfall is None),
        ]
        return [*found, ("phasetrio_shortfall", self.shortfall)] if self.shortfall else found


def search_test(execute: Execute, settings: Settings) -> Verdict:
    search = Search(execute, settings.limits, settings.explore, settings.seed)
    default = None
    for run in search:
        if default is None:
            default = run
            if not settings.asks_to_explore and (refusal := _refuse(run, execute)):
                return refusal
        if run.error is not None:
            run = shrink(run, execute)
            if settings.asks_to_explore or (
                run.plan and (is_slowly_stuck(run) or rerun(run, execute).fault == run.fault)
            ):
                return Verdict(runs=search.runs, shortfall="it found a failure", failure=run)
            why = f"a failure did not repeat: {_gist(run)}"
            return Verdict(not_explored=why, passes_only_once=not run.plan)
    assert default is not None
    suspect = search.strayed or (search.uncontrolled and default.labels)
    warning = None
    if NO_HOOK in search.uncontrolled:
        warning = f"the explorer cannot control {NO_HOOK}"
    elif suspect and settings.marked and not repeats(default, execute, doubtful=True):
        warning = UNCONTROLLED
    return Verdict(runs=search.runs, shortfall=search.incomplete_reason, warning=warning)


def _refuse(default: Run, execute: Execute) -> Verdict | None:
    """A test that did not ask to be explored may not be fit for it."""
    if default.error is not None:
        return Verdict(not_explored=f"its default run does not pass: {_gist(default)}")
    if default.seconds > default.chooser.limits.patience:
        return Verdict(not_explored=f"its default run takes {default.seconds:.0f} real seconds")
    again = rerun(default, execute)
    if again.error is not None:
        why = f"its default run does not repeat: {_gist(again)}"
        return Verdict(not_explored=why, passes_only_once=True)
    if (again.picks, again.result) != (default.picks, default.result):
        return Verdict(not_explored="its default run does not repeat: it met other choices")
    return None


def _gist(run: Run) -> str:
    assert run.error is not None
    error = next(leaves(run.error))
    return f"{type(error).__name__}: {error}".splitlines()[0][:120].removesuffix(": ")


@attrs.define
class HiddenRuns:
    """Runs a test through set-up, call and teardown, which gives it fresh fixtures, unreported."""

    item: pytest.Function
    settings: Settings
    first_reports: list[pytest.TestReport] = attrs.Factory(list)
    was_skipped: bool = False  # In its default run.

    def __call__(self, chooser: Chooser) -> Run:
        item, hooks = self.item, self.item.ihook
        properties = list(item.user_properties)
        attempt = item.stash[ATTEMPT] = Attempt(item, self.settings, chooser)
        reports = [self._phase(attempt, "setup", hooks.pytest_runtest_setup)]
        if attempt.error is None:
            reports.append(self._phase(attempt, "call", hooks.pytest_runtest_call))
        # With the parent as the next item, fixtures of wider scope stay up.
        teardown = functools.partial(hooks.pytest_runtest_teardown, nextitem=item.parent)
        reports.append(self._phase(attempt, "teardown", teardown))
        make_fresh(item)
        item.user_properties[:] = properties
        self._restart_timeout()
        if isinstance(attempt.error, pytest.skip.Exception):
            self.was_skipped |= not self.first_reports
            attempt.error = None
        self.first_reports = self.first_reports or reports
        return attempt.as_run()

    def _phase(
        self,
        attempt: Attempt,
        when: Literal["setup", "call", "teardown"],
        hook: Callable[..., None],
    ) -> pytest.TestReport:
        call = pytest.CallInfo.from_call(
            lambda: hook(item=self.item), when, reraise=(pytest.exit.Exception, KeyboardInterrupt)
        )
        if call.excinfo is not None:
            attempt.error = attempt.error or call.excinfo.value
            call.excinfo = None  # Drawing its traceback would take longer than the run.
        # Fixtures such as tmp_path rely on this hook.
        report: pytest.TestReport = self.item.ihook.pytest_runtest_makereport(
            item=self.item, call=call
        )
        return report

    def _restart_timeout(self) -> None:
        """Each run has the whole of it, and none is left with no timer because it has rung."""
        timeout = self.item.stash.get(TIMEOUT, None)
        if timeout is not None and not timeout.func_only:
            self.item.ihook.pytest_timeout_cancel_timer(item=self.item)
            self.item.ihook.pytest_timeout_set_timer(item=self.item, settings=timeout)
