"""`advance`, `run_until_idle` and `Recorder`, mostly through the plugin."""

import threading
import time
from datetime import timedelta
from functools import partial

import pytest
import trio

import phasetrio as pt
from phasetrio.testing import Entry, Recorder, StuckError, advance, advance_to_next, run_until_idle

either_clock = pytest.mark.parametrize(
    (), [pytest.param(marks=pytest.mark.phasetrio(clock=c), id=c) for c in ("autojump", "manual")]
)


def times(order):
    return [round(entry.time * 1000) for entry in order.entries]


def test_the_body_is_the_main_script(order, phase_loop, shuffled):
    pt.Promise.resolve("then").then(order)
    pt.next_tick(order, "tick")
    assert (order.labels, phase_loop.iteration) == ([], 0)
    assert pt.current_loop() is phase_loop


@either_clock
async def test_the_opening_example(order, shuffled):
    pt.set_timeout(order.callback(1))
    pt.set_immediate(order, 2)
    pt.next_tick(order, 3)
    pt.Promise.resolve(4).then(order)
    order(5)
    await advance(0.001)
    assert order.labels == [5, 3, 4, 1, 2]
    assert order.entries[3] == Entry(1, pt.Phase.TIMERS, 1, 0.001)


@either_clock
async def test_advance_stops_at_deadlines_made_on_the_way(order, shuffled):
    async def first():
        order("first")
        await pt.Promise.resolve()
        pt.set_timeout(order, 0.02, "second")

    pt.set_timeout(first, 0.01)
    pt.set_timeout(order, 0.06, "third")
    await advance(0.1)
    assert times(order) == [10, 30, 60]
    assert trio.current_time() == 0.1


@either_clock
async def test_the_last_deadline_is_included_despite_floating_point(order):
    async def sleeper():
        while True:
            await trio.sleep(0.1)
            order("trio")

    pt.spawn(sleeper).unref()
    pt.set_interval(order, 0.1, "interval").unref()
    for step in range(1, 50):
        await advance(0.099)
        assert len(order.labels) == 2 * step - 2
        await advance(timedelta(milliseconds=1))
        assert len(order.labels) == 2 * step


@either_clock
async def test_run_until_idle_never_moves_time(order, shuffled):
    timer = pt.set_timeout(order.callback("timer"))
    pt.set_immediate(pt.set_immediate, order, "immediate")
    pt.run_in_thread(time.sleep, 0.005).then(order.callback("job"))
    await run_until_idle()
    assert (set(order.labels), trio.current_time()) == ({"immediate", "job"}, 0)
    timer.cancel()


async def test_virtual_time_waits_for_a_thread_job(order):
    timeout = pt.set_timeout(order, 60, "timeout")
    await pt.run_in_thread(time.sleep, 0.02)
    assert (order.labels, trio.current_time()) == ([], 0)
    await trio.sleep(61)
    assert not timeout.active


async def test_pytest_trios_own_clock_waits_for_a_thread_job(order, autojump_clock):
    assert trio.lowlevel.current_clock() is autojump_clock
    with trio.fail_after(60):
        await pt.run_in_thread(time.sleep, 0.02)
    assert autojump_clock.autojump_threshold == 0


async def test_advance_waits_for_a_thread_job_with_no_plugin(clock):
    rec = Recorder()
    async with pt.open_loop():
        pt.set_timeout(rec, 60, "timeout")
        pt.run_in_thread(time.sleep, 0.02).then(rec.callback("job"))
        await advance(60)
        assert (rec.labels, times(rec)) == (["job", "timeout"], [0, 60_000])


@pytest.mark.parametrize("schedule", [pt.set_immediate, pt.next_tick])
async def test_an_endless_chain_is_named(phase_loop, schedule):
    def again():
        schedule(again)

    async with pt.open_scope() as scope:
        again()
        with pytest.raises(StuckError, match=r"again, scheduled at .*test_virtual_time"):
            await run_until_idle(max_iterations=50)
        scope.cancel_scope.cancel()


@pytest.mark.phasetrio(clock="real")
async def test_advance_needs_virtual_time():
    with pytest.raises(RuntimeError, match="needs virtual time"):
        await advance(1)


@pytest.mark.phasetrio
@pytest.mark.parametrize("seconds", [-1, float("inf"), float("nan")])
async def test_advance_refuses_impossible_times(seconds):
    with pytest.raises(ValueError, match=r"finite|NaN"):
        await advance(seconds)


def test_a_recorder_works_outside_a_loop():
    rec = Recorder()
    rec.callback("two\nlines")(1, key=2)
    assert rec.entries == [Entry("two\nlines", None, None, None)]
    assert rec.format().splitlines()[1].split() == ["-", "-", "-", r"'two\nlines'"]


@either_clock
@pytest.mark.parametrize("days", [0, 100, 36_500])
async def test_advance_reaches_its_last_deadline_at_any_age(order, days):
    await advance(days * 86_400)
    pt.set_timeout(order, 0.007, "short")
    await advance(0.007)
    pt.set_timeout(order, 1, "in thirds")
    for _ in range(3):
        await advance(1 / 3)
    assert order.labels == ["short", "in thirds"]


@pytest.fixture
async def other_loop():
    async with pt.open_scope() as scope:
        yield scope


async def test_advance_waits_for_a_job_in_a_fixtures_loop(order, other_loop):
    other_loop.set_timeout(order, 60, "timeout")
    other_loop.run(lambda: pt.run_in_thread(time.sleep, 0.02).then(order.callback("job")))
    await advance(60)
    assert order.labels == ["job", "timeout"]


@either_clock
async def test_advance_to_next(order, nursery):
    async def sleeper():
        await trio.sleep(0.25)
        order("trio")

    pt.set_timeout(pt.set_immediate, 0.1, order, "timer")
    nursery.start_soon(sleeper)
    assert (await advance_to_next(), order.labels) == (0.1, ["timer"])
    assert (await advance_to_next(), order.labels) == (0.15, ["timer", "trio"])
    assert (await advance_to_next(), trio.current_time()) == (None, 0.25)


@either_clock
async def test_advance_to_next_passes_over_a_timer_that_was_cleared(order):
    pt.set_timeout(order, 1, "cleared").cancel()
    pt.set_timeout(order, 2, "kept")
    pt.set_timeout(order, 3, "cleared").cancel()
    assert (await advance_to_next(), order.labels) == (2, ["kept"])
    pt.set_timeout(order, 1, "cleared").cancel()
    assert (await advance_to_next(), trio.current_time()) == (None, 2)


async def test_time_can_be_moved_with_no_loop(mock_clock, nursery):
    nursery.start_soon(trio.sleep, 5)
    await advance(2)
    assert await advance_to_next() == 3


@pytest.mark.phasetrio
@pytest.mark.parametrize("limiter", [None, trio.CapacityLimiter(1)])
async def test_virtual_time_waits_for_trios_threads(limiter):
    with trio.fail_after(60):
        await trio.to_thread.run_sync(partial(time.sleep, 0.02), limiter=limiter)
    assert trio.current_time() == 0


@either_clock
async def test_advance_waits_for_trios_threads(order, nursery):
    async def job():
        await trio.to_thread.run_sync(time.sleep, 0.02)
        order("job")

    nursery.start_soon(job)
    await advance(1)
    assert times(order) == [0]


@pytest.mark.phasetrio(patience=0.1)
async def test_virtual_time_waits_for_a_stuck_thread_only_once(nursery):
    done = threading.Event()
    nursery.start_soon(trio.to_thread.run_sync, done.wait)
    for _ in range(5000):
        await trio.sleep(1)
    assert (trio.current_time(), len(nursery.child_tasks)) == (5000, 1)
    done.set()


@pytest.mark.phasetrio(patience=600)
@pytest.mark.parametrize("abandon", [False, True])
async def test_a_thread_inside_from_thread_holds_nothing(abandon):
    def job():
        trio.from_thread.run(trio.sleep, 10)
        time.sleep(0.02)

    with trio.fail_after(60):
        await trio.to_thread.run_sync(job, abandon_on_cancel=abandon)
    assert trio.current_time() == 10


@pytest.mark.phasetrio(patience=600)
async def test_an_abandoned_thread_does_not_hold_virtual_time():
    def job():
        done.wait(60)
        ended.set()

    done, ended = threading.Event(), threading.Event()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(partial(trio.to_thread.run_sync, job, abandon_on_cancel=True))
        await trio.testing.wait_all_tasks_blocked()
        nursery.cancel_scope.cancel()
    await trio.sleep(60)
    assert (trio.current_time(), ended.is_set()) == (60, False)
    done.set()
