"""The pytest plugin. It touches only tests that ask for it, by the mark, a fixture or a flag.

pytest imports this module at every start. The rest is loaded once a test has asked.
"""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

import pytest

from .pytest_internals import fixture_functions

if TYPE_CHECKING:
    from collections.abc import Callable

    from ..._core import Loop
    from .._recorder import Recorder


@pytest.fixture
def order(request: pytest.FixtureRequest) -> Recorder:
    """A phasetrio.testing.Recorder, shown as a table if the test fails."""
    from .attempt import attempt_for

    return attempt_for(request).recorder


@pytest.fixture
def phase_loop(request: pytest.FixtureRequest) -> Loop:
    """The phasetrio loop whose main script is the test's body."""
    from .attempt import attempt_for

    return attempt_for(request).loop


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("phasetrio").addoption
    add(
        "--phasetrio-explore",
        type=_whole_number(least=1),
        metavar="N",
        help="run each trio test under up to N orders of its tasks, deadlines and callbacks",
    )
    add(
        "--phasetrio-max-lag",
        type=_whole_number(least=0),
        metavar="N",
        help="in exploring, let a runnable task fall up to N passes behind",
    )
    add("--phasetrio-seed", type=int, metavar="S", help="the seed by which orders are sampled")
    add(
        "--phasetrio-schedule",
        metavar="STRING",
        help="run the selected test under a schedule that the explorer gave",
    )
    add(
        "--phasetrio-trace",
        metavar="DIR",
        help="write a page into DIR for each marked or explored test that fails",
    )


def _whole_number(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}, not {text}")
        return int(text)

    return whole_number


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "phasetrio(clock='autojump', explore=0, max_lag=0, schedule=None, **loop_options): "
        "run the test's body as the main script of a phasetrio loop",
    )
    if (schedule := config.option.phasetrio_schedule) is not None:
        from .._search.schedule import ScheduleError, decode

        try:
            decode(schedule)
        except ScheduleError as error:
            raise pytest.UsageError(f"--phasetrio-schedule: ScheduleError: {error}") from None


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    everything = config.option.phasetrio_explore or config.option.phasetrio_schedule
    for item in items:
        if isinstance(item, pytest.Function):
            marked = _is_marked(item)
            if marked or (everything and item.get_closest_marker("trio")):
                from . import hooks

                hooks.adopt(item, marked=marked)


def _is_marked(item: pytest.Function) -> bool:
    if item.get_closest_marker("phasetrio") is not None:
        return True
    # Plenty of projects have an `order` fixture of their own.
    in_use = fixture_functions(item, "order", "phase_loop")
    return any(getattr(function, "__module__", None) == __name__ for function in in_use)


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    # From the reports, since under pytest-xdist the tests ran in other processes.
    explored = {
        report.nodeid: dict(report.user_properties)
        for reports in terminalreporter.stats.values()
        for report in reports
        if isinstance(report, pytest.TestReport)
        if any(str(name).startswith("phasetrio_") for name, _ in report.user_properties)
    }
    if explored:
        from .summary import summarize

        terminalreporter.section("phasetrio")
        for line in summarize(explored, verbose=terminalreporter.config.option.verbose > 0):
            terminalreporter.line(line)
