"""Hypothesis calls a test many times with the same fixtures, so we search inside each call."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import attrs
import pytest

from .._search.chooser import Chooser
from .._search.schedule import decode
from .attempt import ATTEMPT, NOT_FAILURES, Attempt
from .verdict import Verdict, search_test

if TYPE_CHECKING:
    from collections.abc import Callable

    from .._explorer.diagnosis import Diagnosis
    from .._search.run import Run

# What the searches of all examples so far have come to.
EXAMPLES_VERDICT = pytest.StashKey[Verdict]()


def for_each_example(item: pytest.Function, test: Callable[..., object]) -> Callable[..., None]:
    first = item.stash[ATTEMPT]
    settings = first.settings
    runner = settings.runner.for_one_example(item, test)

    def run(
        chooser: Chooser | None, arguments: dict[str, object], repeats: Diagnosis | None
    ) -> Attempt:
        first.recorder.entries.clear()
        each = item.stash[ATTEMPT] = attrs.evolve(first, chooser=chooser, repeats=repeats)
        each.begin()
        each.in_call = True
        try:
            raised = None
            try:
                runner(**arguments)
            except BaseException as error:
                raised = error
            each.error = each.phase_ended(raised)
        finally:
            each.end()
            item.stash[ATTEMPT] = first
        first.shown = each
        outcomes = Exception, pytest.fail.Exception, *NOT_FAILURES
        if each.error is not None and not isinstance(each.error, outcomes):
            raise each.error
        return each

    def explore_example(arguments: dict[str, object]) -> BaseException | None:
        skips: list[BaseException] = []

        def execute(chooser: Chooser) -> Run:
            attempt = run(chooser, arguments, None)
            if isinstance(attempt.error, NOT_FAILURES):
                skips.append(attempt.error)
                attempt.error = None
            return attempt.as_run()

        verdict = search_test(item.nodeid, execute, settings)
        runs = verdict.runs + item.stash.get(EXAMPLES_VERDICT, Verdict()).runs
        reason = "it found a failure" if verdict.failure else "Hypothesis tries only some examples"
        item.stash[EXAMPLES_VERDICT] = Verdict(runs=runs, incomplete_reason=reason)
        if verdict.not_explored is not None:
            return run(None, arguments, None).error
        if (failure := verdict.failure) is None:
            return next(iter(skips), None)
        # Run it last, so that its entries are the ones shown.
        chooser = failure.run.chooser.following(failure.run.plan)
        error = run(chooser, arguments, failure).error
        return failure.run.error if error is None else error

    @functools.wraps(runner)
    def run_example(**arguments: object) -> None:
        __tracebackhide__ = True
        if settings.schedule is not None:
            chooser = Chooser(settings.limits, decode(settings.schedule), stored=True)
            error = run(chooser, arguments, None).error
        elif settings.asks_to_explore:
            error = explore_example(arguments)
        else:
            error = run(None, arguments, None).error
        if error is not None:
            raise error

    return functools.update_wrapper(run_example, test, updated=())
