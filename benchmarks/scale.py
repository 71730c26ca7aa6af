"""CPU cost and memory per item, at full size and at a tenth; then memory after much churn.

    python benchmarks/scale.py

Each figure comes from a fresh process. Costs are the best of three runs on virtual time,
with the garbage collector on: its full collections are most of any rise. Exits with 1 if
any cost per item more than doubles. A sample at a tenth is ten rounds, so that both sizes
cover as many items.
"""

import contextlib
import gc
import multiprocessing
import resource
import socket
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import trio
from trio.testing import MockClock, wait_all_tasks_blocked

import phasetrio as pt

CHURN = 1_000_000


def nothing():
    pass


async def timers(count):
    async with pt.open_loop():
        for number in range(count):
            pt.set_timeout(nothing, (1 + number % 100) / 1000)


async def scopes(count):
    async def session():
        async with pt.open_scope():
            pt.set_timeout(nothing, 1)

    async with pt.open_loop(), trio.open_nursery() as nursery:
        for _ in range(count):
            nursery.start_soon(session)


async def watchers(count):
    def watch(reader):
        watcher = pt.watch_readable(reader, lambda: watcher.close(), on_close=nothing)

    with contextlib.ExitStack() as stack:
        pairs = [list(map(stack.enter_context, socket.socketpair())) for _ in range(count)]
        async with pt.open_loop():
            for reader, _ in pairs:
                watch(reader)
            await wait_all_tasks_blocked()
            for _, writer in pairs:
                writer.send(b"x")


async def loops(count):
    async def one():
        async with pt.open_loop():
            pt.set_timeout(pt.set_immediate, 1, pt.next_tick, nothing)

    async with trio.open_nursery() as nursery:
        for _ in range(count):
            nursery.start_soon(one)


SIZES = {timers: 1_000_000, scopes: 10_000, watchers: 5_000, loops: 1_000}


def peak_bytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def cost(workload, count, rounds):
    """Microseconds and bytes per item."""
    before, costs = peak_bytes(), []
    for _ in range(3):
        gc.collect()
        start = time.process_time()
        for _ in range(rounds):
            trio.run(workload, count, clock=MockClock(autojump_threshold=0))
        costs.append(time.process_time() - start)
    return min(costs) / rounds / count * 1e6, (peak_bytes() - before) / count


async def sets_and_clears(never, timer):
    pt.set_timeout(nothing, 60).cancel()


async def refreshes(never, timer):
    timer.refresh()


async def lost_races(never, timer):
    pt.Promise.race([never, None])


async def cancelled_awaits(never, timer):
    with trio.CancelScope() as scope:
        scope.cancel()
        await never


async def growth(step):
    """How far the peak of memory rises in CHURN steps, after a warm-up."""

    async def repeat(count):
        for _ in range(count // 100):
            for _ in range(100):
                await step(never, timer)
            await pt.flush()
        return peak_bytes()

    never, timer = pt.Promise.with_resolvers()[0], pt.set_timeout(nothing, 3600).unref()
    before = await repeat(10_000)
    return await repeat(CHURN) - before


def in_fresh_process(fn, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(fn, *args).result()


def main():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (2 * SIZES[watchers] + 100, most))
    worst = 0
    print(f"{'':20}{'µs at a tenth':>15}{'µs in full':>12}{'ratio':>7}{'peak bytes each':>17}")
    for workload, count in SIZES.items():
        small, _ = in_fresh_process(cost, workload, count // 10, 10)
        full, size = in_fresh_process(cost, workload, count, 1)
        worst = max(worst, full / small)
        label = f"{count:,} {workload.__name__}"
        print(f"{label:20}{small:15.1f}{full:12.1f}{full / small:7.2f}{size:17,.0f}", flush=True)
    for step in (sets_and_clears, refreshes, lost_races, cancelled_awaits):
        kept = in_fresh_process(pt.run, growth, step)
        print(f"{CHURN:,} {step.__name__.replace('_', ' ')} add {kept:,} bytes", flush=True)
    sys.exit(worst > 2)


if __name__ == "__main__":
    main()
