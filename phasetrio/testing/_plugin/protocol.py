"""Which runs a test gets, and which one of them pytest reports.

- A marked test that is not explored, and any test with a schedule, runs once.
- A test whose mark asks for it is searched in hidden runs. Then pytest runs it once more, with
  the shrunk failure's choices if there is one.
- Any other test under ``--phasetrio-explore`` first has a plain run. If that passes and ran trio,
  the search follows. A failure is then run once more and reported. Otherwise the plain run is.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import attrs
import pytest

from .._explorer.details import Evidence
from .._explorer.diagnosis import Diagnosis
from .._explorer.drawing import trace_of_a_pass
from .._search.chooser import Chooser
from .._search.schedule import decode
from .attempt import ATTEMPT, Attempt
from .hidden_runs import HiddenRuns
from .pages import PASSING
from .plain_run import FAILS_ANYWAY, PLAIN_RUN, PlainRun
from .pytest_internals import make_fresh
from .verdict import Verdict, did_not_repeat

if TYPE_CHECKING:
    from collections.abc import Generator

    from .settings import Settings

# That of a search whose reported run is still to come.
VERDICT = pytest.StashKey[Verdict]()


def prepare_reported_run(item: pytest.Function, settings: Settings) -> None:
    """Search if the test's mark asks for that, and set up the run that pytest is about to make."""
    chooser = failure = verdict = None
    # A Hypothesis test is searched or replayed inside each example instead.
    as_a_whole = not (settings.is_hypothesis_test or item.config.getoption("setuponly", False))
    if as_a_whole and settings.schedule is not None:
        chooser = Chooser(settings.limits, decode(settings.schedule), stored=True)
    elif as_a_whole and settings.asks_to_explore:
        hidden_runs = HiddenRuns(item, settings)
        verdict = hidden_runs.search()
        item.user_properties += verdict.properties(settings)
        failure = verdict.failure
        if failure is None and hidden_runs.first_xfail is not None:
            failure = Diagnosis(hidden_runs.first_xfail, Evidence())
        chooser = Chooser(settings.limits, {} if failure is None else failure.run.plan)
    attempt = _reported_attempt(item, settings, chooser, failure)
    if chooser is not None:
        make_fresh(item)
    if verdict is not None:
        item.stash[VERDICT] = verdict
    item.stash[ATTEMPT] = attempt


def run_plain_then_search(
    item: pytest.Item, settings: Settings | None, nextitem: pytest.Item | None
) -> Generator[None, object, object]:
    """Yield for pytest to make the plain run, and then search if that allows it."""
    __tracebackhide__ = True
    plain = item.stash[PLAIN_RUN] = PlainRun(item, settings)
    try:
        with plain.watching():
            result = yield
    finally:
        del item.stash[PLAIN_RUN]
    if plain.may_search:
        assert isinstance(item, pytest.Function)
        assert settings is not None
        if plain.has_failed:  # In its teardown.
            plain.finish(Verdict(not_explored=FAILS_ANYWAY), [], nextitem)
        else:
            plain.finish(*_search(item, settings), nextitem)
        make_fresh(item)
    return result


def _search(item: pytest.Function, settings: Settings) -> tuple[Verdict, list[pytest.TestReport]]:
    """With the reports of a failure, if there is one."""
    hidden_runs = HiddenRuns(item, settings)
    verdict = hidden_runs.search()
    if (failure := verdict.failure) is None:
        return verdict, []
    chooser = Chooser(settings.limits, failure.run.plan)
    attempt = _reported_attempt(item, settings, chooser, failure)
    reports = hidden_runs.run(attempt, for_report=True, interactive=True)
    if any(report.failed for report in reports):
        return verdict, reports
    return did_not_repeat(failure.run), []


def _reported_attempt(
    item: pytest.Function, settings: Settings, chooser: Chooser | None, failure: Diagnosis | None
) -> Attempt:
    records = item.config.option.phasetrio_trace is not None
    if records and chooser is not None and chooser.plan:
        hidden_runs = HiddenRuns(item, attrs.evolve(settings, schedule=None))
        item.stash[PASSING] = trace_of_a_pass(chooser, hidden_runs, None)
    return Attempt(item, settings, chooser, records=records, repeats=failure)
