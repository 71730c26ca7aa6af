"""`phasetrio.node`."""

import inspect
import math
import subprocess
import sys
import time
from datetime import timedelta

import pytest
import trio
import trio.testing
from systems import uses_unix_sockets

import phasetrio as pt
from phasetrio import events, fs, net, node, timers
from phasetrio.node import AbortController, AbortSignal, Promise, timers_promises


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
    assert emitter.prependListener("x", len).rawListeners("x") == [len, print]
    assert emitter.setMaxListeners(3).getMaxListeners() == 3
    assert emitter.on("y", print).removeAllListeners("x").eventNames() == ["y"]
    async with pt.open_loop():
        promise, resolve, _ = Promise.withResolvers()
        resolve(1)
        results = await Promise.allSettled([promise, Promise(lambda ok, _: ok(2))])
        assert [result.value for result in results] == [1, 2]
        assert isinstance(promise.then(str), Promise)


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


async def test_only_the_callback_form_takes_a_string_for_a_delay(clock):
    async with pt.open_loop():
        assert node.setTimeout(int, "5").hasRef()
        with pytest.raises(TypeError, match="must be a number"):
            await timers_promises.setTimeout("5")


async def test_a_promised_timer_with_a_signal_has_the_other_options_too(clock):
    controller = AbortController()
    async with pt.open_loop():
        assert await timers_promises.setImmediate("a", signal=controller.signal) == "a"
        assert await timers_promises.setTimeout(value="b") == "b"
        with pytest.raises(TypeError, match="must be an AbortSignal"):
            timers_promises.setTimeout(signal=controller)
        late = [timers_promises.setTimeout(9000, ref=False, signal=controller.signal)]
        async with pt.open_scope() as scope:
            scope.cancel_scope.cancel()
            late.append(timers_promises.setTimeout(5, signal=controller.signal))
    assert (now(), controller.signal.event_names()) == (1, [])
    for promise in late:
        with pytest.raises(pt.AbortError):
            await promise


@pytest.mark.parametrize("style", ["dict", "keywords"])
async def test_once_and_on_take_nodes_options(style):
    def call(fn, **options):
        return fn(emitter, "x", options) if style == "dict" else fn(emitter, "x", **options)

    emitter, calls = node.EventEmitter(), []
    emitter.pause, emitter.resume = lambda: calls.append("pause"), lambda: calls.append("resume")
    async with pt.open_loop():
        stream = call(node.on, close=["end"], highWaterMark=1, lowWaterMark=2, signal=None)
        first = node.once(emitter, "x")
        for name in ("x", "x", "end"):
            emitter.emit(name, "got")
        async for args in stream:
            calls += args
        assert (await first, calls) == (["got"], ["pause", "got", "got"])
        with pytest.raises(pt.AbortError):
            await call(node.once, signal=AbortSignal.abort())
        with pytest.raises(TypeError, match="'closes' is not supported"):
            call(node.on, closes=["end"])


async def test_the_clocks_follow_virtual_time(clock):
    date = node.Date.now()
    assert (type(date), node.performance.now()) == (int, 0)
    assert date == pytest.approx(time.time() * 1000, abs=60_000)
    for _ in range(3):
        await trio.sleep(3600.1)
    clock.jump(0.0005)
    assert (node.Date.now() - date, node.performance.now()) == (10_800_300, 10_800_300.5)


def test_real_time_is_the_same_inside_and_outside_a_run():
    def read():
        return node.performance.now(), node.Date.now()

    async def read_inside():
        return read()

    trio.run(read_inside, clock=trio.testing.MockClock())  # Must leave no trace.
    before, inside, after = read(), trio.run(read_inside), read()
    assert 0 < before[0] <= inside[0] <= after[0]
    assert [before[1], inside[1]] == pytest.approx([time.time() * 1000] * 2, abs=60_000)


@pytest.mark.parametrize(
    "arguments",
    [
        lambda port, callback: (port, callback),
        lambda port, callback: (str(port), "127.0.0.1", callback),
        lambda port, callback: ({"port": str(port), "noDelay": True, "host": None}, callback),
    ],
)
async def test_net_takes_nodes_forms(arguments):
    def reply_after_the_end(socket):
        socket.resume().on("end", lambda: node.setImmediate(socket.end, "bye"))

    connected = []
    async with pt.open_loop():
        server = node.net.createServer({"allowHalfOpen": True}, reply_after_the_end).listen(0)
        await node.once(server, "listening")
        port = server.address()[1]
        client = node.net.createConnection(*arguments(port, lambda: connected.append(True)))
        assert ([chunk async for chunk in client.end()], connected) == ([b"bye"], [True])
        assert (type(server), type(client)) == (net.Server, net.Socket)
        server.close()


async def test_net_takes_a_signal():
    async with pt.open_loop():
        server = node.net.createServer().listen(0)
        await node.once(server, "listening")
        signal = AbortSignal.any([AbortSignal.timeout(5)])
        client = node.net.connect({"port": server.address()[1], "signal": signal})
        del signal
        (error,) = await node.once(client, "error")
        server.close()
    assert (type(error), type(error.__cause__)) == (pt.AbortError, TimeoutError)


@uses_unix_sockets
async def test_net_takes_a_path_and_a_timeout_in_milliseconds(tmp_path, monkeypatch, clock):
    monkeypatch.chdir(tmp_path)
    async with pt.open_scope() as scope:
        await node.once(node.net.createServer(lambda _: None).listen(path="s"), "listening")
        await node.once(node.net.connect("s"), "connect")
        start = now()
        await node.once(node.net.connect({"path": "s", "timeout": 50}), "timeout")
        await node.once(node.net.connect(path="s", timeout=20, allowHalfOpen=True), "timeout")
        assert now() - start == 70
        with pytest.raises(TypeError, match="options are a dict"):
            node.net.createServer(5)
        scope.cancel_scope.cancel()


def test_is_ip():
    texts = ["127.0.0.1", "::1", "127.000.0.1", "localhost", 5]
    assert [node.net.isIP(text) for text in texts] == [4, 6, 0, 0, 0]
    assert [node.net.isIPv4("::1"), node.net.isIPv6("::1")] == [False, True]


def test_net_is_loaded_only_when_it_is_used():
    script = """
import sys
from phasetrio import node
assert "phasetrio.net" not in sys.modules and not hasattr(node, "http")
from phasetrio.node import net
assert net is node.net is sys.modules["phasetrio.node.net"]
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=50)


@pytest.mark.parametrize("module", [events, timers, fs, node, node.fs, timers_promises])
def test_every_signature_can_be_read(module):
    """From Python 3.14, `inspect.signature` evaluates annotations that are not strings."""
    public = [getattr(module, name) for name in module.__all__]
    methods = [each for cls in public if inspect.isclass(cls) for each in vars(cls).values()]
    functions = list(filter(inspect.isfunction, public + methods))
    assert all(map(inspect.signature, functions))
    assert functions


@pytest.mark.parametrize(("passed_on", "expected"), [((), "abcd"), (pt.AbortError, "a")])
async def test_a_cancelled_port_starts_its_queued_jobs_unless_it_passes_the_abort_on(
    passed_on, expected
):
    @pt.async_function
    async def worker():
        for name in "abcd":
            try:
                started.append(name)
                await timers_promises.setTimeout(60_000)
            except passed_on:
                raise
            except Exception:
                continue

    started = []
    async with pt.open_scope() as scope:
        worker()
        scope.cancel_scope.cancel()
    assert "".join(started) == expected
