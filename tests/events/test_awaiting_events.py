"""`events.once` and `events.on`."""

import contextlib

import pytest
import trio

import phasetrio as pt
from phasetrio import events, node, timers


@pytest.fixture
def emitter():
    emitter = events.EventEmitter()
    yield emitter
    assert emitter.event_names() == [], "listeners were left behind"


@pytest.fixture(params=[pt.open_loop, contextlib.nullcontext], ids=["loop", "plain trio"])
def anywhere(request):
    return request.param


async def test_once_subscribes_at_the_call(emitter, anywhere):
    async with anywhere():
        promise = events.once(emitter, "x")
        emitter.emit("x", 1, 2)
        assert not emitter.emit("x", 3)
        assert await promise == await promise == [1, 2]


async def test_an_error_rejects_once_unless_it_is_awaited(emitter, anywhere):
    async with anywhere():
        other, wanted, error = events.once(emitter, "x"), events.once(emitter, "error"), KeyError()
        emitter.emit("error", error)
        with pytest.raises(KeyError):
            await other
        assert await wanted == [error]


async def test_a_cancelled_await_removes_the_listeners(emitter, anywhere, clock):
    async with anywhere():
        promise = events.once(emitter, "x")
        with trio.move_on_after(1):
            await promise
        assert emitter.event_names() == []
        with pytest.raises(pt.AbortError, match="was cancelled"):
            await promise


async def test_one_cancelled_waiter_does_not_harm_another(emitter, clock):
    async with pt.open_loop():
        promise = events.once(emitter, "x")
        other = promise.then(len)
        with trio.move_on_after(1):
            await promise
        emitter.emit("x", "a")
        assert await other == 1


@pytest.mark.parametrize("cancel", [False, True])
async def test_once_ends_with_its_scope(emitter, cancel):
    async with pt.open_loop():
        async with pt.open_scope() as scope:
            promises = [events.once(emitter, "x")]
            if cancel:
                scope.cancel_scope.cancel()
                promises.append(events.once(emitter, "x"))
        assert emitter.event_names() == []
        for promise in promises:
            with pytest.raises(pt.AbortError):
                await promise


async def test_once_in_a_race(emitter, clock):
    async with pt.open_loop():
        pt.set_timeout(emitter.emit, 2, "x", "event")
        for limit, winner in [(1, "late"), (5, ["event"])]:
            racers = [events.once(emitter, "x"), timers.sleep(limit, "late")]
            assert await pt.Promise.race(racers) == winner


@pytest.mark.parametrize("debug", [False, True])
async def test_both_work_in_an_async_function(emitter, clock, debug):
    @pt.async_function
    async def collect():
        got = [await events.once(emitter, "x")]
        async with events.on(emitter, "x", close=["done"]) as stream:
            return got + [args async for args in stream]

    async with pt.open_loop(debug=debug):
        for n in (1, 2, 3):
            pt.set_timeout(emitter.emit, n, "x", n)
        pt.set_timeout(emitter.emit, 4, "done")
        assert await collect() == [[1], [2], [3]]


async def test_on_gives_what_is_buffered_before_an_error(emitter, anywhere):
    async with anywhere(), events.on(emitter, "x") as stream:
        emitter.emit("x", 1)
        emitter.emit("x")
        emitter.emit("error", KeyError())
        emitter.emit("x", "too late")
        assert [await anext(stream), await anext(stream)] == [[1], []]
        with pytest.raises(KeyError):
            await anext(stream)
        assert [args async for args in stream] == []


async def test_a_cancelled_read_loses_nothing(emitter, anywhere, clock):
    async with anywhere(), events.on(emitter, "x") as stream:
        with trio.move_on_after(1):
            await anext(stream)
        emitter.emit("x", 1)
        with trio.CancelScope() as cancelled:
            cancelled.cancel()
            await anext(stream)
        assert cancelled.cancelled_caught
        assert await anext(stream) == [1]


async def test_break_without_a_block_removes_the_listeners(emitter):
    async with pt.open_loop():
        pt.set_immediate(emitter.emit, "x", 1)
        async for args in events.on(emitter, "x"):
            assert args == [1]
            break
        assert emitter.event_names() == []


async def test_water_marks_pause_and_resume(emitter):
    calls = []
    with pytest.raises(TypeError, match="pause"):
        events.on(emitter, "x", high_water_mark=2)
    emitter.pause, emitter.resume = lambda: calls.append("pause"), lambda: calls.append("resume")
    async with events.on(emitter, "x", high_water_mark=2, low_water_mark=2) as stream:
        for n in range(4):
            calls.append(n)
            emitter.emit("x", "got")
        for _ in range(4):
            calls.extend(await anext(stream))
    assert calls == [0, 1, 2, "pause", 3, "got", "got", "resume", "got", "got"]


async def test_a_signal_aborts_both(emitter):
    controller, reason = node.AbortController(), KeyError()
    async with pt.open_loop():
        stream = events.on(emitter, "x", signal=controller.signal)
        pt.set_immediate(controller.abort, reason)
        for _ in ("later", "already"):
            with pytest.raises(pt.AbortError) as caught:
                await events.once(emitter, "x", signal=controller.signal)
            assert caught.value.__cause__ is reason
        with pytest.raises(pt.AbortError):
            await anext(stream)


@pytest.mark.parametrize("wait", [events.once, events.on])
def test_swapped_arguments(emitter, wait):
    with pytest.raises(TypeError, match="expected an EventEmitter"):
        wait("x", emitter)
