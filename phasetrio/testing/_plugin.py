"""The pytest plugin. It touches only tests that have the mark or use one of its fixtures."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import pytest
from _pytest.runner import runtestprotocol

from ._explore import UNCONTROLLED, UncontrolledWarning
from ._marked_test import Attempt, Settings
from ._search import Run, Search, is_reproducible, shrink

if TYPE_CHECKING:
    from collections.abc import Generator

    from .._core import Loop
    from ._recorder import Recorder
    from ._schedule import Plan

_SETTINGS = pytest.StashKey[Settings]()
_COMPLAINT = pytest.StashKey[str]()
_ATTEMPT = pytest.StashKey[Attempt]()
_DIFFERED = pytest.StashKey[bool]()
_FOUND = pytest.StashKey[BaseException]()


@pytest.fixture
def order(request: pytest.FixtureRequest) -> Recorder:
    """A phasetrio.testing.Recorder, shown as a table if the test fails."""
    return _attempt_for(request).recorder


@pytest.fixture
def phase_loop(request: pytest.FixtureRequest) -> Loop:
    """The phasetrio loop whose main script is the test's body."""
    return _attempt_for(request).loop


def _attempt_for(request: pytest.FixtureRequest) -> Attempt:
    if _ATTEMPT not in request.node.stash:
        pytest.fail(
            f"the {request.fixturename} fixture was asked for too late to start a loop: "
            "add @pytest.mark.phasetrio to the test",
            pytrace=False,
        )
    attempt: Attempt = request.node.stash[_ATTEMPT]
    return attempt


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "phasetrio(clock='autojump', explore=0, schedule=None, **loop_options): "
        "run the test's body as the main script of a phasetrio loop",
    )


# Collection


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    for item in items:
        if isinstance(item, pytest.Function) and _is_ours(item):
            try:
                item.stash[_SETTINGS] = _settings_for(item)
            except (TypeError, ValueError) as error:
                item.stash[_COMPLAINT] = f"@pytest.mark.phasetrio: {error}"
            else:
                run = functools.partial(_run_trio, item)
                item.add_marker(pytest.mark.trio(run=run), append=False)


def _is_ours(item: pytest.Function) -> bool:
    if item.get_closest_marker("phasetrio") is not None:
        return True
    # Plenty of projects have an `order` fixture of their own.
    known = item._fixtureinfo.name2fixturedefs
    in_use = (known[name][-1].func for name in ("order", "phase_loop") if known.get(name))
    return any(function.__module__ == __name__ for function in in_use)


def _settings_for(item: pytest.Function) -> Settings:
    plugins = item.config.pluginmanager.get_plugins()
    if not any(getattr(plugin, "__name__", "").startswith("pytest_trio") for plugin in plugins):
        raise ValueError("it needs pytest-trio, which is not installed or is turned off")
    if hasattr(item.obj, "hypothesis"):
        raise ValueError("it cannot wrap a Hypothesis test; call phasetrio.run inside the test")
    arguments: dict[str, Any] = {}
    for mark in reversed(list(item.iter_markers("phasetrio"))):
        if mark.args:
            raise TypeError(f"its arguments must be named, as in clock={mark.args[0]!r}")
        arguments |= mark.kwargs
    return Settings.parse(arguments)


# Running


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item) -> None:
    """Explore unseen, then leave it to pytest to make and report the run that counts.

    Each run goes through the whole protocol, since that is what gives it fresh fixtures.
    """
    settings = item.stash.get(_SETTINGS, None)
    if settings is not None:
        exploring = settings.explore and settings.schedule is None
        item.stash[_ATTEMPT] = Attempt(settings, _explore(item, settings) if exploring else None)


def _explore(item: pytest.Item, settings: Settings) -> Plan:
    def execute(plan: Plan) -> Run:
        attempt = item.stash[_ATTEMPT] = Attempt(settings, plan)
        # With the parent as the next item, fixtures of wider scope stay up.
        runtestprotocol(item, log=False, nextitem=item.parent)  # type: ignore[arg-type]
        item._report_sections.clear()
        item.user_properties[:] = properties
        if isinstance(item, pytest.Function) and item.cls is not None:
            vars(item).pop("_instance", None)  # So that `self` is fresh too.
            item._obj = None
        if isinstance(attempt.error, pytest.skip.Exception):
            attempt.error = None
        return attempt.as_run()

    properties = list(item.user_properties)
    search = Search(execute, settings.explore, settings.seed)
    suspects: list[Run] = []
    for run in search:
        if run.error is not None:
            run = shrink(run, execute)
            assert run.error is not None
            item.stash[_FOUND] = run.error
            plan = run.plan
            break
        if run.director.uncontrolled and not suspects:
            suspects.append(run)
    else:
        plan = {}
        spare_runs = settings.explore - search.runs
        item.stash[_DIFFERED] = not is_reproducible(suspects, execute, spare_runs)
    exhaustive = search.exhaustive and not item.stash.get(_DIFFERED, False)
    item.user_properties.append(("phasetrio_runs", search.runs))
    item.user_properties.append(("phasetrio_exhaustive", exhaustive))
    return plan


def pytest_runtest_setup(item: pytest.Item) -> None:
    if _COMPLAINT in item.stash:
        pytest.fail(item.stash[_COMPLAINT], pytrace=False)
    attempt = item.stash.get(_ATTEMPT, None)
    if attempt is not None and attempt.reached_body:  # Another plugin is running it again.
        plan = None if attempt.director is None else attempt.director.plan
        item.stash[_ATTEMPT] = Attempt(attempt.settings, plan)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    __tracebackhide__ = True
    if _ATTEMPT not in item.stash or not isinstance(item, pytest.Function):
        return (yield)
    test = item.obj

    # A loop opened in a fixture would be a sibling task's, and the body no main script.
    @functools.wraps(test)
    async def main_script(**arguments: object) -> None:
        __tracebackhide__ = True
        await item.stash[_ATTEMPT].run_body(functools.partial(test, **arguments))

    item.obj = main_script
    try:
        return (yield)
    finally:
        item.obj = test


def _run_trio(item: pytest.Item, *args: Any, **kwargs: Any) -> None:
    __tracebackhide__ = True
    item.stash[_ATTEMPT].run_trio(*args, **kwargs)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, None, None]:
    __tracebackhide__ = True
    yield
    if item.stash.get(_DIFFERED, False):
        item.warn(UncontrolledWarning(UNCONTROLLED))
    found = item.stash.get(_FOUND, None)
    if found is not None and item.stash[_ATTEMPT].error is None:
        raise AssertionError(f"The explorer found a failure, but {UNCONTROLLED}.") from found


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    attempt = item.stash.get(_ATTEMPT, None)
    if attempt is not None and call.excinfo is not None:
        attempt.error = attempt.error or call.excinfo.value
        if report.failed and attempt.recorder.entries:
            report.sections.append(("phasetrio order", attempt.recorder.format()))
    return report
