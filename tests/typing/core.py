"""Typed use of loops, scopes and promises, the tutorial's included. It is checked, never run."""

import signal
from datetime import timedelta
from typing import Any, Never, assert_type

import outcome
import trio
import trio.testing

import phasetrio as pt
from phasetrio import Promise
from phasetrio.testing import Recorder, advance


def main_script() -> None:
    pt.set_timeout(print, 0, "timer")
    pt.set_immediate(print, "immediate")
    pt.Promise.resolve("promise").then(print)
    pt.next_tick(print, "tick")


def handles() -> None:
    beats: list[str] = []

    def beat() -> None:
        beats.append("beat")
        watchdog.refresh()
        if len(beats) == 3:
            heart.cancel()

    heart = pt.set_interval(beat, 0.01)
    watchdog = pt.set_timeout(print, 0.5, "silence after", beats)
    assert_type(pt.set_timeout(print, timedelta(hours=1), "nobody").unref(), pt.Timeout)
    pt.on_signal(signal.SIGTERM, beats.append, "signal")
    pt.set_timeout(beats.append, 1, 5)  # type: ignore[arg-type]


async def fetch(name: str) -> str:
    await trio.sleep(0.01)
    return name.upper()


async def measure(text: str) -> int:
    return len(text)


async def recover(error: Exception) -> None:
    print(error)


async def async_code() -> str:
    names = await pt.Promise.all([pt.spawn(fetch, "ada"), pt.spawn(fetch, "grace")])
    assert_type(names, list[str])
    await pt.fs.write_file("names.txt", " ".join(names))
    return await pt.fs.read_file("names.txt", encoding="utf-8")


async def inside_a_trio_program() -> None:
    async with pt.open_loop() as loop:
        with trio.move_on_after(0.05):
            async with pt.open_scope() as scope:
                pt.set_interval(lambda: None, 0.01)
                assert_type(scope.spawn(fetch, "ada"), pt.Task[str])
        assert_type(loop.handles(), list[pt.Handle])
    async with pt.open_nursery(on_error=recover) as nursery:
        assert_type(nursery, trio.Nursery)
        assert_type(pt.scope_of(nursery).run(len, "ada"), int)


async def test_a_day_takes_no_time(order: Recorder) -> None:
    pt.set_timeout(order.callback("tomorrow"), 24 * 3600)
    await advance(24 * 3600)


def running() -> None:
    assert_type(pt.run(async_code), str)
    assert_type(pt.run(measure, "ada", startup=0, clock=trio.testing.MockClock()), int)
    assert_type(pt.run(main_script, debug=True), None)
    pt.run(main_script, debgu=True)  # type: ignore[call-overload]
    pt.run(main_script, poll_limit="many")  # type: ignore[call-overload,call-arg]
    pt.open_loop(startup="soon")  # type: ignore[arg-type]


async def promises(task: pt.Task[str], number: Promise[int]) -> None:
    assert_type(await task, str)
    assert_type(task.then(len), Promise[int])
    assert_type(task.then(measure), Promise[int])
    assert_type(task.then(lambda text: text.split()), Promise[list[str]])
    assert_type(task.then(lambda _: number), Promise[int])
    assert_type(task.then(lambda text: pt.spawn(measure, text)), Promise[int])
    assert_type(task.then(measure, recover), Promise[int | None])
    assert_type(task.then(len, recover), Promise[int | None])
    assert_type(task.then(None, recover), Promise[str | None])
    assert_type(task.catch(recover), Promise[str | None])
    assert_type(task.catch(lambda _: 0.5), Promise[str | float])
    assert_type(task.finally_(trio.lowlevel.checkpoint), Promise[str])
    number.then(measure)  # type: ignore[arg-type]

    assert_type(Promise.resolve(), Promise[None])
    assert_type(Promise.resolve(task), Promise[str])
    assert_type(Promise.resolve(fetch("ada")), Promise[str])
    assert_type(Promise.reject(KeyError()), Promise[Never])
    assert_type(Promise.try_(fetch, "ada"), Promise[str])
    assert_type(pt.async_function(fetch)("ada"), Promise[str])
    assert_type(await pt.run_in_thread(len, "ada"), int)

    assert_type(await Promise.all(pt.spawn(fetch, name) for name in "ab"), list[str])
    assert_type(await Promise.all([fetch("ada"), fetch("grace")]), list[str])
    assert_type(await Promise.all([number, task.then(measure)]), list[int])
    assert_type(await Promise.race([task, pt.timers.sleep(1, "late")]), str)
    assert_type(await Promise.any([task, task]), str)
    for result in await Promise.all_settled([task]):
        assert_type(result, outcome.Value[str] | outcome.Error)
    mixed: list[Any] = await Promise.all([task, number, "plain"])
    print(mixed, await Promise.race([task, pt.timers.sleep(1)]))
    assert_type(task.catch(lambda _: number), Promise[str | int])
