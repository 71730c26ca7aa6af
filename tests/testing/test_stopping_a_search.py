"""`max_failures`, `max_seconds`, and what a terminal shows before a search is over."""

import io
import math
import re
import tracemalloc
from datetime import timedelta
from functools import partial

import pytest
from task_races import concurrently, work

from phasetrio.testing import choose, explore, replay
from phasetrio.testing._search import time_limit


def three_faults():
    error = choose([None, KeyError, KeyError, OSError, TypeError, None])
    if error:
        raise error


@pytest.mark.parametrize("count", [1, 2, 3])
def test_it_stops_at_the_nth_distinct_failure(count):
    found = explore(three_faults, max_failures=count)
    assert len(found.failures) == count
    assert (found.runs, found.exhaustive) == (found.failures[-1].found_in_run, False)
    assert f"since it reached max_failures={count}" in str(found)


def test_limits_that_are_not_reached_change_nothing():
    found = explore(three_faults, max_failures=4, max_seconds=timedelta(hours=1))
    assert (len(found.failures), found.runs, found.exhaustive) == (3, 6, True)


@pytest.mark.parametrize(
    "options",
    [
        {"max_failures": 0},
        {"max_failures": 1.5},
        {"max_seconds": 0},
        {"max_seconds": math.nan},
        {"max_seconds": "1"},
    ],
)
def test_a_bad_limit_is_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        explore(three_faults, **options)


@pytest.fixture
def runs(monkeypatch):
    """A program appends to this, and each item counts as one real second."""
    runs = []
    monkeypatch.setattr(time_limit, "real_seconds", lambda: len(runs))
    return runs


def test_time_ends_a_search(runs):
    found = explore(lambda: runs.append(choose(range(100))), max_seconds=7)
    assert (len(runs), found.runs, found.exhaustive) == (7, 7, False)
    assert "since it reached max_seconds=7" in str(found)


@pytest.mark.parametrize("seconds", [4, 9, 30, 80])
def test_time_ends_shrinking_too_and_the_failure_is_kept(runs, seconds):
    async def main():
        done = []

        async def finish(name):
            await work(20 if name else 5)
            done.append(name)

        runs.append(None)
        await concurrently(*(partial(finish, name) for name in range(8)))
        assert done == sorted(done)

    [failure] = explore(main, max_lag=8, max_seconds=seconds).failures
    assert len(runs) <= seconds + 2
    assert "  1. at 0 s, task " in failure.details
    assert "needs lag" not in failure.details or seconds == 80
    assert "reached max_seconds" in failure.details or seconds >= 30
    with pytest.raises(AssertionError):
        replay(main, failure.schedule)


def test_a_huge_max_runs_is_not_planned_for_when_there_is_a_time(runs):
    tracemalloc.start()
    try:
        explore(lambda: runs.append(choose(range(10**6))), 10**9, max_seconds=2)
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_terminal_has_the_schedule_before_ctrl_c(monkeypatch, is_terminal):
    def main():
        if runs.count("failed") == 2:  # It has been seen, and made once more with the loop.
            raise KeyboardInterrupt
        runs.append(choose(["passed", "failed"]))
        assert runs[-1] == "passed"

    runs, stream = [], io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", stream)
    with pytest.raises(KeyboardInterrupt):
        explore(main)
    schedules = re.findall(r"main failed with AssertionError.*\nschedule: (\S+)", stream.getvalue())
    assert len(schedules) == is_terminal
    for schedule in schedules:
        runs.clear()
        with pytest.raises(AssertionError):
            replay(main, schedule)


ENDLESS = """
async def test_it():
    await race(id, 40)
"""


@pytest.mark.parametrize(
    ("mark", "flags"),
    [
        ("", ["--phasetrio-explore=1000000", "--phasetrio-max-seconds=0.01"]),
        ("@pytest.mark.phasetrio(explore=1000000, max_seconds=0.01)", []),
        (
            "@pytest.mark.phasetrio(explore=1000000, max_seconds=1e6)",
            ["--phasetrio-max-seconds=0.01"],
        ),
    ],
)
def test_pytest_takes_max_seconds(run, mark, flags):
    result = run(mark + ENDLESS, *flags)
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*not exhaustive, since it reached max_seconds=0.01"])


def test_pytest_refuses_a_bad_max_seconds(run):
    result = run(ENDLESS, "--phasetrio-max-seconds=-1")
    result.stderr.fnmatch_lines(["*--phasetrio-max-seconds: must be more than 0, not -1"])
    result = run("@pytest.mark.phasetrio(max_seconds='soon')" + ENDLESS)
    result.stdout.fnmatch_lines(["@pytest.mark.phasetrio: max_seconds must be *, not 'soon'"])
