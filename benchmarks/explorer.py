"""Measure what a run of the explorer costs, and how soon each strategy finds the planted races."""

import argparse
import statistics
import sys
import time
import tracemalloc
from functools import partial
from pathlib import Path
from unittest import mock

import trio

import phasetrio as pt
from phasetrio.testing import explore
from phasetrio.testing._explorer.program import ProgramRunner
from phasetrio.testing._search import sampling, search
from phasetrio.testing._search.chooser import Limits
from phasetrio.testing._search.kinds import ORDER

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "testing"))
from task_races import RACES, concurrently, in_a_busy_app, work

MAX_RUNS = 500


class FewDelays(sampling.Sampler):
    """The default order, but for a handful of changes anywhere. It lost, and is not shipped."""

    def rank(self, task):
        return self._random.choice([-task, 1e9]) if self._leaves_default(ORDER) else task

    def _draw_rate(self, kind):
        return self._random.choice([0.5, 1, 2, 4]) / (self._survey[kind] + 4)


# What to change in the search for each column.
SEARCHES = {
    "Nearest the default first": {
        "STRATEGIES": [lambda *_: None],
        "_SYSTEMATIC_SHARE": 1,
        "_MANY": 10**9,
    },
    "Shuffles": {"STRATEGIES": [sampling.Sampler]},
    "PCT": {"STRATEGIES": [sampling.Priorities]},
    "A few delays": {"STRATEGIES": [FewDelays]},
    "As shipped": {"STRATEGIES": sampling.STRATEGIES},
}


async def small_program():
    await concurrently(*[partial(work, 5)] * 4)


def cpu_seconds(fn):
    start = time.process_time()
    fn()
    return time.process_time() - start


def print_cost(runs=200, rounds=7):
    def plain():
        for _ in range(runs):
            trio.run(small_program)

    def explored():
        assert explore(small_program, max_runs=runs).runs == runs

    pairs = [(cpu_seconds(plain), cpu_seconds(explored)) for _ in range(rounds)]
    base, ours = (min(times) / runs * 1e6 for times in zip(*pairs, strict=True))
    print(f"Four tasks of five checkpoints: trio.run {base:.0f} µs, an explored run {ours:.0f} µs")
    print(f"Ratio {ours / base:.1f}; it should be at most 3\n")


async def many_steps(size):
    await concurrently(*[partial(work, 20)] * (size // 20))


async def many_sleeps(size):
    await concurrently(*[partial(trio.sleep, 1 + n / 1000) for n in range(size)])


async def many_threads(size):
    await concurrently(*[partial(trio.to_thread.run_sync, int)] * size)


def many_jobs(size):
    for _ in range(size):
        pt.run_in_thread(int)


def many_timers(size):
    for n in range(size):
        pt.set_timeout(int, 1 + n / 1000)


SIZES = {
    "Steps": (many_steps, 40_000),
    "Sleeps, 1 ms apart": (many_sleeps, 8000),
    "Jobs of `to_thread`": (many_threads, 1600),
    "Jobs of `run_in_thread`": (many_jobs, 1600),
    "Timers, 1 ms apart": (many_timers, 8000),
}


def print_growth():
    """The cost of each item in one run, and how much more that is than at a tenth of the size."""
    print(
        "| One explored run | µs each | Growth | Peak bytes each | Growth |\n|---|---|---|---|---|"
    )
    for name, (program, size) in SIZES.items():
        costs = [cost_for_each(program, count) for count in (size // 10, size)]
        (small_time, small_memory), (seconds, memory) = costs
        print(f"| {size:,}: {name} | {seconds * 1e6:.0f} | {seconds / small_time:.2f}× ", end="")
        print(f"| {memory:,.0f} | {memory / small_memory:.2f}× |", flush=True)
    print()


def cost_for_each(program, size):
    def run():
        execute = ProgramRunner(partial(program, size), {}).execute
        [only] = search.Search(execute, Limits(max_stall=0.002), max_runs=1, seed=0)
        assert only.error is None

    seconds = min(cpu_seconds(run) for _ in range(2))
    tracemalloc.start()
    run()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return seconds / size, peak / size


def runs_to_find(main, max_lag, seed):
    runs = search.Search(
        ProgramRunner(main, {}).execute, Limits(max_stall=0.002, max_lag=max_lag), MAX_RUNS, seed
    )
    return next((runs.runs for run in runs if run.error is not None), MAX_RUNS + 1)


def print_races(seeds, searches, *, busy):
    print(f"Runs to the first failure, median and worst of {seeds} seeds", end="")
    print(", in a busy app\n" if busy else "\n")
    print(f"| Race | {' | '.join(searches)} |\n|---|{'---|' * len(searches)}")
    for program, max_lag in RACES.items():
        main = partial(program, False)
        main = partial(in_a_busy_app, main) if busy else main
        cells = []
        for name in searches:
            with mock.patch.multiple(search, **SEARCHES[name]):
                runs = [runs_to_find(main, max_lag, seed) for seed in range(seeds)]
            missed = sum(count > MAX_RUNS for count in runs)
            worst = f"missed {missed}" if missed else max(runs)
            cells.append(f"{statistics.median_low(runs)}, {worst}")
        print(f"| {program.__name__.replace('_', ' ')} | {' | '.join(cells)} |", flush=True)
    print()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10, help="0 measures only the cost")
    parser.add_argument("--compare", action="store_true", help="measure each strategy alone too")
    arguments = parser.parse_args()
    print_cost()
    print_growth()
    for busy in (False, True) if arguments.seeds else ():
        names = list(SEARCHES) if arguments.compare else ["As shipped"]
        print_races(arguments.seeds, names, busy=busy)
