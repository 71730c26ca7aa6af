"""`on_signal`. tests/net compares its order with Node's."""

import multiprocessing
import signal
import time

import pytest
import trio
from core_support import Log, nothing
from systems import SIGKILL, SPARE_SIGNAL, forks

import phasetrio as pt


@pytest.fixture
def before():
    """What the handler that was there before us has heard."""
    heard = Log()
    original = signal.signal(SPARE_SIGNAL, lambda *_: heard("before"))
    yield heard
    signal.signal(SPARE_SIGNAL, original)


def send():
    signal.raise_signal(SPARE_SIGNAL)


def test_each_signal_is_heard_in_poll_before_immediates(before, shuffled):
    def main():
        for name in "ab":
            handle = pt.on_signal(SPARE_SIGNAL, lambda n: log((n, pt.current_phase())), name)
            assert (handle.kind, handle.has_ref()) == ("signal", False)
        pt.set_immediate(log, "immediate")
        send()
        send()

    log = Log()
    pt.run(main)
    assert log == [("a", pt.Phase.POLL), ("b", pt.Phase.POLL)] * 2 + ["immediate"]
    send()
    assert before == ["before"]


async def test_listeners_may_leave_in_any_order_and_a_refd_one_waits(before):
    log = Log()
    async with pt.open_nursery() as nursery, pt.open_loop() as loop:
        first = pt.on_signal(SPARE_SIGNAL, log, "first")
        pt.scope_of(nursery).on_signal(SPARE_SIGNAL, nursery.cancel_scope.cancel).ref()
        first.cancel()
        assert len(loop.handles()) == 0
        nursery.start_soon(trio.to_thread.run_sync, send)
    send()
    assert (log, before) == ([], ["before"])


async def test_a_handler_that_somebody_puts_back_passes_the_signal_on(before):
    async with pt.open_nursery():
        handle = pt.on_signal(SPARE_SIGNAL, nothing)
        with trio.open_signal_receiver(SPARE_SIGNAL):
            handle.cancel()
    send()
    assert before == ["before"]


async def test_misuse():
    async with pt.open_nursery():
        with pytest.raises(TypeError, match="first"):
            pt.on_signal(nothing, SPARE_SIGNAL)
        for signum in (SIGKILL, 9999):
            with pytest.raises(ValueError, match="cannot listen"):
                pt.on_signal(signum, nothing)
        assert pt.current_loop().handles() == []
    with pytest.RaisesGroup(pytest.RaisesExc(RuntimeError, match="main thread")):
        await trio.to_thread.run_sync(pt.run, pt.on_signal, SPARE_SIGNAL, nothing)


@pytest.mark.parametrize("listeners", [1, 2])
def test_a_signal_in_the_last_callback_goes_to_the_previous_handler(before, listeners):
    def main():
        for _ in range(listeners):
            pt.on_signal(SPARE_SIGNAL, log, "listener")
        pt.set_immediate(send)

    log = Log()
    pt.run(main)
    assert (log, before) == ([], ["before"])


async def test_a_signal_that_a_cancelled_listener_had_yet_to_hear_is_passed_on(before, shuffled):
    async with pt.open_nursery() as nursery:
        pt.on_signal(SPARE_SIGNAL, nothing).ref()
        send()
        nursery.cancel_scope.cancel()
    assert before == ["before"]


def test_a_signal_that_one_listener_has_heard_is_not_passed_on(before):
    def main():
        pt.on_signal(SPARE_SIGNAL, lambda: (log("first"), second.cancel()))
        second = pt.on_signal(SPARE_SIGNAL, log, "second")
        pt.set_immediate(nothing)
        send()

    log = Log()
    pt.run(main)
    assert (log, before) == (["first"], [])


@forks
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
async def test_a_forked_worker_can_be_terminated(shuffled):
    async with pt.open_nursery():
        pt.on_signal(signal.SIGTERM, nothing)
        worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=[30])
        worker.start()
        worker.terminate()
        worker.join()
    assert worker.exitcode == -signal.SIGTERM


async def test_a_duplicate_of_the_signal_that_ended_the_listener_is_not_passed_on(before):
    async with pt.open_nursery() as nursery:
        pt.on_signal(SPARE_SIGNAL, nursery.cancel_scope.cancel).ref()
        send()
        send()
    assert before == []
