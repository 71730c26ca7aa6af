import sys
import threading
import time
from datetime import timedelta

import pytest
import trio

import phasetrio as pt
from phasetrio import Phase
from phasetrio._core.loop import slow_callbacks


def work():
    pass


async def test_a_new_loop_reads_zero(clock):
    async with pt.open_loop() as loop:
        reading = loop.statistics()
    assert (reading.iterations, reading.live_handles, reading.utilization) == (0, 0, 0)
    assert reading.loop_delay == reading.mean_loop_delay == reading.max_loop_delay == 0
    assert reading.callbacks == {phase: 0 for phase in Phase if phase is not Phase.MAIN}


async def test_callbacks_are_counted_by_phase_and_jobs_apart(clock, shuffled):
    async with pt.open_loop() as loop:
        pt.set_timeout(work)
        pt.set_timeout(work).cancel()
        pt.set_pending(work)
        pt.set_immediate(pt.set_immediate, work)
        pt.next_tick(pt.next_tick, work)
        pt.Promise.resolve().then(bool).then(bool).then(bool)
        early = loop.statistics()
    reading = loop.statistics()
    assert {phase: count for phase, count in reading.callbacks.items() if count} == {
        Phase.TIMERS: 1,
        Phase.PENDING: 1,
        Phase.CHECK: 2,
    }
    assert (reading.ticks, reading.microtasks, reading.live_handles) == (2, 3, 0)
    assert reading.iterations == loop.iteration >= 2
    assert (early.live_handles, sum(early.callbacks.values())) == (3, 0)


async def test_loop_delay_is_how_late_the_timers_phase_began(clock):
    async with pt.open_loop() as loop:
        pt.set_timeout(work, 1)
        pt.set_timeout(work, 2)
        clock.jump(1.5)
    reading = loop.statistics()
    assert (reading.loop_delay, reading.mean_loop_delay, reading.max_loop_delay) == (0, 0.25, 0.5)


async def test_utilization_is_the_share_of_time_awake_and_stops_with_the_loop(clock):
    async with pt.open_loop() as loop:
        pt.set_timeout(clock.jump, 3, 1)
        await trio.sleep(2)
        asleep = loop.statistics()
    await trio.sleep(100)
    reading = loop.statistics()
    assert (asleep.idle_time, asleep.utilization) == (2, 0)
    assert (reading.idle_time, reading.active_time, reading.utilization) == (3, 1, 0.25)


async def test_utilization_between_two_readings(clock):
    async with pt.open_loop() as loop:
        pt.set_timeout(work, 1)
        pt.set_timeout(clock.jump, 11, 3)
        await trio.sleep(10)
        earlier = loop.statistics()
    assert loop.statistics().utilization_since(earlier) == 0.75
    assert earlier.utilization_since(earlier) == 0


@pytest.fixture
def block(monkeypatch):
    """Blocks on a stopwatch that only the test moves."""
    stopwatch = [0.0]
    monkeypatch.setattr(slow_callbacks, "perf_counter", lambda: sum(stopwatch))
    return stopwatch.append


@pytest.mark.parametrize(
    ("schedule", "phase", "kind"),
    [
        (pt.set_immediate, "check", "immediate"),
        (pt.set_timeout, "timers", "timeout"),
        (pt.next_tick, "main", "tick"),
        (lambda fn: pt.Promise.resolve().then(fn), "main", "then"),
    ],
)
def test_a_slow_callback_is_named_in_a_warning(schedule, phase, kind, block, caplog, clock):
    def hog(*_):
        block(0.25)

    def main():
        pt.set_immediate(block, 0.09)
        schedule(hog)

    pt.run(main, slow_callback=timedelta(milliseconds=100), clock=clock)
    [warning] = caplog.records
    assert (warning.name, warning.levelname) == ("phasetrio", "WARNING")
    assert warning.getMessage().startswith(
        f"Blocked the loop for 250 ms in the {phase} phase: {kind} hog, scheduled at {__file__}:"
    )


def test_every_step_of_an_async_callback_is_timed(block, caplog, clock, shuffled):
    async def hog():
        block(0.2)
        await trio.sleep(1)
        block(0.3)
        await pt.Promise.resolve()
        block(0.4)

    async def bystander():
        await trio.sleep(2)
        block(5)

    async def main():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(bystander)
            async with pt.open_loop(slow_callback=0.1):
                pt.set_immediate(hog)

    trio.run(main, clock=clock)
    assert [message.split()[4] for message in caplog.messages] == ["200", "300", "400"]
    assert all(" hog, " in message for message in caplog.messages)
    line = hog.__code__.co_firstlineno + 4
    assert caplog.messages[1].endswith(f"now waiting at {__file__}:{line} in hog")


def test_the_warning_is_off_by_default_and_uses_real_time(caplog, clock):
    pt.run(pt.set_immediate, time.sleep, 0.02)
    assert caplog.messages == []
    pt.run(pt.set_immediate, time.sleep, 0.02, slow_callback=0.01, clock=clock)
    assert any("immediate sleep" in message for message in caplog.messages)


@pytest.mark.parametrize(("value", "error"), [(-1, ValueError), ("1", TypeError)])
def test_a_bad_threshold_is_refused(value, error):
    with pytest.raises(error, match=r"negative|number of seconds"):
        pt.open_loop(slow_callback=value)


def test_another_thread_always_gets_a_reading():
    def churn():
        pt.set_timeout(work, 60).cancel()
        if not done.is_set():
            pt.set_immediate(churn)

    def read(loop):
        try:
            return [loop.statistics().live_handles for _ in range(500)]
        finally:
            done.set()

    def main():
        for _ in range(200):
            churn()
        return pt.run_in_thread(read, pt.current_loop())

    done, interval = threading.Event(), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        assert max(pt.run(main)) >= 200
    finally:
        sys.setswitchinterval(interval)


async def test_the_time_of_plain_tasks_is_not_idle():
    async with pt.open_loop() as loop:
        await trio.testing.wait_all_tasks_blocked()
        before, until = loop.statistics(), time.thread_time() + 0.05
        while time.thread_time() < until:
            await trio.lowlevel.checkpoint()
        here, there = loop.statistics(), await trio.to_thread.run_sync(loop.statistics)
    assert here.iterations == before.iterations
    assert min(here.active_time, there.active_time) - before.active_time >= 0.045
