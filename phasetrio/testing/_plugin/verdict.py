"""Searches one test for a failure, and says what came of it."""

from __future__ import annotations

import traceback
from typing import TYPE_CHECKING

import attrs

from ..._core import leaves
from ..._frames import without_runners
from .._explorer.diagnosis import Diagnosis, announce_failure, diagnose
from .._explorer.explore import UNCONTROLLED
from .._runtime.control import NO_HOOK, NO_HOOK_WARNING
from .._search.chooser import Chooser
from .._search.kinds import PATCH_TIME
from .._search.sampling import YoungestFirst
from .._search.search import Search
from .._search.shrinking import is_slowly_stuck, repeats, rerun
from .._search.time_limit import TimeLimit
from .._sources.wrapping import wrapped
from .main_script import MisuseError

if TYPE_CHECKING:
    from .._search.run import Execute, Run
    from .settings import Settings

_MOST_RUNS_WITHOUT_A_PASS = 30


@attrs.frozen(kw_only=True)
class Verdict:
    """What came of searching one test.

    If the test was explored, `runs` is at least 1. If it ran trio but was not explored,
    `not_explored` says why. If neither is set, it was skipped before it ran trio.

    Attributes:
        failure: A shrunk run that is to fail the test.
        unconfirmed: An error that was seen, but that we cannot blame on an order.
    """

    runs: int = 0
    incomplete_reason: str | None = None
    failure: Diagnosis | None = None
    warning: str | None = None
    not_explored: str | None = None
    unconfirmed: BaseException | None = None

    def properties(self, settings: Settings | None) -> list[tuple[str, object]]:
        """For JUnit, and for the summary, which under pytest-xdist is in another process."""
        if self.not_explored is not None:
            found: list[tuple[str, object]] = [("phasetrio_not_explored", self.not_explored)]
            if self.unconfirmed is not None:
                found.append(("phasetrio_traceback", _format(self.unconfirmed)))
            return found
        if not self.runs:
            return []
        assert settings is not None
        found = [
            ("phasetrio_runs", self.runs),
            ("phasetrio_exhaustive", not self.incomplete_reason),
        ]
        if self.incomplete_reason:
            return [*found, ("phasetrio_shortfall", self.incomplete_reason)]
        return [*found, ("phasetrio_bounds", settings.limits.describe())]


def search_test(name: str, execute: Execute, settings: Settings) -> Verdict:
    """A test that did not ask for this has just passed a plain run, and may not suit exploring.

    It may need real time, or may pass only once in a process. Then it would fail whatever the
    order. So we fail it only if one order fails again and another passes again.
    """
    with wrapped():
        time_limit = TimeLimit(settings.max_seconds)
        search = Search(execute, settings.limits, settings.explore, settings.seed, time_limit)
        passing = failing = None
        for run in search:
            if search.runs == 1 and (refusal := _refuse(run, execute, settings)):
                return refusal
            if run.error is None:
                passing = passing or run
            elif failing is None:
                announce_failure(failing := run, name)
            gives_up = search.runs >= _MOST_RUNS_WITHOUT_A_PASS or is_slowly_stuck(run)
            if failing and (passing or gives_up or settings.asks_to_explore):
                break
        if failing is None:
            assert passing is not None
            warning = _warning(search, passing, execute, settings)
            return Verdict(
                runs=search.runs, incomplete_reason=search.incomplete_reason, warning=warning
            )
        if not settings.asks_to_explore and (doubt := _doubt(failing, passing, execute)):
            return doubt
        failure = diagnose(failing, execute, time_limit)
        return Verdict(runs=search.runs, incomplete_reason="it found a failure", failure=failure)


def did_not_repeat(run: Run) -> Verdict:
    return _unconfirmed("a failure did not repeat", run)


def _refuse(default: Run, execute: Execute, settings: Settings) -> Verdict | None:
    """Why the search should not go on after its first run, if there is a reason."""
    if isinstance(default.error, MisuseError):
        return Verdict(not_explored="it cannot be run as it asks")
    if settings.asks_to_explore or default.error is not None:
        return None
    if default.seconds > settings.limits.patience:
        return Verdict(not_explored=f"its default run is slow: {default.seconds:.0f} real seconds")
    again = rerun(default, execute)
    if again.error is not None:
        return _unconfirmed("its default run does not repeat", again)
    if (again.picks, again.result) != (default.picks, default.result):
        return Verdict(not_explored="its default run does not repeat: it met other choices")
    return None


def _doubt(failing: Run, passing: Run | None, execute: Execute) -> Verdict | None:
    """Why a failure cannot be blamed on the order, or None if it can."""
    if passing is None and not is_slowly_stuck(failing):
        # The plain run passed, and plain trio often reverses its tasks.
        reverse = execute(Chooser(failing.chooser.limits, {}, YoungestFirst()))
        passing = reverse if reverse.error is None else None
    if passing is None:
        return _unconfirmed("its default run does not pass, nor any other that was tried", failing)
    fails_again = is_slowly_stuck(failing) or rerun(failing, execute).fault == failing.fault
    if not fails_again or rerun(passing, execute).error is not None:
        return did_not_repeat(failing)
    limits = failing.chooser.limits
    if failing.chooser.uncontrolled and not limits.patch_time and not is_slowly_stuck(failing):
        # Virtual time jumps and real clocks do not, so we may have caused this ourselves.
        patched = execute(Chooser(attrs.evolve(limits, patch_time=True), failing.plan))
        if patched.error is None and any(kind is PATCH_TIME for kind, _, _ in patched.plan):
            return _unconfirmed("it measures real time, so try --phasetrio-patch-time", failing)
    return None


def _warning(search: Search, default: Run, execute: Execute, settings: Settings) -> str | None:
    if NO_HOOK in search.uncontrolled:
        return NO_HOOK_WARNING
    is_suspect = search.strayed or (search.uncontrolled and default.labels)
    if is_suspect and settings.asks_to_explore and not repeats(default, execute, doubtful=True):
        return UNCONTROLLED
    return None


def _unconfirmed(why: str, run: Run) -> Verdict:
    assert run.error is not None
    error = next(leaves(run.error))
    gist = f"{type(error).__name__}: {error}".splitlines()[0][:120].rstrip(": ")
    if uncontrolled := ", or ".join(run.chooser.uncontrolled):
        gist += f". The explorer could not control {uncontrolled}"
    return Verdict(not_explored=f"{why}: {gist}", unconfirmed=run.error)


def _format(error: BaseException) -> str:
    entry = without_runners(error.__traceback__)
    return "".join(traceback.format_exception(type(error), error, entry))
