"""`why` must agree with the explorer: no rule that can swap, and no race that cannot."""

import collections
import functools
import itertools
import random
import re

import pytest
import trio
import trio.testing
from sizes import size
from small_programs import Subject, small_program

import phasetrio as pt
from phasetrio.testing import explore, replay
from phasetrio.trace import record

SHORT, LONG, LAG = 0.005, 0.05, 8


def verdict_of(sentence):
    if "a race" in sentence:
        return "race"
    return "doubt" if "cannot tell" in sentence else "margin" if margin_of(sentence) else "rule"


def margin_of(sentence):
    match = re.search(r"it would take a stall of ([\d.]+) ms", sentence)
    return match and float(match[1])


def stalls_in(schedule, max_stall):
    """At most how many milliseconds of stalls a schedule has. A `g` does not give its length."""
    choices = re.findall(r"[:,]([taiwzg])[\d.]+=(\d+)", schedule)
    return sum(max_stall * 1000 if kind == "g" else int(ms) for kind, ms in choices)


class Oracle:
    """The orders that the explorer finds for one program."""

    def __init__(self, subject):
        self.subject, self.lag = subject, LAG * subject.has_tasks
        self.search = functools.cache(self._search)
        self.near = self.search(SHORT, self.lag, 60)
        self.far = self.search(LONG, self.lag, 40)

    def _search(self, max_stall, max_lag, max_runs):
        return self.subject.explore(max_stall=max_stall, max_lag=max_lag, max_runs=max_runs)

    def can_swap(self, x, y):
        """A swap that any search has seen is real. So we search harder only if none has."""
        searches = [(SHORT, self.lag, 60), (SHORT, 0, 400), (SHORT, self.lag, 3000)]
        return any(swaps(self.search(*limits), x, y) for limits in searches)

    def least_stall(self, x, y):
        return min(
            (
                stalls_in(schedule, max_stall)
                for found, max_stall in [(self.near, SHORT), (self.far, LONG)]
                for schedule in swaps(found, x, y)
            ),
            default=None,
        )


def swaps(found, x, y):
    """The schedules that put `y` before `x`."""
    orders = found.orders.items()
    return [each for order, each in orders if x in order and y in order[: order.index(x)]]


def check(family, seed):
    """Ask about every pair, in the default order and in two others. Returns the verdicts."""
    subject = Subject(small_program(family, seed), startup=seed % 2 / 1000)
    oracle, verdicts = Oracle(subject), collections.Counter()
    if oracle.near.failures:
        return verdicts  # It can deadlock.
    default, *others = oracle.near.orders.values()
    schedules = [default, *random.Random(seed).sample(others, min(2, len(others)))]
    for number, schedule in enumerate(schedules, seed // 2):
        trace, events = subject.record(schedule, tasks=subject.has_tasks or number % 2 == 1)
        for x, y in itertools.combinations(events, 2):
            if events[x] is events[y]:
                continue
            sentence = trace.why(events[x], events[y])
            verdict, stall = verdict_of(sentence), oracle.least_stall(x, y)
            where = family, seed, schedule, x, y, sentence
            if verdict == "race":
                assert oracle.can_swap(x, y), where
            elif verdict == "rule":
                assert stall is None, where
            elif verdict == "margin":
                assert stall is None or stall >= margin_of(sentence), where
            verdicts[verdict] += 1
    return verdicts


PROGRAMS = {
    "callbacks": size(40, stress=2000),
    "tasks": size(10, stress=500),
    "mixed": size(16, stress=1000),
}


@pytest.mark.parametrize("family", PROGRAMS)
def test_every_verdict_agrees_with_the_explorer(family):
    verdicts = sum((check(family, seed) for seed in range(PROGRAMS[family])), collections.Counter())
    print(family, dict(verdicts))
    assert set(verdicts) == {"rule", "margin", "race", "doubt"}
    assert verdicts["doubt"] <= verdicts.total() / 4


# One program for each way to go wrong. Each calls `mark` with "a" and with "b".


def ask(main, schedule="pt1", **options):
    """The sentence for "a" and "b" in one run, and whether the explorer finds both orders."""
    found = explore(main, max_stall=SHORT, max_lag=2, max_runs=300, **options)
    events = {}

    def mark(name):
        events[name] = trace._recording.current().event

    with record(tasks=True) as trace:
        replay(lambda: main(mark), schedule, **options)
    return trace.why(events["a"], events["b"]), len(found.orders) > 1


@pytest.mark.parametrize("startup", [0, 0.001])
@pytest.mark.parametrize("stall", [0, 0.002, 0.004, 0.05])
def test_a_race_on_the_way_leaves_an_order_that_has_a_second_reason(startup, stall):
    def first(): ...
    def second(): ...

    def main():
        pt.set_immediate(first)
        pt.set_timeout(pt.set_immediate, 0.003, second)
        clock.jump(stall)

    clock = trio.testing.MockClock(autojump_threshold=0)
    with record() as trace:
        pt.run(main, clock=clock, startup=startup)
    sentence = trace.why(first, second)
    assert verdict_of(sentence) == "rule"
    assert "first in, first out" in sentence


def too_few_phases_for_a_second_timer(mark):
    pt.set_immediate(mark, "a")
    pt.set_timeout(pt.set_timeout, 0.001, mark, 0.001, "b")


def a_longer_chain_of_timers(mark):
    pt.set_timeout(mark, 0.003, "a")
    pt.set_timeout(pt.set_timeout, 0.002, mark, 0.002, "b")


def the_wait_at_startup_counts_as_a_stall(mark):
    pt.set_timeout(mark, 0.006, "b")
    pt.set_timeout(int, 1)
    pt.set_immediate(mark, "a")


async def after(wait, mark, name):
    await wait()
    mark(name)


async def say(mark, name, then=trio.lowlevel.checkpoint):
    mark(name)
    await then()


async def together(*tasks):
    async with trio.open_nursery() as nursery:
        for task in tasks:
            nursery.start_soon(*task)


async def a_task_that_the_main_script_starts(mark):
    pt.set_pending(mark, "b")
    await together((say, mark, "a"))


async def a_task_that_always_finds_the_loop_asleep(mark):
    await trio.sleep(1)
    pt.set_immediate(mark, "a")
    pt.set_pending(mark, "b")


async def a_value_that_was_already_sent(mark):
    sender, receiver = trio.open_memory_channel(1)

    async def late():
        await trio.sleep(0.001)
        await after(receiver.receive, mark, "b")

    await together((say, mark, "a", lambda: sender.send(None)), (late,))


async def another_sender_could_have_woken_it(mark):
    sender, receiver = trio.open_memory_channel(2)
    send = functools.partial(sender.send, None)
    await together((after, receiver.receive, mark, "b"), (say, mark, "a", send), (send,))


def a_wait_with_a_deadline(seconds):
    async def main(mark):
        event = trio.Event()

        async def wait():
            with trio.move_on_after(seconds):
                await event.wait()

        async def wake():
            mark("a")
            event.set()

        await together((after, wait, mark, "b"), (wake,))

    return main


async def a_lock_that_happened_to_be_free(mark):
    lock = trio.Lock()

    async def hold(seconds):
        async with lock:
            await trio.sleep(seconds)

    await together(
        (after, lambda: hold(0), mark, "a"),
        (hold, 0.03),
        (after, lambda: trio.sleep(0.02), mark, "b"),
    )


async def a_task_that_must_fall_behind(mark):
    await together((say, mark, "a"), (after, trio.lowlevel.checkpoint, mark, "b"))


def a_timer_that_needs_a_long_stall(mark):
    pt.set_immediate(mark, "a")
    pt.set_timeout(mark, 0.004, "b")


@pytest.mark.parametrize(
    ("main", "can_swap", "verdict", "words"),
    [
        (too_few_phases_for_a_second_timer, False, "rule", "fewer phases"),
        (a_longer_chain_of_timers, False, "rule", "shorter than the delays"),
        (the_wait_at_startup_counts_as_a_stall, True, "race", "more than 2 ms"),
        (a_task_that_the_main_script_starts, False, "rule", "before any phase"),
        (a_task_that_always_finds_the_loop_asleep, False, "doubt", "no timing that changes it"),
        (a_value_that_was_already_sent, False, "rule", "used the channel"),
        (another_sender_could_have_woken_it, True, "doubt", "other tasks may use too"),
        (a_wait_with_a_deadline(0.002), True, "doubt", "close to a deadline"),
        (a_wait_with_a_deadline(1), False, "margin", "a stall of 1000 ms"),
        (a_lock_that_happened_to_be_free, True, "race", "a race"),
        (a_task_that_must_fall_behind, True, "race", "as on slow I/O"),
        (a_timer_that_needs_a_long_stall, True, "race", "more than 2 ms"),
    ],
)
def test_a_hard_case(main, can_swap, verdict, words):
    sentence, swapped = ask(main, startup=0.001)
    assert (swapped, verdict_of(sentence), words in sentence) == (can_swap, verdict, True), sentence


def test_a_task_that_is_not_recorded_may_have_queued_a_tick_later():
    def timer(): ...
    def tick(): ...

    async def main():
        await trio.sleep(1)
        pt.set_timeout(timer, 0.002)
        await trio.sleep(0.001)
        pt.next_tick(tick)

    with record() as trace:
        pt.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    assert verdict_of(trace.why(tick, timer)) == "doubt"
