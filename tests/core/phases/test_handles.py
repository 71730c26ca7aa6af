"""What every kind of handle has in common."""

import contextvars

import pytest
import trio
from core_support import Log, is_freed, nothing, now_ms, sockets, watched_payload

import phasetrio as pt

pytestmark = pytest.mark.usefixtures("both_paths")

KINDS = ["timeout", "interval", "immediate", "pending", "idle", "prepare", "watcher"]
VARIABLE = contextvars.ContextVar("variable", default="unset")


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def schedule(kind):
    """Schedules this kind of handle, on `pt` or on a scope."""
    with sockets(ready=True) as (reader, _):
        yield lambda on, fn, *args: {
            "timeout": lambda: on.set_timeout(fn, 0.001, *args),
            "interval": lambda: on.set_interval(fn, 0.001, *args),
            "immediate": lambda: on.set_immediate(fn, *args),
            "pending": lambda: on.set_pending(fn, *args),
            "idle": lambda: on.on_idle(fn, *args),
            "prepare": lambda: on.on_prepare(fn, *args),
            "watcher": lambda: on.watch_readable(reader, fn, *args),
        }[kind]()


@pytest.mark.parametrize("debug", [False, True])
async def test_life_of_a_handle(kind, schedule, debug, clock):
    def run(*args):
        log(args)
        handle.cancel()

    log = Log()
    async with pt.open_loop(debug=debug) as loop:
        handle = schedule(pt, run, 1, 2)
        assert (handle.active, handle.kind, handle.callback) == (True, kind, run)
        assert loop.handles() == [handle]
        assert handle.unref() is handle.unref() is handle
        assert not handle.has_ref()
        assert handle.ref() is handle.ref() is handle
        assert handle.has_ref()
    assert log == [(1, 2)]
    assert not handle.active
    handle.cancel()
    handle.unref().ref()
    assert loop.handles() == []


async def test_cancelling_frees_the_callback_and_its_arguments(schedule):
    async with pt.open_loop():
        (first, first_ref), (second, second_ref) = watched_payload(), watched_payload()
        handle = schedule(pt, lambda _, kept=first: None, second)
        del first, second
        assert not is_freed(first_ref)
        handle.cancel()
        assert (first_ref(), second_ref()) == (None, None)


async def test_context_is_a_copy_with_the_handles_scope_current(schedule, clock):
    def run():
        log((VARIABLE.get(), pt.current_scope()))
        VARIABLE.set("leaked")
        handle.cancel()

    log = Log()
    async with pt.open_loop() as loop, pt.open_scope():
        VARIABLE.set("then")
        handle = schedule(loop.root_scope, run)
        VARIABLE.set("later")
        await trio.sleep(1)
        assert VARIABLE.get() == "later"
    assert log == [("then", loop.root_scope)]


async def test_an_async_callback_is_a_task_of_the_scope(schedule, clock, shuffled):
    async def run(label):
        handle.cancel()
        await trio.sleep(1)
        log((label, VARIABLE.get(), pt.current_scope()))

    log = Log()
    async with pt.open_loop():
        async with pt.open_scope() as scope:
            VARIABLE.set("then")
            handle = schedule(pt, run, "done")
        assert log == [("done", "then", scope)]


async def test_a_cancelled_scope_gives_dead_handles(schedule, clock):
    log = Log()
    async with pt.open_loop() as loop, pt.open_scope() as scope:
        before = schedule(pt, log, "before")
        scope.cancel_scope.cancel()
        assert not before.active
        assert not schedule(pt, log, "after").active
        assert loop.handles() == []
        with trio.CancelScope(shield=True):
            await trio.sleep(1)
    assert log == []


async def test_exit_cancels_unrefd_handles(schedule, clock):
    async with pt.open_loop():
        async with pt.open_scope():
            handle = schedule(pt, nothing).unref()
        assert not handle.active


async def test_exit_cancels_the_task_of_an_unrefd_handle(clock):
    async def run():
        try:
            await trio.sleep_forever()
        finally:
            log.timed("cancelled")

    log = Log()
    async with pt.open_loop():
        pt.set_interval(run, 0.01).unref()
        pt.set_timeout(nothing, 0.1)
    assert log == [("cancelled", 100)]


async def test_an_async_callback_does_not_start_once_cleared(clock, shuffled):
    """Its task starts a pass after the timer fires, and another task may clear it in between."""

    async def run():
        log("run")

    async def clear():
        await fired.wait()
        interval.cancel()
        log("cleared")

    log, fired = Log(), trio.Event()
    async with pt.open_loop(), trio.open_nursery() as nursery:
        nursery.start_soon(clear)
        pt.set_timeout(fired.set, 0.01)
        interval = pt.set_interval(run, 0.01)
    assert log[-1] == "cleared"


async def test_unref_from_a_task_ends_a_sleeping_loop(clock):
    async def let_go(timer):
        await trio.sleep(1)
        timer.unref()

    async with trio.open_nursery() as nursery, pt.open_loop():
        nursery.start_soon(let_go, pt.set_timeout(nothing, 60))
    assert now_ms() == 1000


async def test_clearing_affects_no_other_handle(clock):
    log = Log()
    async with pt.open_loop():
        pt.set_timeout(log, 0, "timer")
        pt.set_immediate(log, "immediate")
        for clear in (pt.clear_timeout, pt.clear_interval, pt.clear_immediate):
            clear(None)
            for handle in (pt.set_timeout(log, 0, "x"), pt.set_immediate(log, "x")):
                clear(handle)
                clear(handle)
            with pytest.raises(TypeError, match="expected a handle"):
                clear(1)
    assert log == ["timer", "immediate"]


async def test_has_ref_inside_the_callback(clock):
    log = Log()
    async with pt.open_loop():
        timer = pt.set_timeout(lambda: log(timer.has_ref()))
        immediate = pt.set_immediate(lambda: log(immediate.has_ref()))
    assert log == [True, False]


async def test_handles_shows_a_forgotten_interval(clock):
    def heartbeat():
        pass

    with trio.move_on_after(1):
        async with pt.open_loop(debug=True) as loop:
            pt.set_interval(heartbeat, 30)
            (handle,) = loop.handles()
            assert (handle.kind, handle.callback, handle.deadline) == ("interval", heartbeat, 30)
            assert handle.origin.filename == __file__
            assert repr(handle) == f"<interval heartbeat, deadline 30.000, set at {handle.origin}>"
    assert now_ms() == 1000
