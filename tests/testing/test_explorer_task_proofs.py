"""On generated programs of tasks, `exhaustive` equals brute force, and covers plain runs."""

import random
from itertools import permutations

import pytest
import trio
from sizes import size
from trio.testing import MockClock

import phasetrio as pt
from phasetrio.testing import explore, replay
from phasetrio.testing._explorer.program import ProgramRunner
from phasetrio.testing._search.chooser import Chooser, Limits
from phasetrio.testing._search.points import Pick

PROGRAMS = size(12, stress=200)
MAX_RUNS = 300

TRIO = ["checkpoint", "lock", "set", "wait", "send", "receive", "sleep", "timeout"]
LOOP = ["timer", "immediate", "tick", "promise", "scope"]


def generate(seed, operations):
    chance = random.Random(seed)
    scripts = [
        [(chance.choice(operations), chance.choice([1, 2, 3, 6]) / 1000) for _ in range(length)]
        for length in chance.choice([(1, 2), (2, 2), (1, 3), (1, 1, 1)])
    ]

    async def main(rec):
        lock, event = trio.Lock(), trio.Event()
        sender, receiver = trio.open_memory_channel(1)

        async def perform(operation, delay, label):
            match operation:
                case "checkpoint":
                    await trio.lowlevel.checkpoint()
                case "lock":
                    async with lock:
                        rec(f"{label} locked")
                case "set":
                    event.set()
                case "wait":
                    with trio.move_on_after(1):
                        await event.wait()
                case "send":
                    with trio.move_on_after(2):
                        await sender.send(label)
                case "receive":
                    with trio.move_on_after(delay):
                        rec(await receiver.receive())
                case "sleep":
                    await trio.sleep(delay)
                case "timeout":
                    with trio.move_on_after(delay):
                        await trio.sleep(0.002)
                        rec(f"{label} in time")
                case "timer":
                    pt.set_timeout(lambda: (rec(f"{label} fired"), event.set()), delay)
                case "immediate":
                    pt.set_immediate(rec, f"{label} ran")
                case "tick":
                    pt.next_tick(event.set)
                case "promise":
                    await pt.Promise.resolve()
                case "scope":
                    async with pt.open_scope():
                        pt.set_immediate(rec, f"{label} ran")

        async def run(number, script):
            for index, (operation, delay) in enumerate(script):
                await perform(operation, delay, label := f"{number}.{index}")
                rec(label)

        async with trio.open_nursery() as nursery:
            for number, script in enumerate(scripts):
                nursery.start_soon(run, number, script)

    return main


def proved(kind, seed, operations, **options):
    """The first program of a series that is searched to the end, with its orders."""
    for attempt in range(50):
        main = generate(f"{kind}{seed}.{attempt}", operations)
        found = explore(main, max_runs=MAX_RUNS // 3, **options)
        assert not found.failures
        if found.exhaustive:
            return main, found.orders
    pytest.fail("no program was searched to the end")


def orders_of_every_permutation(main, monkeypatch):
    """With none of the explorer's code: trio's own hook, and every order of every batch."""
    orders, paths = set(), [[]]

    def shuffle(batch):
        ours = [task for task in batch if task.name.endswith("run")]
        options = list(permutations(ours))
        if len(taken) >= len(path):
            paths.extend([*taken, index] for index in range(1, len(options)))
        taken.append(path[len(taken)] if len(taken) < len(path) else 0)
        batch[:] = [*options[taken[-1]], *(task for task in batch if task not in ours)]

    with monkeypatch.context() as patch:
        patch.setattr(trio._core._run, "_ALLOW_DETERMINISTIC_SCHEDULING", True)
        patch.setitem(vars(trio._core._run._r), "shuffle", shuffle)
        while paths:
            path, taken, labels = paths.pop(), [], []
            trio.run(main, labels.append, clock=MockClock(autojump_threshold=0))
            orders.add(tuple(labels))
    return orders


def orders_of_every_choice(main, limits):
    """Take every option of every choice, whether or not it seemed to matter."""
    execute, orders, plans = ProgramRunner(main, {}).execute, set(), [({}, 0)]
    while plans:
        plan, first_free = plans.pop()
        run = execute(Chooser(limits, plan))
        orders.add(run.labels)
        picks = [point for point in run.chooser.points if isinstance(point, Pick)]
        for index, pick in enumerate(picks[first_free:], first_free + 1):
            others = [value for value in pick.options if value != pick.value]
            plans += [(plan | {pick.id: value}, index) for value in others]
    return orders


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_the_search_finds_what_every_permutation_of_every_batch_gives(seed, monkeypatch):
    main, orders = proved("batches", seed, TRIO, max_stall=0)
    assert set(orders) == orders_of_every_permutation(main, monkeypatch)


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_the_choices_that_it_skips_change_nothing(seed):
    options = {"max_stall": 0} if seed % 2 else {"max_stall": 0.001}
    options["max_lag"] = int(seed % 3 == 0)
    main, orders = proved("skips", seed, TRIO + LOOP * (seed % 2), **options)
    assert set(orders) == orders_of_every_choice(main, Limits(**options))


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_the_search_finds_every_order_that_plain_runs_show(seed, monkeypatch):
    main, orders = proved("plain", seed, TRIO + LOOP)
    for order, schedule in orders.items():
        assert tuple(replay(main, schedule).labels) == order
    for attempt in range(60):
        # Trio shuffles if this is set, and otherwise only reverses.
        monkeypatch.setattr(trio._core._run, "_ALLOW_DETERMINISTIC_SCHEDULING", attempt % 3 > 0)
        labels = []
        pt.run(
            main,
            labels.append,
            startup=0,
            debug=attempt % 2 > 0,
            clock=MockClock(autojump_threshold=0),
        )
        assert tuple(labels) in orders
