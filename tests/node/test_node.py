"""`phasetrio.node`."""

import math
from datetime import timedelta

import pytest
import trio

import phasetrio as pt
from phasetrio import node
from phasetrio.node import AbortController, AbortSignal, Promise, fs, timers_promises


def now():
    return round(trio.current_time() * 1000)


@pytest.mark.parametrize(
    ("delay", "expected"),
    [
        *[(odd, 1) for odd in (None, 0, 0.5, True, -5, -math.inf, math.nan, "soon", "", [])],
        *[(seven, 7) for seven in (7, 7.9, "7", " 7.5 ", timedelta(milliseconds=7))],
        (2**31 - 1, 2**31 - 1),
    ],
)
async def test_delays_are_coerced(clock, delay, expected):
    async with pt.open_loop():
        node.setTimeout(lambda: None, delay)
    assert now() == expected


@pytest.mark.parametrize("delay", [2**31, math.inf, 10**400], ids=["2**31", "inf", "huge"])
async def test_overflow_warns_the_caller_and_becomes_one(clock, delay):
    async with pt.open_loop():
        with pytest.warns(node.TimeoutOverflowWarning, match="32-bit") as caught:
            timer = node.setInterval(lambda: node.clearInterval(timer), delay)
    assert (now(), caught[0].filename) == (1, __file__)


async def test_the_order_of_the_five_queues(shuffled):
    order = []
    async with pt.open_loop():
        node.setImmediate(order.append, "immediate")
        node.setTimeout(order.append, 0, "timeout")
        Promise.resolve("then").then(order.append)
        node.queueMicrotask(lambda: order.append("microtask"))
        node.process.nextTick(order.append, "tick")
    assert order == ["tick", "then", "microtask", "timeout", "immediate"]


async def test_each_clear_ignores_what_is_not_its_own():
    async with pt.open_loop():
        timer, immediate = node.setTimeout(pytest.fail), node.setImmediate(pytest.fail)
        for other in (None, 5):
            node.clearTimeout(other)
        node.clearTimeout(immediate)
        node.clearImmediate(timer)
        assert (timer.active, immediate.active) == (True, True)
        node.clearInterval(timer)
        node.clearImmediate(immediate)


async def test_camel_case_names():
    emitter = node.EventEmitter().addListener("x", print).prependOnceListener("x", repr)
    assert emitter.removeListener("x", repr).listenerCount("x") == 1
    async with pt.open_loop():
        promise, resolve, _ = Promise.withResolvers()
        resolve(1)
        results = await Promise.allSettled([promise, Promise(lambda ok, _: ok(2))])
        assert [result.value for result in results] == [1, 2]
        assert isinstance(promise.then(str), Promise)


def test_abort_calls_each_listener_once_even_if_one_fails():
    controller, calls = AbortController(), []
    signal = controller.signal
    signal.throwIfAborted()
    signal.addEventListener("abort", lambda _: 1 / 0)
    for listener in (calls.append, calls.append, pytest.fail):
        signal.addEventListener("abort", listener, {"once": True})
    signal.removeEventListener("abort", pytest.fail)
    signal.onabort = lambda _: calls.append("onabort")
    with pytest.raises(ZeroDivisionError):
        controller.abort()
    controller.abort("again")
    assert calls == ["onabort", node.AbortEvent(signal)]
    assert (signal.aborted, type(signal.reason)) == (True, pt.AbortError)
    with pytest.raises(pt.AbortError, match="why"):
        AbortSignal.abort("why").throwIfAborted()


async def test_a_signal_ends_a_promised_timer(clock):
    never = AbortController().signal
    async with pt.open_loop():
        signal = AbortSignal.any([never, AbortSignal.timeout(50)])
        assert await timers_promises.setTimeout(10, "a", signal=signal) == "a"
        assert await timers_promises.setImmediate("b") == "b"
        assert signal.event_names() == []
        for _ in ("later", "already"):
            with pytest.raises(pt.AbortError) as caught:
                await timers_promises.setTimeout(1000, signal=signal)
            assert isinstance(caught.value.__cause__, TimeoutError)
        AbortSignal.timeout(9000)
    assert (now(), never.event_names()) == (50, [])


async def test_a_cancelled_await_lets_go_of_a_timer_with_a_signal(clock):
    signal = AbortController().signal
    async with pt.open_loop():
        with trio.move_on_after(1):
            await timers_promises.setTimeout(60_000, signal=signal)
    assert (now(), signal.event_names()) == (1000, [])


async def test_callbacks_are_error_first_and_come_in_poll(tmp_path):
    async def call(fn, *args):
        promise, resolve, _ = Promise.withResolvers()
        assert fn(*args, lambda *results: resolve((results, pt.current_phase()))) is None
        results, phase = await promise
        assert phase is pt.Phase.POLL
        return results

    folder = tmp_path / "a" / "b"
    async with pt.open_loop():
        assert await call(fs.mkdir, folder, {"recursive": True}) == (None,)
        assert await call(fs.writeFile, folder / "x", "é") == (None,)
        assert await call(fs.appendFile, folder / "x", "!", "utf8") == (None,)
        assert await call(fs.rename, folder / "x", folder / "y") == (None,)
        assert await call(fs.readdir, folder) == (None, ["y"])
        assert await call(fs.readFile, folder / "y") == (None, "é!".encode())
        assert await call(fs.readFile, folder / "y", {"encoding": "utf8"}) == (None, "é!")
        assert await fs.promises.readFile(folder / "y", "utf8") == "é!"
        assert (await call(fs.stat, folder / "y"))[1].st_size == 3
        assert await call(fs.unlink, folder / "y") == (None,)
        error, data = await call(fs.readFile, folder / "y")
        assert (type(error), data) == (FileNotFoundError, None)
        with pytest.raises(TypeError, match=r"use fs\.promises"):
            fs.readFile(folder / "y", "utf8")


async def test_reading_text_replaces_bad_bytes_and_names_an_unsupported_option(tmp_path):
    (tmp_path / "file").write_bytes(b"a\xff")
    async with pt.open_loop():
        assert await fs.promises.readFile(tmp_path / "file", "utf8") == "a\ufffd"
        with pytest.raises(TypeError, match="'flag' is not supported"):
            fs.writeFile(tmp_path / "file", "b", {"flag": "a"}, print)


async def test_only_the_callback_form_takes_a_string_for_a_delay(clock):
    async with pt.open_loop():
        assert node.setTimeout(int, "5").hasRef()
        with pytest.raises(TypeError, match="must be a number"):
            await timers_promises.setTimeout("5")
