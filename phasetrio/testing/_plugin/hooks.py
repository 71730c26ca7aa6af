"""The hooks that run a test which has the mark, or any test if there is a flag."""

from __future__ import annotations

import functools
import inspect
import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

from ..._trio_internals.starting import can_see_runs_start, on_run_start
from .._explorer.details import details_of
from .._explorer.explore import UNCONTROLLED, UncontrolledWarning
from .attempt import ATTEMPT, NOT_FAILURES, Attempt
from .hidden_runs import TIMEOUT
from .hypothesis_tests import EXAMPLES_VERDICT, for_each_example
from .pages import PASSING, write_page
from .plain_run import PLAIN_RUN, TRIO_RUNS, TrioRuns
from .protocol import VERDICT, prepare_reported_run, run_plain_then_search
from .pytest_internals import is_marked, take_unittest_errors, wait_for_users_in_order
from .runners import PytestTrio, other_backend
from .settings import Settings, settings_for

if TYPE_CHECKING:
    from collections.abc import Callable, Generator

_BAD_MARK = pytest.StashKey[str]()
_IN_CALL = pytest.StashKey[bool]()


def register(config: pytest.Config) -> None:
    if config.pluginmanager.is_registered(sys.modules[__name__]):
        return
    config.pluginmanager.register(sys.modules[__name__])
    runs = config.stash[TRIO_RUNS] = TrioRuns()
    if config.option.phasetrio_explore:
        if not can_see_runs_start():
            raise pytest.UsageError(
                "--phasetrio-explore cannot take control of tests on this version of trio. "
                "Use @pytest.mark.phasetrio(explore=N), or a newer phasetrio"
            )
        stack = ExitStack()
        stack.enter_context(on_run_start(runs.run_starts))
        config.add_cleanup(stack.close)


# It is the innermost wrapper, so that timeouts and warning filters cover the hidden runs too.
@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_protocol(
    item: pytest.Item, nextitem: pytest.Item | None
) -> Generator[None, object, object]:
    __tracebackhide__ = True
    option, settings = item.config.option, _settings(item)
    replays = option.phasetrio_schedule or (settings and settings.schedule)
    try:
        if isinstance(item, pytest.Function) and settings and (settings.marked or replays):
            prepare_reported_run(item, settings)
        if option.phasetrio_explore and not replays and not (settings and settings.asks_to_explore):
            return (yield from run_plain_then_search(item, settings, nextitem))
        return (yield)
    finally:
        if ATTEMPT in item.stash:
            item.stash[ATTEMPT].end()  # It has ended already, unless Ctrl-C cut it short.
            del item.stash[ATTEMPT]
        item.stash[PASSING] = None


def _settings(item: pytest.Item) -> Settings | None:
    if not isinstance(item, pytest.Function):
        return None
    option, marked = item.config.option, is_marked(item)
    if not (marked or option.phasetrio_explore or option.phasetrio_schedule):
        return None
    try:
        settings = settings_for(item, marked=marked)
    except (TypeError, ValueError) as error:
        item.stash[_BAD_MARK] = f"@pytest.mark.phasetrio: {error}"
        return None
    if marked and isinstance(settings.runner, PytestTrio):
        item.add_marker(pytest.mark.trio(run=functools.partial(_run_trio, item)), append=False)
    return settings


def _run_trio(item: pytest.Item, *args: Any, **kwargs: Any) -> None:
    __tracebackhide__ = True
    item.stash[ATTEMPT].run_trio(*args, **kwargs)


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_timeout_set_timer(item: pytest.Item, settings: object) -> None:
    item.stash[TIMEOUT] = settings


def _phase(item: pytest.Item) -> Generator[None, None, None]:
    """Yield for set-up, call or teardown, and raise what the attempt says is to be reported."""
    __tracebackhide__ = True
    if ATTEMPT not in item.stash:
        return (yield)
    raised = None
    try:
        yield
    except GeneratorExit:
        raise
    except BaseException as error:
        raised = error
    attempt = item.stash[ATTEMPT]
    if attempt.chooser is not None and raised is None:
        # Of several, a skip must not hide a failure.
        errors = sorted(take_unittest_errors(item), key=lambda e: isinstance(e, NOT_FAILURES))
        raised = next(iter(errors), None)
    if (raised := attempt.phase_ended(raised)) is not None:
        raise raised
    return None


def _begin(attempt: Attempt) -> None:
    """After the fixtures that the test shares with others, which are no part of one run."""
    if not attempt.has_begun:
        attempt.begin()
        attempt.item.addfinalizer(attempt.end)


def _skip_unless_on_trio(attempt: Attempt | None) -> None:
    __tracebackhide__ = True
    if attempt and attempt.settings.marked and (backend := other_backend(attempt.item)):
        reason = f"the phasetrio mark needs anyio's trio backend, not {backend}"
        raise pytest.skip.Exception(reason, _use_item_location=True)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, None, None]:
    __tracebackhide__ = True
    if ATTEMPT in item.stash and item.stash[ATTEMPT].has_begun:
        item.stash[ATTEMPT] = item.stash[ATTEMPT].again()  # Another plugin is running it again.
    if PLAIN_RUN in item.stash:
        item.stash[PLAIN_RUN].restart()
    yield from _phase(item)


@pytest.hookimpl(specname="pytest_runtest_setup")
def pytest_runtest_setup_checks(item: pytest.Item) -> None:
    __tracebackhide__ = True
    if _BAD_MARK in item.stash:
        pytest.fail(item.stash[_BAD_MARK], pytrace=False)
    _skip_unless_on_trio(item.stash.get(ATTEMPT, None))


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(request: pytest.FixtureRequest) -> Generator[None, object, object]:
    __tracebackhide__ = True
    if request.scope != "function":
        runs = request.config.stash[TRIO_RUNS]
        was_in_one, runs.in_shared_fixture = runs.in_shared_fixture, True
        try:
            return (yield)
        finally:
            runs.in_shared_fixture = was_in_one
    if (attempt := request.node.stash.get(ATTEMPT, None)) is None:
        return (yield)
    _begin(attempt)
    value = yield
    wait_for_users_in_order(value)
    return value


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    __tracebackhide__ = True
    attempt, plain = item.stash.get(ATTEMPT, None), item.stash.get(PLAIN_RUN, None)
    if plain is not None:
        plain.phase = "call"
    if (attempt is None and plain is None) or not isinstance(item, pytest.Function):
        return (yield)
    _skip_unless_on_trio(attempt)
    hypothesis = getattr(item.obj, "hypothesis", None)
    holder, name = (item, "obj") if hypothesis is None else (hypothesis, "inner_test")
    test = getattr(holder, name)
    if attempt is not None:
        _begin(attempt)
        attempt.in_call = True
        body = _as_body(attempt, test)
        setattr(holder, name, body if hypothesis is None else for_each_example(item, body))
    item.stash[_IN_CALL] = True
    try:
        return (yield from _phase(item))
    finally:
        item.stash[_IN_CALL] = False
        setattr(holder, name, test)  # Test runners leave their own wrappers there.
        if attempt is not None and EXAMPLES_VERDICT in item.stash:
            item.user_properties += item.stash[EXAMPLES_VERDICT].properties(attempt.settings)


def _as_body(attempt: Attempt, test: Callable[..., object]) -> Callable[..., object]:
    settings, item = attempt.settings, attempt.item
    if not (settings.marked or (settings.runner.awaits_body and inspect.iscoroutinefunction(test))):
        return test

    @functools.wraps(test)
    async def body(**arguments: object) -> None:
        __tracebackhide__ = True
        await item.stash[ATTEMPT].run_body(functools.partial(test, **arguments))

    return body


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, None, None]:
    __tracebackhide__ = True
    yield from _phase(item)
    verdict = item.stash.get(VERDICT, None)
    if verdict is None:
        return
    del item.stash[VERDICT]
    if verdict.warning is not None:
        item.warn(UncontrolledWarning(verdict.warning))
    error = item.stash[ATTEMPT].error
    if verdict.failure is not None and (error is None or isinstance(error, NOT_FAILURES)):
        message = f"The explorer found a failure, but {UNCONTROLLED}."
        raise AssertionError(message) from verdict.failure.run.error


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    __tracebackhide__ = True
    attempt, is_subtest = item.stash.get(ATTEMPT, None), item.stash.get(_IN_CALL, False)
    is_failure = call.excinfo is not None and not call.excinfo.errisinstance(NOT_FAILURES)
    if is_subtest and is_failure and call.excinfo and attempt and attempt.chooser:
        # The subtest would swallow it, and report it without the test's schedule.
        raise call.excinfo.value
    report = yield
    if PLAIN_RUN in item.stash:
        item.stash[PLAIN_RUN].report_made(report, is_subtest=is_subtest)
    if attempt is not None and call.excinfo is not None and not is_subtest:
        attempt.note_error(call.excinfo.value)
        if report.failed and attempt.repeats and not attempt.has_replay_notes:
            # A plugin such as pytest-check has failed the test, which itself raised nothing.
            attempt.add_replay_notes(holder := Exception())
            report.sections.append(("phasetrio schedule", "\n".join(holder.__notes__)))
        if report.failed and attempt.recorder.entries:
            report.sections.append(("phasetrio order", attempt.recorder.format()))
        if report.failed:
            _explain(attempt.shown or attempt, call, report)
    return report


def _explain(attempt: Attempt, call: pytest.CallInfo[None], report: pytest.TestReport) -> None:
    assert call.excinfo is not None
    error = call.excinfo.value
    if attempt.has_replay_notes:
        details = "phasetrio details", str(details_of(error, *attempt.explained_by))
        # With the traceback if there is one, since --show-capture=no hides the other sections.
        if add_section := getattr(report.longrepr, "addsection", None):
            add_section(*details)
        else:
            report.sections.append(details)
    if attempt.trace is not None and not attempt.has_page:
        attempt.has_page = True
        report.sections.append(("phasetrio trace", write_page(attempt, attempt.trace, error)))
