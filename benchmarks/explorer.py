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
from phasetrio.testing._search import sampling, search, strategies
from phasetrio.testing._search.chooser import Limits
from phasetrio.testing._search.directed import Directed
from phasetrio.testing._sources.wrapping import wrapped

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "testing"))
from large_races import LARGE_RACES
from task_races import RACES, concurrently, in_a_busy_app, work

MAX_RUNS = 500


def only(*samplers):
    without_lag = [each for each in samplers if each in strategies.WITHOUT_LAG]
    return {"WITH_LAG": samplers, "WITHOUT_LAG": without_lag or strategies.WITHOUT_LAG}


# The samplers for each column.
SEARCHES = {
    "Shuffles": only(sampling.Sampler),
    "PCT": only(sampling.Priorities),
    "Slow awaits": only(sampling.SlowAwaits),
    "Directed": only(Directed),
    "As shipped": only(*strategies.WITH_LAG) | {"WITHOUT_LAG": strategies.WITHOUT_LAG},
}

# For each table, the name, program and max_lag of each race.
SMALL = [(race.__name__, partial(race, False), max_lag) for race, max_lag in RACES.items()]
TABLES = {
    "small": SMALL,
    "busy": [(name, partial(in_a_busy_app, main), max_lag) for name, main, max_lag in SMALL],
    "large": [(race.__name__.rpartition(".")[2], race.broken, 8) for race in LARGE_RACES],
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


def cost_to_find(main, max_lag, seed):
    """The runs and the CPU seconds up to the first failure, before it is shrunk."""
    start, limits = time.process_time(), Limits(max_stall=0.002, max_lag=max_lag)
    with wrapped():
        runs = search.Search(ProgramRunner(main, {}).execute_for_search, limits, MAX_RUNS, seed)
        count = next((runs.runs for run in runs if run.error is not None), MAX_RUNS + 1)
    return count, time.process_time() - start


def print_races(table, seeds, searches):
    print(f"The {table} races: runs to the first failure, median and worst of {seeds} seeds\n")
    print(f"| Race | {' | '.join(searches)} |\n|---|{'---|' * len(searches)}")
    costs = {name: [] for name in searches}
    for race, main, max_lag in TABLES[table]:
        cells = []
        for name in searches:
            with mock.patch.multiple(strategies, **SEARCHES[name]):
                costs[name] += [cost_to_find(main, max_lag, seed) for seed in range(seeds)]
            runs = [count for count, _ in costs[name][-seeds:]]
            missed = sum(count > MAX_RUNS for count in runs)
            worst = f"missed {missed}" if missed else max(runs)
            cells.append(f"{statistics.median_low(runs)}, {worst}")
        print(f"| {race.replace('_', ' ')} | {' | '.join(cells)} |", flush=True)
    print("\n| Search | Runs | CPU seconds | Found within 100 | Missed |\n|---|---|---|---|---|")
    for name, pairs in costs.items():
        runs, seconds = zip(*pairs, strict=True)
        means = f"{statistics.geometric_mean(runs):.1f} | {statistics.geometric_mean(seconds):.2f}"
        quick, missed = sum(n <= 100 for n in runs), sum(n > MAX_RUNS for n in runs)
        print(f"| {name} | {means} | {quick} of {len(runs)} | {missed} |")
    print("\nRuns and seconds are geometric means, in which a miss counts as far as it got.\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10, help="0 measures only the cost")
    parser.add_argument("--compare", action="store_true", help="measure each strategy alone too")
    parser.add_argument("--only", choices=TABLES, help="search for these races alone")
    arguments = parser.parse_args()
    if not arguments.only:
        print_cost()
        print_growth()
    for table in TABLES if arguments.seeds else ():
        if arguments.only in (None, table):
            print_races(
                table, arguments.seeds, list(SEARCHES) if arguments.compare else ["As shipped"]
            )
