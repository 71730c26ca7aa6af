"""Measure phasetrio beside uvloop, asyncio, plain trio and Node, and print Markdown tables.

docs/reference/performance.md says where the time goes. This is what would lift the slow rows:

- Ticks, immediates and promises: a compiled queue. It could not use trio's Ctrl-C protection,
  which marks Python code objects.
- Immediates that each set the next: a cheap public way to ask trio whether any task is runnable.
  As it is, on the real clock and while none is, the loop makes a pass every few microseconds.
- `await spawn(f)`: running the first step with no new trio task, which would lose `current_task()`.
  The time that is not trio's goes to making the handle and its promise (15% of the whole),
  starting the task and ending two turns from an instrument (13%), and settling and awaiting (12%).
- Ping-pong and echo: a compiled read loop.
"""

import argparse
import gc
import platform
import shutil
import statistics
import subprocess
import time
import tracemalloc
from collections import defaultdict
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import handles_on_phasetrio
import handles_on_trio
import on_asyncio
import on_phasetrio
import on_trio
import trio
import uvloop

import phasetrio

RUNTIMES = {
    "phasetrio": (on_phasetrio, on_phasetrio.run),
    "uvloop": (on_asyncio, partial(on_asyncio.run, loop_factory=uvloop.new_event_loop)),
    "asyncio": (on_asyncio, on_asyncio.run),
    "trio": (on_trio, on_trio.run),
}
HANDLES = {"phasetrio": handles_on_phasetrio, "trio": handles_on_trio}

# Each with the peer that it is held against, and the ratio that it should reach.
WORKLOADS = {
    "tick_chain": ("Ticks, each queuing the next", "uvloop", 2),
    "ticks_in_flight": ("Ticks, 1,000 in flight", "asyncio", 1.5),
    "immediates_in_flight": ("Immediates, 1,000 in flight", "asyncio", 1),
    "immediate_chain": ("Immediates, each setting the next", "trio", 0.7),
    "timers_fired": ("Timers set and fired, 20 durations", "uvloop", 1),
    "timers_cleared": ("Timers set and cleared", "uvloop", 1),
    "refresh": ("`refresh()`", "uvloop", 2.5),
    "promise_chain": ("`Promise.resolve().then()` chain", "uvloop", 1.2),
    "ping_pong": ("`watch_readable` ping-pong, 100 pairs", "trio", 1.2),
    "echo": ("`net` echo round trip, 100 connections", "trio", 2.5),
    "tls_echo": ("TLS echo round trip, 100 connections", "trio", 0.8),
    "udp_ping_pong": ("UDP ping-pong, 100 pairs", "trio", 0.8),
    "await_settled": ("`await` a settled promise", "trio", 0.5),
    "await_promise": ("`await` a promise that a tick settles", "trio", 0.33),
    "await_spawn": ("`await spawn(f)`", "trio", 0.7),
    "request_open_scope": ("Request by `open_scope`, in a loop", "trio", 1),
    "request_scope_of": ("Request by `scope_of`, in a loop", "trio", 1),
    "request_open_nursery_no_loop": ("Request by `open_nursery`, no loop", "trio", 1),
    "request_scope_of_no_loop": ("Request by `scope_of`, no loop", "trio", 0.9),
    "request_open_scope_no_loop": ("Request by `open_scope`, no loop", "trio", 0.25),
    "open_scope": ("Opening and leaving a scope", "trio", None),
    "bystander": ("A trio checkpoint beside a quiet loop", "trio", 0.95),
}


def measure(runtime, name, count):
    """CPU microseconds per operation, or None if the runtime has no such workload."""
    if name.startswith(("request", "tls")):
        count //= 5  # Each costs so much more.
    if runtime == "Node":
        command = ["node", Path(__file__).with_name("on_node.js"), name, str(count)]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        if not output:
            return None
        done, seconds = map(float, output.split())
    else:
        module, run = RUNTIMES[runtime]
        if hasattr(HANDLES.get(runtime), name):
            module, run = HANDLES[runtime], HANDLES[runtime].run
        if not hasattr(module, name):
            return None
        gc.collect()
        start = time.process_time()
        done = run(getattr(module, name), count)
        seconds = time.process_time() - start
    if done != count:
        raise SystemExit(f"{name} on {runtime} did {done} operations, not {count}")
    return seconds / count * 1e6


def tenfold_growth(name, count):
    """One large run over the mean of ten small ones around it, which meet as much noise."""
    small = [measure("phasetrio", name, count) for _ in range(5)]
    large = measure("phasetrio", name, count * 10)
    small += [measure("phasetrio", name, count) for _ in range(5)]
    return large / statistics.mean(small)


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def speed_table(names, runtimes, count, rounds, seconds, tenfold):
    header("µs per operation", *runtimes, "Speed-up", "Floor", *["Cost at 10× size"] * tenfold)
    for name in names:
        title, peer, floor = WORKLOADS[name]
        samples = defaultdict(list)
        end = time.monotonic() + seconds
        while len(samples["phasetrio"]) < rounds or time.monotonic() < end:
            for runtime in runtimes:  # Interleaved, so that a quiet spell favours no runtime.
                if (cost := measure(runtime, name, count)) is not None:
                    samples[runtime].append(cost)
        costs = {runtime: min(each) for runtime, each in samples.items()}
        cells = [f"{costs[runtime]:.2f}" if runtime in costs else "" for runtime in runtimes]
        cells.append(f"{costs[peer] / costs['phasetrio']:.2f}× {peer}" if peer in costs else "")
        cells.append(f"{floor}×" if floor else "")
        if tenfold:
            repeats = 5 if costs["phasetrio"] < 5 else 1
            growth = statistics.median(tenfold_growth(name, count) for _ in range(repeats))
            cells.append(f"{growth:.2f}×")
        row(title, *cells)


def timer_table(count):
    runners = {name: RUNTIMES[name] for name in ("uvloop", "asyncio")}
    runners = {"phasetrio": (on_phasetrio, phasetrio.run), **runners}
    header("Timers", *runners)

    def bytes_per_timer(module, run):
        tracemalloc.start()
        size = run(module.pending_timers, count, lambda: tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
        return f"{size / count:.0f}"

    def lateness(module, run, load):
        periods = islice(cycle([0.001, 0.002, 0.003, 0.005]), 1000)
        cuts = statistics.quantiles(run(module.lateness, periods, load), n=100)
        return f"{cuts[49] * 1000:z.2f}, {cuts[98] * 1000:z.2f}"

    row("Bytes per pending timer", *(bytes_per_timer(*each) for each in runners.values()))
    for title, load in (("idle", 0), ("beside 100 chains of immediates", 100)):
        cells = (lateness(*each, load) for each in runners.values())
        row(f"Lateness in ms (median, p99), {title}", *cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"default: all of {', '.join(WORKLOADS)}")
    parser.add_argument("--count", type=int, default=100_000, help="a multiple of 10,000")
    parser.add_argument("--rounds", type=int, default=5, help="the fewest for each row")
    parser.add_argument("--seconds", type=float, default=30, help="the least time for each row")
    parser.add_argument("--against", action="append", choices=[*list(RUNTIMES)[1:], "Node"])
    parser.add_argument("--quick", action="store_true", help="only the first table, at one size")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    if args.count < 1 or args.count % 10_000:
        parser.error("--count must be a multiple of 10,000")
    everyone = [*list(RUNTIMES)[1:], *["Node"] * bool(shutil.which("node"))]
    runtimes = ["phasetrio", *(args.against or everyone)]

    versions = f"Python {platform.python_version()}, trio {trio.__version__}"
    print(f"{versions}, uvloop {uvloop.__version__}, {platform.system()} {platform.machine()}")
    names = args.workloads or WORKLOADS
    speed_table(names, runtimes, args.count, args.rounds, args.seconds, not args.quick)
    if not args.quick:
        timer_table(args.count)


if __name__ == "__main__":
    main()
