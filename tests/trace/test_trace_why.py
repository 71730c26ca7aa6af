import functools
import itertools
import random
import socket

import pytest
import trio
import trio.testing

import phasetrio as pt
from phasetrio.trace import record


def a(*_):
    pass


def b(*_):
    pass


def traced(*steps, stall=0.0, limit=100_000, **options):
    clock = trio.testing.MockClock(autojump_threshold=0)

    def main():
        do(*steps)
        clock.jump(stall)

    with record(limit) as trace:
        pt.run(main, clock=clock, **options)
    return trace


def do(*steps):
    for schedule, *args in steps:
        schedule(*args)


TICK, MICRO, TIMER, SOON = pt.next_tick, pt.queue_microtask, pt.set_timeout, pt.set_immediate

RULES = {
    "the drain runs all ticks before any microtask": [(MICRO, b), (TICK, a)],
    "ticks run first in, first out": [(TICK, a), (TICK, b)],
    "they all run before the next tick": [(MICRO, TICK, b), (MICRO, a)],
    "microtasks are drained before": [(SOON, b), (MICRO, a)],
    "ticks are drained before": [(SOON, TICK, a), (SOON, b)],
    "the check phase is first in, first out": [(SOON, a), (SOON, b)],
    "the pending phase comes before the check phase": [(SOON, b), (pt.set_pending, a)],
    "due within `startup`": [(SOON, b), (TIMER, a)],
    "timers of 10 ms share one list": [(TIMER, a, 0.01), (TIMER, b, 0.01)],
    "it was due 90 ms earlier": [(TIMER, b, 0.1), (TIMER, a, 0.01)],
    "set first and with a shorter delay": [(TIMER, a, 0.002), (TIMER, b, 0.003)],
    "not due for another 1000 ms": [(TIMER, b, 1), (SOON, a)],
    "after the poll phase, where it was queued": [
        (lambda: pt.run_in_thread(int).then(lambda _: do((TIMER, b), (SOON, a))),)
    ],
    "after the timers phase, where it was queued": [(TIMER, do, 0, (TIMER, b), (SOON, a))],
    "had to wait for #2 immediate set_timeout": [(SOON, a), (SOON, TIMER, b)],
}


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_is_named(rule):
    trace = traced(*RULES[rule])
    sentence = trace.why(a, b)
    assert rule in sentence
    assert " a ran before " in sentence
    assert "race" not in sentence
    assert sentence == trace.why("b", "a")


RACES = {
    "not quite due": ([(TIMER, b), (SOON, a)], {"startup": 0}),
    "happened to be due": ([(TIMER, a), (SOON, b)], {"startup": 0, "stall": 0.002}),
    "after a short stall it would": ([(SOON, do, (TIMER, b), (SOON, a))], {}),
    "only 1 ms apart": ([(TIMER, b, 0.003), (TIMER, a, 0.002)], {}),
    "follows a race between": ([(TIMER, TICK, 0, b), (SOON, TICK, a)], {"startup": 0}),
}


@pytest.mark.parametrize("race", RACES)
def test_a_race_is_called_one(race):
    steps, options = RACES[race]
    sentence = traced(*steps, **options).why(a, b)
    assert race in sentence
    assert " a ran before " in sentence
    assert "a race" in sentence


async def test_a_late_loop_runs_a_whole_list_first(clock):
    with record() as trace:
        async with pt.open_loop():
            pt.set_timeout(int, 0.01)
            pt.set_timeout(b, 0.015)
            clock.jump(0.008)
            pt.set_timeout(a, 0.01)
            clock.jump(0.1)
    assert "a race: #3 was due 3 ms earlier, but the loop was late" in trace.why(a, b)


def test_a_thread_races_with_an_immediate():
    trace = traced((SOON, a), (lambda: pt.run_in_thread(int).then(b),))
    assert "a race" in trace.why(a, b)
    assert "another thread" in trace.why(a, "int")


def test_descriptors_race_but_are_served_in_the_order_of_their_watchers():
    def main():
        for watcher in (pt.watch_writable(left, a), pt.watch_writable(right, b)):
            pt.set_immediate(watcher.close)

    left, right = socket.socketpair()
    with left, right:
        trace = traced((main,))
    assert "a race: both descriptors were ready for the same poll" in trace.why(a, b)
    assert "in time for poll, which comes before check" in trace.why(a, "Watcher.close")


async def test_plain_tasks_race_with_each_other_but_not_with_themselves(clock):
    async def schedule(*steps):
        await trio.sleep(1)
        do(*steps)

    with record() as trace:
        async with pt.open_loop(), trio.open_nursery() as nursery:
            nursery.start_soon(schedule, (SOON, a), (SOON, b), (TICK, int))
            nursery.start_soon(schedule, (SOON, str))
    assert "race" not in trace.why(a, b) + trace.why(int, a)
    assert "different trio tasks" in trace.why(a, str)


def test_loops_that_one_thread_ran_in_turn_are_no_race():
    with record() as trace:
        pt.run(SOON, a)
        pt.run(SOON, b)
    assert "because their thread finished one trio run before" in trace.why(a, b)


def test_causes_the_main_script_and_cleared_events():
    trace = traced((SOON, TICK, a), (lambda: TIMER(b).cancel(),))
    assert trace.why(0, a).endswith(
        "#0 scheduled it, by way of #2 immediate next_tick, "
        "and nothing interrupts a running callback."
    )
    assert trace.why(a, b) == (
        "#1 timeout b did not run: it was cleared by #0 main script in the main phase."
    )


def test_two_runs_of_an_interval():
    trace = traced((lambda: TIMER(pt.set_interval(a, 1).cancel, 3.5),))
    assert "runs of one handle" in trace.why(1, 3)


def test_a_long_chain_is_explained_without_recursion():
    def chain(left, end):
        pt.set_immediate(*((chain, left - 1, end) if left else (end,)))

    assert "first in, first out" in traced((chain, 3000, a), (chain, 3000, b)).why(a, b)
    assert "first in, first out" in traced((chain, 30, a), (chain, 30, b), limit=5).why(a, b)


def test_the_ways_to_name_an_event():
    class Service:
        def poke(self):
            pass

    first, second = (lambda: None for _ in range(2))
    trace = traced((SOON, first), (SOON, second), (SOON, functools.partial(Service().poke)))
    assert trace.why(second, first) == trace.why(1, 2) == trace.why(trace.events[1], -2)
    assert trace.why(1, 3) == trace.why(1, "poke") == trace.why(1, Service().poke)


@pytest.mark.parametrize(
    ("key", "error", "message"),
    [
        ("scrip", LookupError, "no event in this trace is a run of 'scrip'. Did you mean 'script'"),
        (b, LookupError, "no event in this trace is a run of 'b'"),
        (7, LookupError, "there is no event #7: the trace has #0 to #1"),
        (1, ValueError, "both arguments mean <Event #1 immediate a"),
        (None, TypeError, "expected an event, its index, a callback or its name, not None"),
    ],
)
def test_a_bad_argument_is_explained(key, error, message):
    with pytest.raises(error, match=message):
        traced((SOON, a)).why(a, key)


def test_another_traces_event_is_refused():
    with pytest.raises(LookupError, match="is not in this trace"):
        traced((SOON, a)).why(0, traced((SOON, a)).events[1])


def random_program(chance, names, depth=3):
    kinds = [TICK, MICRO, SOON, SOON, pt.set_pending, 0.001, 0.001, 0.002, 0.003, 0.02]
    return [
        (chance.choice(kinds), f"c{next(names)}", random_program(chance, names, depth - 1))
        for _ in range(chance.randint(depth == 3, depth + 1) if depth else 0)
    ]


def run_with_stalls(program, startup, chance):
    """Stall at random, for less than what `why` calls a close call in all."""
    clock = trio.testing.MockClock(autojump_threshold=0)
    stalls = [0.0013] * 3

    def stall():
        if stalls and chance.random() < 0.15:
            clock.jump(stalls.pop())

    def schedule(children):
        for kind, name, grandchildren in children:

            def callback(grandchildren=grandchildren):
                schedule(grandchildren)

            callback.__qualname__ = name
            stall()
            kind(callback) if callable(kind) else pt.set_timeout(callback, kind)
        stall()

    with record() as trace:
        pt.run(schedule, program, clock=clock, startup=startup)
    return trace


@pytest.mark.parametrize("startup", [0, 0.001])
def test_what_is_called_a_rule_survives_stalls(startup):
    swapped = 0
    for seed in range(60):
        chance = random.Random(seed)
        program = random_program(chance, itertools.count())
        traces = [run_with_stalls(program, startup, chance) for _ in range(8)]
        places = [{event.name: event.index for event in trace.events} for trace in traces]
        for x, y in itertools.combinations(places[0], 2):
            if any(place[x] > place[y] for place in places):
                swapped += 1
                for trace in traces:
                    assert "a race" in trace.why(x, y), seed
    assert swapped > 100
