"""`on_signal`. tests/net compares its order with Node's."""

import signal

import pytest
import trio
from core_support import Log, nothing

import phasetrio as pt

pytestmark = pytest.mark.skipif(not hasattr(signal, "SIGUSR1"), reason="needs POSIX signals")


@pytest.fixture
def before():
    """What the handler that was there before us has heard."""
    heard = Log()
    original = signal.signal(signal.SIGUSR1, lambda *_: heard("before"))
    yield heard
    signal.signal(signal.SIGUSR1, original)


def send():
    signal.raise_signal(signal.SIGUSR1)


def test_each_signal_is_heard_in_poll_before_immediates(before, shuffled):
    def main():
        for name in "ab":
            handle = pt.on_signal(signal.SIGUSR1, lambda n: log((n, pt.current_phase())), name)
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
        first = pt.on_signal(signal.SIGUSR1, log, "first")
        pt.scope_of(nursery).on_signal(signal.SIGUSR1, nursery.cancel_scope.cancel).ref()
        first.cancel()
        assert len(loop.handles()) == 0
        nursery.start_soon(trio.to_thread.run_sync, send)
    send()
    assert (log, before) == ([], ["before"])


async def test_a_handler_that_somebody_puts_back_passes_the_signal_on(before):
    async with pt.open_nursery():
        handle = pt.on_signal(signal.SIGUSR1, nothing)
        with trio.open_signal_receiver(signal.SIGUSR1):
            handle.cancel()
    send()
    assert before == ["before"]


async def test_misuse():
    async with pt.open_nursery():
        with pytest.raises(TypeError, match="first"):
            pt.on_signal(nothing, signal.SIGUSR1)
        for signum in (signal.SIGKILL, 9999):
            with pytest.raises(ValueError, match="cannot listen"):
                pt.on_signal(signum, nothing)
        assert pt.current_loop().handles() == []
    with pytest.RaisesGroup(pytest.RaisesExc(RuntimeError, match="main thread")):
        await trio.to_thread.run_sync(pt.run, pt.on_signal, signal.SIGUSR1, nothing)
