import contextvars
import functools
import itertools
import random
import signal
import socket
import threading
import time

import pytest
import trio
import trio.testing
from random_programs import Run, after_an_await, jobs_from_tasks, random_program
from sizes import size
from systems import SPARE_SIGNAL

import phasetrio as pt
from phasetrio.trace import record
from phasetrio.trace._why._history import History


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


def test_what_was_dropped_is_not_taken_for_a_rule():
    def chain(left, end):
        pt.set_immediate(*((chain, left - 1, end) if left else (end,)))

    assert "cannot tell" in traced((chain, 30, a), (chain, 30, b), limit=5).why(a, b)


def test_a_gap_that_a_stall_made_is_no_margin():
    """With no stall, `b` would be due first."""
    stall = (lambda: trio.lowlevel.current_clock().jump(0.05),)
    sentence = traced((TIMER, a, 0.01), stall, (TIMER, b, 0.005)).why(a, b)
    assert "a race: #2 was not due for another 45 ms, but that depends on" in sentence


def test_an_order_that_the_clock_gives_comes_with_its_margin():
    sentence = traced((TIMER, b, 0.1), (TIMER, a, 0.01)).why(a, b)
    assert sentence.endswith("it would take a stall of 90 ms to change that.")


def test_a_timer_that_shared_its_phase_by_chance():
    trace = traced((TIMER, TIMER, 0.002, b), (TIMER, SOON, 0.002, a))
    assert "a race: #1, which set the timer, and #2 happened to share" in trace.why(a, b)


# Loops


async def in_a_loop(callback, before=0, inside=0):
    await trio.sleep(before)
    async with pt.open_loop():
        pt.set_timeout(callback, inside)


@pytest.mark.parametrize("tasks", [False, True])
async def test_loops_in_one_trio_run(clock, tasks):
    with record(tasks=tasks) as in_turn:
        await in_a_loop(a)
        await in_a_loop(b)
    with record(tasks=tasks) as together:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(in_a_loop, a)
            nursery.start_soon(in_a_loop, b)
    assert "because #" in in_turn.why(a, b)
    assert "whose block had to end" in in_turn.why(a, b)
    assert "a race: they are in different loops" in together.why(a, b)


def test_runs_on_different_threads():
    def on_a_thread(*args):
        thread = threading.Thread(target=contextvars.copy_context().run, args=[pt.run, *args])
        thread.start()
        thread.join()

    with record() as apart:
        on_a_thread(SOON, a)
        on_a_thread(SOON, b)
    assert "cannot tell whether it had to: the one thread's run was done" in apart.why(a, b)
    together = traced((SOON, a), (SOON, on_a_thread, SOON, b), (SOON, int))
    assert "a race: they are on different threads" in together.why(a, b)


# Tasks. Each program prints "a" and "b", in the two events that are to be compared.


async def sleep_then(seconds, *steps):
    await trio.sleep(seconds)
    do(*steps)


async def after(wait, *steps):
    await wait()
    do(*steps)


async def started_together(nursery):
    nursery.start_soon(sleep_then, 0, (print, "a"))
    nursery.start_soon(sleep_then, 0, (print, "b"))


async def equal_sleeps(nursery):
    nursery.start_soon(sleep_then, 1, (print, "a"))
    nursery.start_soon(sleep_then, 1, (print, "b"))


async def unequal_sleeps(nursery):
    nursery.start_soon(sleep_then, 1, (print, "a"))
    nursery.start_soon(sleep_then, 3, (print, "b"))


async def one_task(nursery):
    await sleep_then(1, (print, "a"))
    await sleep_then(0, (print, "b"))


async def an_event(nursery):
    event = trio.Event()
    nursery.start_soon(after, event.wait, (print, "b"))
    await sleep_then(1, (print, "a"), (event.set,))


async def an_event_that_was_already_set(nursery):
    event = trio.Event()
    nursery.start_soon(sleep_then, 1, (print, "a"), (event.set,))
    await trio.sleep(1.001)
    await after(event.wait, (print, "b"))


async def a_child_that_was_not_the_last(nursery):
    async with trio.open_nursery() as inner:
        inner.start_soon(sleep_then, 0, (print, "a"))
        inner.start_soon(sleep_then, 0.001)
    print("b")


async def a_scope(nursery):
    async with pt.open_scope():
        pt.set_immediate(print, "a")
        pt.set_timeout(int, 0.002)
    print("b")


async def a_tick(nursery):
    await sleep_then(1, (TICK, print, "a"))
    await sleep_then(0, (print, "b"))


async def an_immediate(nursery):
    async def child():
        print("a")

    nursery.start_soon(child)
    pt.set_immediate(print, "b")


async def hold(lock, name):
    async with lock:
        await sleep_then(1, (print, name))


async def a_contended_lock(nursery):
    lock = trio.Lock()
    nursery.start_soon(hold, lock, "a")
    nursery.start_soon(hold, lock, "b")


async def a_lock_that_was_taken_first(nursery):
    async with (lock := trio.Lock()):
        nursery.start_soon(hold, lock, "b")
        await sleep_then(5, (print, "a"))


async def a_thread(nursery):
    nursery.start_soon(sleep_then, 0, (print, "a"))
    await trio.to_thread.run_sync(time.sleep, 0.02)
    print("b")


async def phases_from_a_task(nursery):
    await sleep_then(1, (SOON, print, "a"), (pt.set_pending, print, "b"))


@pytest.mark.parametrize(
    ("program", "verdict", "reason"),
    [
        (started_together, "race", "trio promises no order"),
        (equal_sleeps, "race", "woken by a deadline"),
        (unequal_sleeps, "rule", "due 2000 ms earlier"),
        (one_task, "rule", "steps of one task"),
        (an_event, "rule", "woke it"),
        (an_event_that_was_already_set, "doubt", "found an event set"),
        (a_child_that_was_not_the_last, "rule", "whose block had to end"),
        (a_scope, "rule", "whose block had to end"),
        (a_tick, "rule", "ticks are drained before any task takes its next step"),
        (an_immediate, "rule", "runnable when an immediate is set"),
        (a_contended_lock, "race", "follows a race between"),
        (a_lock_that_was_taken_first, "rule", "held a lock"),
        (a_thread, "race", "I/O, a thread or a signal"),
        (phases_from_a_task, "doubt", "no timing that changes it"),
    ],
)
def test_the_order_of_tasks(program, verdict, reason):
    async def main():
        async with trio.open_nursery() as nursery:
            await program(nursery)

    for _ in range(6):
        with record(tasks=True) as trace:
            pt.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
        sentence = trace.why(*{write.position for write in trace._output.writes})
        assert (verdict_of(sentence), reason in sentence) == (verdict, True), sentence


async def test_a_task_that_is_not_recorded_may_have_waited(clock):
    with record() as trace:
        async with pt.open_loop():
            done = trio.Event()
            pt.set_immediate(do, (done.set,))
            await after(done.wait, (SOON, b))
    assert "cannot tell" in trace.why(do, b)


@pytest.mark.parametrize("tasks", [False, True])
def test_jobs_that_tasks_queued(tasks):
    for _ in range(10):
        trace = jobs_from_tasks(tasks=tasks)
        assert verdict_of(trace.why("one_microtask", "other_microtask")) != "rule"
        assert verdict_of(trace.why("by_callback", "by_task")) != "rule"
        assert verdict_of(trace.why("early", "late")) == "rule"


def verdict_of(sentence):
    return "race" if "a race" in sentence else "doubt" if "cannot tell" in sentence else "rule"


@pytest.mark.parametrize("tasks", [False, True])
def test_what_is_called_a_rule_survives_stalls_and_shuffles(tasks):
    swapped = rules = 0
    for seed in range(size(40, stress=2000)):
        program, chance = random_program(seed, tasks=tasks), random.Random(seed)
        runs = [Run(program, chance, startup=seed % 2 / 1000, tasks=tasks) for _ in range(8)]
        for x, y in itertools.combinations(runs[0].marks, 2):
            pairs = [(run.marks[x], run.marks[y]) for run in runs]
            if any(one is other for one, other in pairs):
                continue
            if len({one.index < other.index for one, other in pairs}) == 1:
                rules += verdict_of(runs[0].trace.why(*pairs[0])) == "rule"
                continue
            swapped += 1
            for run, pair in zip(runs, pairs, strict=True):
                assert verdict_of(run.trace.why(*pair)) != "rule", (seed, run.trace.why(*pair))
    assert rules > swapped > 100


@pytest.mark.parametrize("_", range(8))
def test_an_async_function_is_no_step_of_the_task_that_happens_to_drain(_):
    async def main():
        async with pt.open_nursery() as nursery:
            nursery.start_soon(trio.lowlevel.checkpoint)
            after_an_await(a)
            await trio.lowlevel.checkpoint()

    with record(tasks=True) as trace:
        trio.run(main)
    (resumed,) = (event for event in trace.events if event.kind == "await")
    assert resumed.task is None


def test_a_signal_waits_in_poll_and_can_be_asked_about():
    def main():
        pt.on_signal(SPARE_SIGNAL, a)
        for _ in range(2):
            signal.raise_signal(SPARE_SIGNAL)
        pt.set_timeout(b, 0.01)

    with record() as trace:
        pt.run(main)
    first, second = (
        event for event in trace.events if event.kind == "signal" and not event.cleared
    )
    assert (first.cause, second.cause) == (trace.events[0],) * 2
    assert "runs when its signal has come, which could be later" in trace.why(a, b)


def test_long_chains_of_turns_are_each_walked_once(monkeypatch):
    async def chain():
        await trio.lowlevel.checkpoint()
        for _ in range(500):
            await pt.Promise.resolve()

    async def main():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(chain)
            nursery.start_soon(chain)

    with record(tasks=True) as trace:
        pt.run(main)
    turns = [event for event in trace.events if event.kind == "await"]
    last_of_each = {event.task: event for event in turns}.values()
    lookups, at = itertools.count(), History.at
    monkeypatch.setattr(History, "at", lambda *args: (next(lookups), at(*args))[1])
    assert "a race" in trace.why(*last_of_each)
    assert next(lookups) < 30 * len(turns)
