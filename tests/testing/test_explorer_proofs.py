"""The explorer invents nothing, by real Node, and misses nothing, by brute force."""

import copy
import itertools
import os
import random
import shutil
import sys

import pytest
import trio
from oracle import record
from oracle.replay import Run as Interpreter
from oracle.replay import now_ms, replay
from sizes import size

from phasetrio import testing
from phasetrio.testing._explorer.program import ProgramRunner
from phasetrio.testing._search.chooser import Chooser, Limits
from phasetrio.testing._sources.loop import source
from phasetrio.testing._sources.loop.stalls import Stalls

PROGRAMS = size(12, stress=200)

ONCE_ONLY = ["timeout"] * 5 + ["immediate"] * 3 + ["tick", "microtask", "clear"]
EVERYTHING = [*ONCE_ONLY, "interval", "unref", "refresh"]


def timer_program(seed, size, names, delays=(0, 1, 2, 2, 3, 5, 5, 9, 30)):
    """A random program in the oracle's format, with `size` operations."""
    chance = random.Random(seed)
    bodies, timers = [[]], []
    for number in range(size):
        name, label, body = chance.choice(names), f"n{number}", []
        parent = bodies[0] if chance.random() < 0.5 else chance.choice(bodies)
        if name in ("clear", "unref", "refresh"):
            parent += [[name, chance.choice(timers)]] if timers else []
            continue
        details = {"timeout": [chance.choice(delays)], "interval": [chance.choice(delays), 2]}
        parent.append([name, label, *details.get(name, []), body])
        bodies.append(body)
        timers += [label] if name in details else []
    return bodies[0]


class Explored(Interpreter):
    def __init__(self, rec):
        super().__init__(trio.lowlevel.current_clock(), None, {})
        self.rec = rec

    def log(self, text):
        super().log(text)
        self.rec(text)


def as_main(program):
    return lambda rec: Explored(rec).body(program)


def labels_of(trace):
    return tuple(entry.partition("@")[0] for entry in trace)


class BusyWriter(Explored):
    """Writes the time that passes into the program as it runs, as `busy` steps."""

    def __init__(self, rec, program):
        super().__init__(rec)
        self.last_body, self.time = program, 0

    def catch_up(self, body, position):
        elapsed, self.time = now_ms() - self.time, now_ms()
        if elapsed:
            body.insert(position, ["busy", elapsed])

    def call(self, label, ops):
        self.catch_up(self.last_body, len(self.last_body))
        super().call(label, ops)

    def body(self, ops):
        self.last_body = ops
        for op in list(ops):
            super().body([op])
            self.catch_up(ops, next(i for i, each in enumerate(ops) if each is op))


def with_busy_steps(program, schedule):
    program = copy.deepcopy(program)
    testing.replay(lambda rec: BusyWriter(rec, program).body(program), schedule)
    return program


@pytest.fixture(scope="module")
def node_trace(tmp_path_factory):
    node = os.environ.get("PHASETRIO_NODE", "node")
    if sys.platform != "linux" or not (shutil.which(node) and shutil.which("cc")):
        pytest.skip("needs Linux, node and cc")
    work = tmp_path_factory.mktemp("oracle")
    record.prepare(work)
    return lambda program: record.trace(node, program, work)


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_real_node_gives_every_order_that_is_reported(seed, node_trace, record_property):
    program = timer_program(seed, 4 + seed % 4, ONCE_ONLY)
    found = testing.explore(as_main(program))
    assert found.orders
    for order, schedule in found.orders.items():
        assert labels_of(node_trace(with_busy_steps(program, schedule))) == order
    record_property("orders", len(found.orders))


def orders_of_every_plan(program, max_stall, monkeypatch):
    """Try each stall at each reading of the clock, with no solver and no pruning."""
    execute = ProgramRunner(as_main(program), {}).execute
    orders, plans, made = set(), [({}, 1)], []
    monkeypatch.setattr(source, "Stalls", lambda *args: made.append(Stalls(*args)) or made[-1])
    while plans:
        plan, first_free = plans.pop()
        run = execute(Chooser(Limits(max_stall=max_stall / 1000), plan))
        orders.add(run.labels)
        [stalls] = made
        made.clear()
        for shift in stalls.shifts[first_free:]:
            for stall in range(1, shift.longest_stall + 1):
                plans.append((plan | {shift.id: stall}, shift.number + 1))
    return orders


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_the_search_finds_what_trying_every_stall_finds(seed, monkeypatch):
    program = timer_program(f"every{seed}", 3 + seed % 3, EVERYTHING)
    max_stall = 2 if seed % 3 == 0 else 1
    found = testing.explore(as_main(program), max_runs=10_000, max_stall=max_stall / 1000)
    assert found.exhaustive
    assert set(found.orders) == orders_of_every_plan(program, max_stall, monkeypatch)


def gaps_in(body):
    """Each place for a `busy` step that can matter: before a timer, and at a body's end."""
    for position, op in enumerate(body):
        if op[0] == "timeout":
            yield body, position
        if isinstance(op[-1], list):
            yield from gaps_in(op[-1])
    yield body, len(body)


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_the_search_finds_what_busy_steps_give_the_plain_loop(seed):
    program = timer_program(f"busy{seed}", 4, ONCE_ONLY, delays=(0, 1, 2, 3))
    gaps = len(list(gaps_in(program)))
    expected = set()
    for stalls in itertools.product([0, 1], repeat=gaps):
        stalled = copy.deepcopy(program)
        for (body, position), ms in reversed(list(zip(gaps_in(stalled), stalls, strict=True))):
            body.insert(position, ["busy", ms])
        expected.add(labels_of(replay(stalled)))
    # Steps with no reading of the clock between them add up to one stall.
    found = testing.explore(as_main(program), max_stall=gaps / 1000)
    assert found.exhaustive
    assert expected <= set(found.orders)
