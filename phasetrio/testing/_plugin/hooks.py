"""The hooks that run the tests which the plugin has adopted."""

from __future__ import annotations

import functools
import inspect
import sys
from typing import TYPE_CHECKING, Any

import attrs
import pytest
import trio

from .._explorer.drawing import trace_of_a_pass
from .._explorer.explore import UNCONTROLLED, UncontrolledWarning
from .._runtime.control import CONTROL
from .._search.chooser import Chooser
from .._search.schedule import decode
from .._search.shrinking import rerun
from .attempt import ATTEMPT, Attempt
from .pages import PASSING, write_page
from .pytest_internals import tear_down_for, trio_runner, wait_for_users_in_order
from .settings import Settings, check_plugins, settings_for
from .verdict import TIMEOUT, HiddenRuns, Verdict, search_test

if TYPE_CHECKING:
    from collections.abc import Callable, Generator

    from .._search.run import Run

_SETTINGS = pytest.StashKey[Settings]()
_COMPLAINT = pytest.StashKey[str]()
_VERDICT = pytest.StashKey[Verdict]()


def adopt(item: pytest.Function, *, marked: bool) -> None:
    manager = item.config.pluginmanager
    if not manager.is_registered(sys.modules[__name__]):
        manager.register(sys.modules[__name__])
    try:
        check_plugins(item)
        settings = settings_for(item, marked=marked)
    except (TypeError, ValueError) as error:
        if marked:
            item.stash[_COMPLAINT] = f"@pytest.mark.phasetrio: {error}"
        return
    if not settings.asks_to_explore and (why := _why_unfit(item, settings)):
        item.user_properties += Verdict(not_explored=why).properties
        if not marked:
            return
        settings = attrs.evolve(settings, explore=0)
    item.stash[_SETTINGS] = settings
    item.add_marker(pytest.mark.trio(run=functools.partial(_run_trio, item)), append=False)


def _why_unfit(item: pytest.Function, settings: Settings) -> str | None:
    """Why the command line cannot have this test explored, if it asks for that."""
    if settings.explore and settings.clock == "real":
        return "it asks for the real clock"
    if settings.explore and hasattr(item.obj, "hypothesis"):
        return "it is a Hypothesis test, which is explored only if its mark says so"
    if settings.marked:
        return None
    runners = {mark.kwargs.get("run", trio.run) for mark in item.iter_markers("trio")}
    if runners != {trio.run} or item.config.getini("trio_run") != "trio":
        return "it has a runner of its own"
    return None if inspect.iscoroutinefunction(item.obj) else "it is not an async function"


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
    """Explore unseen, then leave it to pytest to make and report the run that counts."""
    settings = item.stash.get(_SETTINGS, None)
    if settings is None or not isinstance(item, pytest.Function):
        return None
    plan = None if settings.schedule is None else decode(settings.schedule)
    if plan is None and settings.explore and _can_be_rehearsed(item):
        hidden_runs = HiddenRuns(item, settings)
        verdict = item.stash[_VERDICT] = search_test(hidden_runs, settings)
        if not hidden_runs.was_skipped or verdict.failure is not None:
            item.user_properties += verdict.properties
        if verdict.passes_only_once:
            _report_first_run(item, hidden_runs.first_reports, nextitem)
            return True
        if verdict.not_explored is None:
            plan = {} if verdict.failure is None else verdict.failure.plan
    if plan is None and not settings.marked:
        if ATTEMPT in item.stash:
            del item.stash[ATTEMPT]
        return None
    stored = settings.schedule is not None
    chooser = None if plan is None else Chooser(settings.limits, plan, stored=stored)
    records = item.config.option.phasetrio_trace is not None
    if records and chooser is not None and plan and _can_be_rehearsed(item):
        hidden_runs = HiddenRuns(item, attrs.evolve(settings, schedule=None))
        item.stash[PASSING] = trace_of_a_pass(chooser, hidden_runs, None)
    item.stash[ATTEMPT] = Attempt(item, settings, chooser, records=records)
    return None


def _can_be_rehearsed(item: pytest.Function) -> bool:
    return not item.config.getoption("setuponly", False) and not hasattr(item.obj, "hypothesis")


def _report_first_run(
    item: pytest.Function, reports: list[pytest.TestReport], nextitem: pytest.Item | None
) -> None:
    """For a test that cannot run twice in one process, that run is the nearest to a plain one."""
    hooks = item.ihook
    hooks.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    teardown = pytest.CallInfo.from_call(lambda: tear_down_for(item, nextitem), "teardown")
    reports[-1] = hooks.pytest_runtest_makereport(item=item, call=teardown)
    for report in reports:
        hooks.pytest_runtest_logreport(report=report)
    hooks.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_timeout_set_timer(item: pytest.Item, settings: object) -> None:
    item.stash[TIMEOUT] = settings


def pytest_runtest_setup(item: pytest.Item) -> None:
    if _COMPLAINT in item.stash:
        pytest.fail(item.stash[_COMPLAINT], pytrace=False)
    attempt = item.stash.get(ATTEMPT, None)
    if attempt is not None and attempt.is_used:  # Another plugin is running it again.
        chooser = attempt.chooser and attempt.chooser.following(attempt.chooser.plan)
        item.stash[ATTEMPT] = Attempt(
            attempt.item, attempt.settings, chooser, records=attempt.records
        )


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(request: pytest.FixtureRequest) -> Generator[None, object, object]:
    __tracebackhide__ = True
    attempt = request.node.stash.get(ATTEMPT, None)  # None for a fixture of wider scope.
    if attempt is None:
        return (yield)
    token = CONTROL.set(attempt.control)  # So that a sync fixture can `choose`.
    try:
        value = yield
    finally:
        CONTROL.reset(token)
    wait_for_users_in_order(value)
    return value


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    __tracebackhide__ = True
    if ATTEMPT not in item.stash or not isinstance(item, pytest.Function):
        return (yield)
    hypothesis = getattr(item.obj, "hypothesis", None)
    holder, name = (item, "obj") if hypothesis is None else (hypothesis, "inner_test")
    test = getattr(holder, name)

    @functools.wraps(test)
    async def body(**arguments: object) -> None:
        __tracebackhide__ = True
        await item.stash[ATTEMPT].run_body(functools.partial(test, **arguments))

    setattr(holder, name, body if hypothesis is None else _for_each_example(item, body))
    try:
        return (yield)
    finally:
        setattr(holder, name, test)


def _for_each_example(item: pytest.Function, body: Callable[..., object]) -> Callable[..., None]:
    """Hypothesis calls a test many times with the same fixtures, so each search is made inside."""
    runner, first = trio_runner(item, body), item.stash[ATTEMPT]
    settings = first.settings

    def attempt(chooser: Chooser | None, arguments: dict[str, object]) -> Attempt:
        first.recorder.entries.clear()
        each = item.stash[ATTEMPT] = attrs.evolve(first, chooser=chooser)
        try:
            runner(**arguments)
        except (Exception, pytest.fail.Exception) as error:
            each.error = error
        return each

    @functools.wraps(runner)
    def run_example(**arguments: object) -> None:
        __tracebackhide__ = True

        def execute(chooser: Chooser) -> Run:
            return attempt(chooser, arguments).as_run()

        if first.chooser is not None:
            error = execute(first.chooser.following(first.chooser.plan)).error
        elif settings.explore:
            failure = search_test(execute, settings).failure
            if failure is None:
                return
            error = rerun(failure, execute).error or failure.error  # Its entries are shown.
        else:
            error = attempt(None, arguments).error
        if error is not None:
            raise error

    return functools.update_wrapper(run_example, body, updated=())


def _run_trio(item: pytest.Item, *args: Any, **kwargs: Any) -> None:
    __tracebackhide__ = True
    attempt = item.stash.get(ATTEMPT, None)
    (trio.run if attempt is None else attempt.run_trio)(*args, **kwargs)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, None, None]:
    __tracebackhide__ = True
    yield
    verdict = item.stash.get(_VERDICT, None)
    if verdict is None:
        return
    del item.stash[_VERDICT]
    if verdict.warning is not None:
        item.warn(UncontrolledWarning(verdict.warning))
    if verdict.failure is not None and item.stash[ATTEMPT].error is None:
        message = f"The explorer found a failure, but {UNCONTROLLED}."
        raise AssertionError(message) from verdict.failure.error


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    attempt = item.stash.get(ATTEMPT, None)
    if attempt is not None and call.excinfo is not None:
        attempt.error = attempt.error or call.excinfo.value
        if report.failed and attempt.recorder.entries:
            report.sections.append(("phasetrio order", attempt.recorder.format()))
        if report.failed and call.when == "call" and attempt.trace is not None:
            report.sections.append(("phasetrio trace", write_page(attempt, attempt.trace)))
    return report
