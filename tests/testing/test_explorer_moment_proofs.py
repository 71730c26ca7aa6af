"""`exhaustive` covers every real cancellation and late wake-up, by brute force on plain trio.

The references share nothing with the explorer. They do not know where it thinks that a choice
can arise: they cancel at every step and around every deadline, and are late at every wake-up.
"""

import math
import random
from contextlib import contextmanager
from itertools import count, permutations

import pytest
import trio
from sizes import size
from trio.lowlevel import checkpoint
from trio.testing import MockClock, wait_all_tasks_blocked

import phasetrio as pt
from phasetrio.testing import cancel_anywhere, explore, replay

PROGRAMS = size(12, stress=200)


@pytest.fixture
def every_order(monkeypatch):
    """Gives the results of ``run(pick)``, for every pick and every order of every batch."""

    def every_order(run):
        results, paths = set(), [[]]

        def pick(options):
            if len(taken) >= len(path):
                paths.extend([*taken, index] for index in range(1, len(options)))
            taken.append(path[len(taken)] if len(taken) < len(path) else 0)
            return options[taken[-1]]

        def shuffle(batch):
            ours = [task for task in batch if task.name.startswith("task")]
            batch[:] = [*pick(list(permutations(ours))), *(t for t in batch if t not in ours)]

        with monkeypatch.context() as patch:
            patch.setattr(trio._core._run, "_ALLOW_DETERMINISTIC_SCHEDULING", True)
            patch.setitem(vars(trio._core._run._r), "shuffle", shuffle)
            while paths:
                path, taken = paths.pop(), []
                results.add(run(pick))
        return results

    return every_order


def searched_to_the_end(generate, seed, **options):
    """The first program of a series that the explorer finishes, and the orders that it found."""
    for attempt in range(50):
        main = generate(random.Random(f"{seed}.{attempt}"))
        found = explore(lambda rec, main=main: main(rec), max_runs=400, **options)
        assert not found.failures
        if found.exhaustive:
            for order, schedule in found.orders.items():
                assert tuple(replay(lambda rec, main=main: main(rec), schedule).labels) == order
            return main, set(found.orders)
    pytest.fail("no program was searched to the end")


# Cancellation


def cancelled_program(chance):
    """A block with one or two tasks, and a bystander that shares a lock and an event with them."""
    operations = ["checkpoint", "lock", "set", "wait", "sleep", "sleep", "send", "receive"]

    def script(length):
        return [(chance.choice(operations), chance.choice([1, 2])) for _ in range(length)]

    inside = [script(length) for length in chance.choice([[1], [2], [3], [1, 1]])]
    clean_up, bystander = script(chance.randint(0, 1)), script(chance.randint(1, 2))

    async def main(rec, block=cancel_anywhere):
        lock, event = trio.Lock(), trio.Event()
        sender, receiver = trio.open_memory_channel(0)

        async def run(name, script):
            for index, (operation, delay) in enumerate(script):
                with trio.move_on_after(3):
                    match operation:
                        case "checkpoint":
                            await checkpoint()
                        case "lock":
                            async with lock:
                                rec(f"{name}{index} locked")
                                await trio.sleep(delay - 1)
                        case "set":
                            event.set()
                        case "wait":
                            await event.wait()
                        case "sleep":
                            await trio.sleep(delay)
                        case "send":
                            await sender.send(name)
                        case "receive":
                            rec(await receiver.receive())
                    rec(f"{name}{index}")

        async def host():
            with block():
                if len(inside) == 1:
                    await run("a", inside[0])
                else:
                    async with trio.open_nursery() as nursery:
                        for name, script in zip("ab", inside, strict=True):
                            nursery.start_soon(run, name, script, name="task")
            rec("left")
            await run("c", clean_up)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(host, name="task")
            nursery.start_soon(run, "z", bystander, name="task")

    return main


class Canceller(trio.abc.Instrument):
    """Cancels a real scope before or after the nth step of the run, or at a time."""

    def __init__(self, *, step=None, time=math.inf):
        self.scope = trio.CancelScope(deadline=time)
        self.moments, self.step = 0, step

    def before_task_step(self, task):
        if self.moments == self.step:
            self.scope.cancel()
        self.moments += 1

    after_task_step = before_task_step


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_cancel_anywhere_gives_what_real_cancellations_give(seed, every_order):
    main, found = searched_to_the_end(cancelled_program, f"cancel{seed}", max_stall=0)
    lengths, times = set(), set()

    def orders_with(**when):
        def run(_pick):
            canceller, labels, clock = Canceller(**when), [], MockClock(autojump_threshold=0)
            trio.run(
                main, labels.append, lambda: canceller.scope, clock=clock, instruments=[canceller]
            )
            if not when:
                lengths.add(canceller.moments)
                times.update(range(round(clock.current_time()) + 1))
            return tuple(labels)

        return every_order(run)

    real = orders_with()
    for step in range(max(lengths)):
        real |= orders_with(step=step)
    for time in times:
        for offset in (-0.01, 0, 0.01, 0.5):
            real |= orders_with(time=max(0, time + offset))
    assert real - found == set()
    assert found - real == set()


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_cancel_anywhere_gives_what_a_cancellation_in_any_callback_gives(seed):
    chance = random.Random(f"callbacks{seed}")
    later = [pt.set_immediate, pt.next_tick, pt.queue_microtask, lambda fn: pt.set_timeout(fn, 1)]
    inside, outside = chance.choices(later, k=3), chance.choices(later, k=2)

    async def main(rec, block=cancel_anywhere):
        for label, schedule in zip("xy", outside, strict=True):
            schedule(lambda label=label: rec(label))
        with block():
            async with pt.open_scope():
                for label, schedule in zip("abc", inside, strict=True):
                    schedule(lambda label=label: rec(label))

    def cancelled_by(nth):
        scope, labels, calls = trio.CancelScope(), [], count(1)

        @contextmanager
        def block():
            with scope:
                yield

        def rec(label):
            labels.append(label)
            if next(calls) == nth:
                scope.cancel()

        pt.run(main, rec, block, startup=0, clock=MockClock(autojump_threshold=0))
        return tuple(labels)

    found = explore(lambda rec: main(rec), max_stall=0)
    assert (found.exhaustive, found.failures) == (True, [])
    assert {cancelled_by(nth) for nth in range(6)} <= set(found.orders)


# Late wake-ups


def timed_program(unit):
    """Some sleeps with nothing else pending, and then deadlines that their lateness may reach."""
    operations = ["sleep", "until", "rest", "after", "at", "at", "lock at", "moved", "inner until"]

    def generate(chance):
        lead = chance.randint(1, 3)
        scripts = [
            [(chance.choice(operations), chance.randint(-1, 2 * lead + 3) * unit) for _ in range(n)]
            for n in chance.choice([[1], [2], [1, 1], [1, 1], [1, 2]])
        ]

        async def perform(operation, offset, end, rec):
            match operation:
                case "sleep":
                    await trio.sleep(1 + offset)
                case "until":
                    await trio.sleep_until(end + offset)
                case "rest":
                    await trio.sleep(max(0, end + offset - trio.current_time()))
                case "after" | "at" | "moved":
                    after = operation == "after"
                    with trio.move_on_after(1 + offset) if after else trio.CancelScope() as scope:
                        if operation == "moved":
                            await checkpoint()
                        if not after:
                            scope.deadline = end + offset
                        await trio.sleep(1)
                        rec("in time")
                case "lock at":
                    await trio.sleep(1)
                    with trio.move_on_at(end + offset):
                        await trio.Lock().acquire()
                        rec("locked")
                case "inner until":
                    with trio.move_on_after(1):
                        await trio.sleep_until(end + offset)
                        rec("in time")

        async def main(rec):
            async def run(name, script):
                for index, (operation, offset) in enumerate(script, 1):
                    await perform(operation, offset, lead + index, rec)
                    rec(f"{name}{index}")

            for _ in range(lead):
                await trio.sleep(1)
            async with trio.open_nursery() as nursery:
                for name, script in zip("ab", scripts, strict=False):
                    nursery.start_soon(run, name, script, name="task")

        return main

    return generate


@pytest.mark.parametrize(
    ("max_stall", "unit"), [(0.002, 0.0013), (0.001, 0.0007), (0.0005, 0.0003), (0.0015, 0.0011)]
)
@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_the_search_finds_what_waking_late_gives(seed, max_stall, unit, every_order):
    main, found = searched_to_the_end(timed_program(unit), f"late{seed}", max_stall=max_stall)

    def run(pick):
        clock, labels = MockClock(), []

        async def move_time():
            while True:
                await wait_all_tasks_blocked()
                gap = trio.lowlevel.current_statistics().seconds_to_next_deadline
                clock.jump(gap + (pick([0, max_stall / 2, max_stall]) if gap > 1e-9 else 0))

        async def with_clock():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(move_time)
                await main(labels.append)
                nursery.cancel_scope.cancel()

        trio.run(with_clock, clock=clock)
        return tuple(labels)

    assert every_order(run) - found == set()
