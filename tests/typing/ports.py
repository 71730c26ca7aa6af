"""Typed use of `events`, `timers`, `fs` and `node`. It is checked, and never run."""

import os
from datetime import timedelta
from typing import Any, assert_type

from outcome import Error, Outcome, Value

import phasetrio as pt
from phasetrio import events, fs, net, node, timers


def count(text: str, *, step: int = 1) -> int:
    return len(text) * step


async def save(text: str) -> bool:
    return bool(text)


async def sleeping() -> None:
    assert_type(await timers.sleep(1), None)
    assert_type(await timers.sleep(timedelta(seconds=1), b"value", ref=False), bytes)
    assert_type(await timers.immediate(), None)
    assert_type(timers.immediate([1]), pt.Promise[list[int]])
    async for n in timers.every(1):
        assert_type(n, int)
    timers.sleep("1")  # type: ignore[call-overload]


async def limiting() -> None:
    counted = timers.debounce(count, 1, leading=True, trailing=False, max_wait=5)
    assert_type(counted("text", step=2), None)
    assert_type(counted.flush(), int | None)
    assert_type(await timers.debounce(save, 1).flush(), bool | None)
    saved = timers.throttle(save, 1)
    assert_type(await saved.flush(), bool | None)
    without_a_result_type: timers.Limited[[str]] = saved
    assert_type(without_a_result_type.pending, bool)
    counted(5)  # type: ignore[arg-type]
    saved()  # type: ignore[call-arg]
    timers.throttle(save, 1, max_wait=5)  # type: ignore[call-overload]


class Door(node.EventEmitter):
    pass


async def emitters(door: Door, signal: node.AbortSignal) -> None:
    assert_type(door.on("knock", count).once(events.ERROR_MONITOR, print), Door)
    assert_type(door.addListener("knock", save).setMaxListeners(0), Door)
    assert_type(door.listenerCount("knock"), int)
    assert_type(await events.once(door, "knock", signal=signal), list[Any])
    assert_type(await node.once(door, "knock", {"signal": signal}), list[Any])
    async with events.on(door, "knock", close=["shut"], signal=signal) as knocks:
        async for args in knocks:
            assert_type(args, list[Any])
    assert_type(node.on(door, "knock", {"close": ["shut"]}, highWaterMark=5), events.EventStream)
    door.on("knock", None)  # type: ignore[arg-type]
    events.once("knock", door)  # type: ignore[arg-type]
    events.once(door, "knock", signal=node.AbortController())  # type: ignore[arg-type]
    node.on(door, "knock", {"highWaterMark": "5"})  # type: ignore[arg-type]


def got_text(result: Outcome[str]) -> None: ...


async def files(encoding: str | None) -> None:
    assert_type(await fs.read_file("path"), bytes)
    assert_type(await fs.read_file("path", encoding="utf-8"), str)
    assert_type(await fs.read_file("path", encoding=encoding), str | bytes)
    assert_type(fs.read_file("path", encoding="utf-8", callback=got_text), None)
    assert_type(await fs.stat(b"path"), os.stat_result)
    assert_type(await fs.read_dir("path"), list[str])
    assert_type(await fs.append_file("path", b"data"), None)
    fs.read_file("path", callback=got_text)  # type: ignore[arg-type]
    fs.write_file("path", 5)  # type: ignore[call-overload]


def on_text(error: Exception | None, text: str) -> None: ...


async def nodes_files(signal: node.AbortSignal) -> None:
    promises = node.fs.promises
    assert_type(await promises.readFile("path"), bytes)
    assert_type(await promises.readFile("path", {"signal": signal}), bytes)
    assert_type(await promises.readFile("path", "hex"), str)
    assert_type(await promises.readFile("path", {"encoding": "utf8", "flag": "a+"}), str)
    assert_type(await promises.writeFile("path", "data", {"flag": "wx", "mode": 0o600}), None)
    assert_type(await promises.readdir("path"), list[str])
    node.fs.readFile("path", "utf8", on_text)
    node.fs.readFile("path", lambda error, data: data.decode())
    node.fs.writeFile("path", "data", lambda error: assert_type(error, Exception | None))
    node.fs.stat("path", lambda error, stats: assert_type(stats, os.stat_result))
    node.fs.readFile("path", on_text)  # type: ignore[arg-type]
    promises.mkdir("path", {"recursive": "yes"})  # type: ignore[arg-type]
    node.fs.unlink("path", lambda: None)  # type: ignore[arg-type, misc]


async def nodes_globals(signal: node.AbortSignal) -> None:
    assert_type(node.setTimeout(count, 5, "text"), pt.Timeout)
    node.process.nextTick(count, "text")
    assert_type(await node.timers_promises.setTimeout(5, signal=signal), None)
    assert_type(await node.timers_promises.setTimeout(5, b"value"), bytes)
    assert_type(await node.timers_promises.setImmediate(b"value"), bytes)
    settled = await node.Promise.allSettled([timers.sleep(1, b"value")])
    assert_type(settled, list[Value[bytes] | Error])
    assert_type(await node.Promise.all([timers.sleep(1, b"value")]), list[bytes])
    assert_type((node.performance.now(), node.Date.now()), tuple[float, int])
    signal.addEventListener("abort", lambda event: assert_type(event.target, node.AbortSignal))
    server = node.net.createServer(lambda socket: assert_type(socket, net.Socket))
    assert_type(server, net.Server)
    assert_type(node.net.connect({"port": 80}), node.net.Socket)
    node.setTimeout(count, 5, 5)  # type: ignore[arg-type]
    node.process.nextTick(count, 5)  # type: ignore[arg-type]
