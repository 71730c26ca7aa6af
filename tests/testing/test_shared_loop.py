"""A marked test and its async fixtures share one loop."""

import os
import signal
import threading

import pytest
import trio

import phasetrio as pt
from phasetrio.testing import advance


@pytest.fixture
async def beats(phase_loop):
    async with pt.open_scope(loop=phase_loop) as scope:
        beats = []
        pt.set_interval(beats.append, 1, "beat")
        await trio.sleep(2.5)
        yield beats
        scope.cancel_scope.cancel()


async def test_the_body_is_still_the_main_script(beats, phase_loop, order):
    assert (phase_loop.phase, phase_loop.iteration) == (pt.Phase.MAIN, 0)
    assert pt.current_scope() is phase_loop.root_scope
    pt.set_immediate(order, "immediate")
    pt.set_timeout(order, 0, "timer")
    await advance(1)
    assert [(entry.label, entry.iteration) for entry in order.entries] == [
        ("timer", 1),
        ("immediate", 1),
    ]
    assert len(beats) == 3  # And its ref'd interval is no leak of the body's.


async def with_a_timer_at_teardown():
    fired = []
    async with pt.open_scope():
        yield pt.current_loop()
        pt.set_timeout(fired.append, 1, "fired")
    assert fired


one = pytest.fixture(with_a_timer_at_teardown, name="one")
other = pytest.fixture(with_a_timer_at_teardown, name="other")


@pytest.mark.parametrize(
    "explore", [pytest.param(n, marks=pytest.mark.phasetrio(explore=n)) for n in (0, 20)]
)
async def test_two_fixtures_set_timers_at_teardown(one, other, explore):
    assert one is other is pt.current_loop()


@pytest.mark.phasetrio(max_iterations=100)
async def test_the_nursery_fixture_cancels_a_task_with_a_scope(nursery):
    async def serve(task_status):
        async with pt.open_scope():
            task_status.started(pt.set_interval(int, 1).unref())
            await trio.sleep_forever()

    interval = await nursery.start(serve)
    await trio.sleep(3)
    assert interval.active


@pytest.mark.posix("another process sends the signal")
@pytest.mark.phasetrio
async def test_a_wait_for_a_signal_is_no_deadlock():
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("needs the main thread")
    with trio.open_signal_receiver(signal.SIGUSR1) as signals:
        command = ["sh", "-c", f"sleep 0.2; kill -USR1 {os.getpid()}"]
        process = await trio.lowlevel.open_process(command)
        assert await anext(signals) == signal.SIGUSR1
        await process.wait()
