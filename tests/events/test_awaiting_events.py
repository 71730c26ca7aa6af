"""`events.once` and `events.on`."""

import contextlib
import math
import weakref

import pytest
import trio
import trio.testing
from call_counting import calls_made
from core_support import is_freed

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
async def test_once_and_on_work_in_an_async_function(emitter, clock, debug):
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


async def read_into(got, stream, cancel_scope=None):
    with cancel_scope or contextlib.nullcontext():
        got.append(await anext(stream, "end"))


async def start_waiting(nursery, *args):
    nursery.start_soon(read_into, *args)
    await trio.testing.wait_all_tasks_blocked()


@pytest.mark.parametrize("how", ["close", "close event", "error", "abort"])
async def test_a_waiting_reader_gets_an_event_that_came_before_the_end(
    emitter, anywhere, how, shuffled
):
    controller, got = node.AbortController(), []
    async with anywhere(), trio.open_nursery() as nursery:
        stream = events.on(emitter, "x", close="done", signal=controller.signal)
        await start_waiting(nursery, got, stream)
        emitter.emit("x", 1)
        {
            "close": stream.close,
            "close event": lambda: emitter.emit("done"),
            "error": lambda: emitter.emit("error", KeyError()),
            "abort": lambda: controller.abort("no exception"),
        }[how]()
        # A later reader must not take it.
        with pytest.raises(
            {"error": KeyError, "abort": pt.AbortError}.get(how, StopAsyncIteration)
        ):
            await anext(stream)
    assert (got, controller.signal.event_names()) == ([[1]], [])


async def test_close_drops_only_what_nobody_waited_for(emitter, anywhere, shuffled):
    got = []
    async with anywhere(), trio.open_nursery() as nursery:
        stream = events.on(emitter, "x")
        for _ in range(2):
            await start_waiting(nursery, got, stream)
        for n in range(4):
            emitter.emit("x", n)
        await stream.aclose()
    assert (got, await anext(stream, "end")) == ([[0], [1]], "end")


async def test_the_event_of_a_cancelled_reader_goes_to_the_next(emitter, anywhere, shuffled):
    got, first = [], trio.CancelScope()
    async with anywhere(), events.on(emitter, "x") as stream, trio.open_nursery() as nursery:
        await start_waiting(nursery, got, stream, first)
        await start_waiting(nursery, got, stream)
        first.cancel()
        emitter.emit("x", 1)
    assert got == [[1]]


async def test_a_stream_outlives_the_scope_of_a_reader(emitter):
    async with pt.open_loop():
        async with pt.open_scope():
            stream = events.on(emitter, "x")
            reader = pt.async_function(read_into)([], stream)
        with pytest.raises(pt.AbortError):
            await reader
        emitter.emit("x", 1)
        assert await anext(stream) == [1]
        stream.close()


async def test_an_event_may_also_close_and_an_error_is_still_raised(emitter):
    stream = events.on(emitter, "x", close=["x"])
    emitter.emit("x", 1)
    assert [args async for args in stream] == [[1]]
    stream = events.on(emitter, "x", close=["error"])
    emitter.emit("error", "text")
    with pytest.raises(events.UnhandledErrorEvent):
        await anext(stream)


async def test_an_event_that_the_same_emit_brings_after_the_end_is_dropped(emitter):
    emitter.once("x", lambda: stream.close())
    stream = events.on(emitter, "x")
    emitter.emit("x")
    assert [args async for args in stream] == []


@pytest.mark.parametrize("how", ["close", "break"])
async def test_leaving_never_leaves_the_emitter_paused(emitter, how):
    calls = []
    emitter.pause, emitter.resume = lambda: calls.append("pause"), lambda: calls.append("resume")
    stream = events.on(emitter, "x", high_water_mark=1)
    for _ in range(3):
        emitter.emit("x")
    if how == "close":
        stream.close()
    else:
        del stream
    assert calls == ["pause", "resume"]


def test_an_emitter_that_holds_its_own_stream_is_freed():
    emitter = events.EventEmitter()
    emitter.stream = events.on(emitter, "x")
    reference = weakref.ref(emitter)
    del emitter
    assert is_freed(reference)


@pytest.mark.parametrize("wait", [events.once, events.on])
async def test_a_failure_to_subscribe_leaves_no_listener(emitter, wait):
    async with pt.open_loop():
        with pytest.raises(TypeError, match="must be an AbortSignal"):
            wait(emitter, "x", signal=node.AbortController())
        emitter.on("new_listener", lambda name, _: name == "error" and 1 / 0)
        with pytest.raises(ZeroDivisionError):
            wait(emitter, "x")
        assert emitter.remove_all_listeners("new_listener").event_names() == []


async def test_an_event_that_comes_while_subscribing_leaves_no_listener(emitter):
    emitter.on("new_listener", lambda name, _: name == "error" and emitter.emit("x", 1))
    assert await events.once(emitter, "x") == [1]
    emitter.remove_all_listeners("new_listener")


@pytest.mark.parametrize("value", [-1, math.nan])
def test_a_bad_low_water_mark(emitter, value):
    with pytest.raises(ValueError, match="low_water_mark"):
        events.on(emitter, "x", low_water_mark=value)


def test_a_negative_high_water_mark_pauses_at_the_first_event(emitter):
    calls = []
    emitter.pause, emitter.resume = lambda: calls.append("pause"), lambda: calls.append("resume")
    stream = events.on(emitter, "x", high_water_mark=-1)
    emitter.emit("x")
    stream.close()
    assert calls == ["pause", "resume"]


@pytest.mark.parametrize("kind", ["once", "on", "readers"])
def test_the_work_for_each_wait_does_not_grow(emitter, kind):
    @pt.async_function
    async def main(count):
        signal = node.AbortController().signal
        if kind == "once":
            waits = [events.once(emitter, "x", signal=signal) for _ in range(count)]
        else:
            streams = [events.on(emitter, "x", signal=signal) for _ in range(count)]
            streams = streams if kind == "on" else streams[:1] * count
            waits = [pt.async_function(read_into)([], stream) for stream in streams]
        for _ in range(count if kind == "readers" else 1):
            emitter.emit("x")
            await pt.Promise.resolve()
        assert len(await pt.Promise.all(waits)) == count

    def work(count):
        pt.run(lambda: main(count))

    emitter.set_max_listeners(0)
    assert calls_made(work, 1000) < 12 * calls_made(work, 100)


@pytest.mark.parametrize("then", ["read", "close"])
async def test_a_source_that_has_closed_is_not_resumed(emitter, then):
    calls = []
    emitter.pause, emitter.resume = lambda: calls.append("pause"), lambda: calls.append("resume")
    async with events.on(emitter, "x", close="close", high_water_mark=1) as stream:
        for name in ("x", "x", "close"):
            emitter.emit(name)
        if then == "read":
            assert len([args async for args in stream]) == 2
    assert calls == ["pause"]
