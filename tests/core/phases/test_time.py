"""When timers fire, on real and virtual clocks, and how the loop sleeps between them."""

import math
import time
from datetime import timedelta
from decimal import Decimal

import pytest
import trio
from core_support import Log, PassCounter, nothing, now_ms, sockets
from trio.testing import wait_all_tasks_blocked

import phasetrio as pt

pytestmark = pytest.mark.usefixtures("both_paths")

DAY = 86_400


async def test_never_early_on_the_real_clock():
    def fire(start):
        waits(trio.current_time() - start)

    waits = Log()
    async with pt.open_loop():
        for number in range(300):
            pt.set_timeout(fire, 0.002, trio.current_time())
            await trio.sleep(number % 7 * 0.00001)
    assert len(waits) == 300
    assert min(waits) >= 0.002


async def test_a_delay_counts_from_the_call_and_not_the_phase(clock):
    def block():
        clock.jump(0.06)
        pt.set_timeout(log.timed, 0.04, "timer")

    log = Log()
    async with pt.open_loop():
        pt.set_immediate(block)
    assert log == [("timer", 100)]


@pytest.mark.parametrize(
    ("delay", "ms"),
    [
        (30 * DAY, 30 * DAY * 1000),
        (-5, 1),
        (-math.inf, 1),
        (0, 1),
        (0.0001, 1),
        (0.007, 7),
        (0.0071, 8),
        (timedelta(milliseconds=250), 250),
    ],
)
async def test_delays(delay, ms, clock):
    log = Log()
    async with pt.open_loop():
        pt.set_timeout(log.timed, delay, "timer")
    assert log == [("timer", ms)]


async def test_years_of_virtual_time(clock):
    """Floats that large cannot hold every nanosecond, and must not leave poll spinning."""
    log = Log()
    delays = [number * 37.123 * DAY + 0.001 for number in range(1, 200)]
    async with pt.open_loop() as loop:
        for delay in delays:
            pt.set_timeout(lambda: log(trio.current_time()), delay)
    assert log == pytest.approx(delays, abs=0.002)
    assert loop.iteration <= len(delays) + 2


async def test_infinity_is_never_and_holds_the_scope(clock):
    log = Log()
    with trio.move_on_after(10_000 * DAY) as deadline:
        async with pt.open_loop():
            assert pt.set_timeout(log, math.inf, "never").deadline == math.inf
            pt.set_timeout(log, 1, "once")
    assert deadline.cancelled_caught
    assert log == ["once"]


async def test_bad_delays():
    async with pt.open_loop() as loop:
        for schedule in (pt.set_timeout, pt.set_interval):
            with pytest.raises(ValueError, match="NaN"):
                schedule(nothing, math.nan)
            with pytest.raises(TypeError, match="seconds or a timedelta"):
                schedule(nothing, "5")
        assert loop.handles() == []


async def test_an_interval_never_catches_up(clock):
    def run():
        times.append(now_ms())
        clock.jump({1: 0.03, 2: 0.17}.get(len(times), 0))
        if len(times) == 5:
            interval.cancel()

    times = []
    async with pt.open_loop():
        interval = pt.set_interval(run, 0.05)
    assert times == [50, 100, 270, 320, 370]


async def test_an_interval_does_not_drift(clock):
    times = []
    with trio.move_on_after(3.0005):
        async with pt.open_loop():
            pt.set_interval(lambda: times.append(now_ms()), 0.001)
    assert times == list(range(1, 3001))


async def test_async_runs_of_an_interval_never_overlap(clock, shuffled):
    async def run():
        log.timed("start")
        await trio.sleep(0.07)
        log.timed("end")

    log = Log()
    with trio.move_on_after(0.175):
        async with pt.open_loop():
            pt.set_interval(run, 0.02)
    assert log == [("start", 20), ("end", 90), ("start", 100), ("end", 170)]


async def test_refresh(clock):
    log = Log()
    async with pt.open_loop():
        timer = pt.set_timeout(log.timed, 0.1, "timer")
        await trio.sleep(0.06)
        assert timer.refresh() is timer
        await trio.sleep(0.14)
        assert not timer.active
        timer.refresh(0.03)
        assert timer.active
        await trio.sleep(0.1)
        timer.refresh()
        await trio.sleep(0.1)
        timer.cancel()
        assert not timer.refresh().active
    assert log == [("timer", 160), ("timer", 230), ("timer", 330)]


async def test_a_due_timer_that_a_tick_refreshes_waits_again(clock):
    log = Log()
    async with pt.open_loop():
        pt.set_timeout(lambda: pt.next_tick(second.refresh), 0.005)
        second = pt.set_timeout(log.timed, 0.005, "second")
    assert log == [("second", 10)]


async def test_a_clock_moved_by_hand(mock_clock):
    log = Log()
    async with pt.open_loop():
        pt.set_timeout(log, 0.8, "timer")
        for step, expected in [(0.7, []), (0.099, []), (0.001, ["timer"])]:
            mock_clock.jump(step)
            await wait_all_tasks_blocked()
            assert log == expected


async def test_an_earlier_timer_wakes_a_sleeping_loop(clock):
    log = Log()
    async with pt.open_loop():
        pt.set_timeout(log.timed, 10, "late")
        await trio.sleep(1)
        pt.set_timeout(log.timed, 1, "early")
        pt.set_immediate(log.timed, "immediate")
    assert log == [("immediate", 1000), ("early", 2000), ("late", 10_000)]


async def test_an_idle_loop_sleeps():
    counter = PassCounter()
    with sockets() as (reader, _):
        async with pt.open_loop() as loop:
            pt.set_timeout(nothing, 3600)
            pt.watch_readable(reader, nothing)
            pt.on_prepare(nothing)
            pt.set_immediate(nothing).unref()
            await wait_all_tasks_blocked()
            iteration = loop.iteration
            trio.lowlevel.add_instrument(counter)
            await trio.to_thread.run_sync(time.sleep, 0.1)
            assert counter.passes < 10
            assert loop.iteration == iteration
            loop.root_scope.cancel_scope.cancel()


async def test_an_idle_hook_keeps_poll_awake(mock_clock):
    def idle():
        if loop.iteration == 50:
            timer.cancel()

    async with pt.open_loop() as loop:
        timer = pt.set_timeout(nothing, 1)
        pt.on_idle(idle).unref()
    assert (loop.iteration, now_ms()) == (51, 0)


@pytest.mark.parametrize("odd", [Decimal("0.25"), complex(0.25)])
async def test_a_delay_is_refused_even_after_an_equal_float(odd):
    async with pt.open_loop():
        for _ in range(2):
            with pytest.raises(TypeError, match="number of seconds"):
                pt.set_timeout(nothing, odd)
            pt.set_timeout(nothing, 0.25).cancel()
