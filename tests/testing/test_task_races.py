"""Planted races among trio's tasks are found, shrunk and replayed, and their mended twins pass."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import trio
from sizes import size
from task_races import (
    RACES,
    concurrently,
    in_a_busy_app,
    lost_update,
    retry_charges_twice,
    threads_finish_out_of_order,
)

from phasetrio.testing import explore, replay

SEEDS = size(1, stress=10)
REPLAYS = 100 if SEEDS > 1 else 3
STEADY_SOCKETS = pytest.mark.not_on_wine("there, the pass in which trio hears of a close varies")

REPLAY_ALL = """
import json, sys
from functools import partial
import task_races
from phasetrio.testing import replay

def error_of(name, schedule):
    try:
        replay(partial(getattr(task_races, name), False), schedule)
    except Exception as error:
        return error.__notes__[-2:]

print(json.dumps([error_of(*each) for each in json.load(sys.stdin)]))
"""


def first_failure(main, max_lag, seed):
    for max_runs in (10, 50, 500):  # Most need few, and `explore` does not stop at a failure.
        if failures := explore(main, max_runs, seed=seed, max_lag=max_lag).failures:
            return failures[0]
    pytest.fail("it was not found")


@pytest.mark.parametrize("seed", range(SEEDS))
def test_each_race_is_found_and_replays_here_and_in_another_process(seed):
    failures = {}
    for race, max_lag in RACES.items():
        main = partial(race, False)
        replay(main, "pt1")  # An ordinary test would have passed.
        failure = failures[race.__name__] = first_failure(main, max_lag, seed)
        assert failure.schedule.count("=") <= 4, failure
        for _ in range(REPLAYS):
            with pytest.raises(type(failure.error)) as again:
                replay(main, failure.schedule)
            assert again.value.__notes__ == failure.error.__notes__
    done = subprocess.run(
        [sys.executable, "-c", REPLAY_ALL],
        input=json.dumps([(name, failure.schedule) for name, failure in failures.items()]),
        env=os.environ | {"PYTHONHASHSEED": str(seed + 1)},
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
        check=True,
    )
    assert json.loads(done.stdout) == [each.error.__notes__[-2:] for each in failures.values()]


@pytest.mark.parametrize("race", RACES)
def test_the_mended_twin_passes(race):
    max_runs = 500 if SEEDS > 1 else 30
    assert explore(partial(race, True), max_runs, max_lag=RACES[race]).failures == []


def test_a_race_is_found_and_shrunk_in_a_busy_app():
    failure = first_failure(partial(in_a_busy_app, partial(lost_update, False)), 8, 0)
    assert failure.schedule.count("=") <= 4, failure


@pytest.mark.parametrize(
    "race", [threads_finish_out_of_order, pytest.param(retry_charges_twice, marks=STEADY_SOCKETS)]
)
def test_sampled_runs_with_threads_sockets_and_lag_replay(race):
    async def main(rec):
        async def chatter(label):
            for _ in range(12):
                await trio.lowlevel.checkpoint()
                rec(label)

        await concurrently(partial(race, True), partial(chatter, "a"), partial(chatter, "b"))

    for order, schedule in explore(main, 20, max_lag=3).orders.items():
        assert tuple(replay(main, schedule).labels) == order
