"""The pytest plugin. It touches only tests that ask for it, by the mark, a fixture or a flag.

pytest imports this module at every start. The rest is loaded once a test has asked.
"""

from __future__ import annotations

import argparse
import math
from typing import TYPE_CHECKING

import pytest

from .pytest_internals import is_marked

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
        help="when exploring, let a task sit out up to N passes of trio's scheduler, as it would "
        "on real I/O. Use 8 if mocks stand for I/O (default 0)",
    )
    add(
        "--phasetrio-max-stall",
        type=seconds,
        metavar="SECONDS",
        help="when exploring, let deadlines that are this close expire together, as on a busy "
        "machine (default 0.002)",
    )
    add(
        "--phasetrio-max-seconds",
        type=positive_seconds,
        metavar="SECONDS",
        help="stop searching and shrinking each test after this much real time",
    )
    add(
        "--phasetrio-patch-time",
        action="store_true",
        default=None,
        help="when exploring, put time.monotonic, time.time and time.sleep on the virtual clock",
    )
    add(
        "--phasetrio-strict",
        action="store_true",
        help="with --phasetrio-explore, fail each test that runs trio and cannot be explored",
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


def seconds(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be finite and not negative, not {text}")
    return float(text)


def positive_seconds(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError(f"must be more than 0, not {text}")
    return float(text)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "phasetrio(clock='autojump', explore=0, max_lag=0, schedule=None, **loop_options): "
        "run the test on virtual time in a phasetrio loop, and in up to `explore` orders",
    )
    if (schedule := config.option.phasetrio_schedule) is not None:
        from .._search.schedule import ScheduleError, decode

        try:
            decode(schedule)
        except ScheduleError as error:
            raise pytest.UsageError(f"--phasetrio-schedule: ScheduleError: {error}") from None


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    has_flag = config.option.phasetrio_explore or config.option.phasetrio_schedule
    if has_flag or any(isinstance(item, pytest.Function) and is_marked(item) for item in items):
        from .hooks import register

        register(config)


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    option = terminalreporter.config.option
    # From the reports, since under pytest-xdist the tests ran in other processes.
    tests: dict[str, dict[str, object]] = {}
    for reports in terminalreporter.stats.values():
        for report in reports:
            if isinstance(report, pytest.TestReport):
                tests.setdefault(report.nodeid, {}).update(
                    each for each in report.user_properties if str(each[0]).startswith("phasetrio_")
                )
    has_flag = bool(option.phasetrio_explore) and not option.phasetrio_schedule
    if has_flag or any(tests.values()):
        from .summary import summarize

        terminalreporter.section("phasetrio")
        for line in summarize(tests, verbose=option.verbose > 0, has_flag=has_flag):
            terminalreporter.line(line)
