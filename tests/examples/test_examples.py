"""The small examples do what they say."""

import re
import runpy
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import httpx
import hypercorn.trio
import pytest
import trio
import trio.testing

import phasetrio as pt
from phasetrio.testing import advance, explore

EXAMPLES = Path(__file__).parents[2] / "examples"


def load(name):
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"{name}.py")))


def output_of(name):
    command = [sys.executable, "-Werror", EXAMPLES / f"{name}.py"]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_classic_order_in_1000_runs_on_the_real_clock(capsys):
    main = load("classic_order").main
    for _ in range(1000):
        pt.run(main)
    assert capsys.readouterr().out.split() == ["5", "3", "4", "1", "2"] * 1000


def test_ticks_and_promises():
    assert output_of("ticks_and_promises").split() == ["1", "3", "2", "4"]


async def test_late_timer(phase_loop, autojump_clock, capsys):
    load("late_timer").main(block=autojump_clock.jump)
    await trio.sleep(1)
    assert capsys.readouterr().out == "The 100 ms timer fired after 200 ms\n"


def test_late_timer_on_the_real_clock():
    # Only a file read slower than the timer, on a stalled machine, could let it fire sooner.
    waits = (int(re.search(r"after (\d+)", output_of("late_timer"))[1]) for _ in range(5))
    assert any(wait >= 200 for wait in waits)


def test_timer_or_immediate():
    in_file, in_main, _either, slow = output_of("timer_or_immediate").splitlines()
    assert in_file == "file callback: immediate first"
    assert in_main == "main script: timer first"
    assert slow == "slow main script, startup=0: timer first"


def test_either_can_win_in_the_main_script_without_startup(capsys):
    race = load("timer_or_immediate").race
    assert explore(lambda rec: race("main")).exhaustive
    assert capsys.readouterr().out == "main: immediate first\nmain: timer first\n"


def test_nursery_timers(clock, capsys, shuffled):
    trio.run(load("nursery_timers").main, clock=clock)
    assert capsys.readouterr().out.splitlines() == [
        *("part 1", "still going", "part 2", "still going", "part 3"),
        "left behind: []",
    ]


@pytest.mark.phasetrio(clock="manual")
async def test_heartbeat_server(phase_loop):
    async with trio.open_nursery() as nursery:
        serve = partial(load("heartbeat_server").serve, heartbeat=4, idle_timeout=10)
        [listener] = await nursery.start(serve, 0)
        quiet, chatty, leaver = [
            await trio.testing.open_stream_to_socket_listener(listener) for _ in range(3)
        ]
        await leaver.aclose()

        await advance(7)
        assert await chatty.receive_some() == b"ping\n"
        await chatty.send_all(b"hello")
        assert await chatty.receive_some() == b"hello"

        await advance(3)
        async with quiet:
            assert b"".join([data async for data in quiet]) == b"ping\n" * 2
        assert [handle.kind for handle in phase_loop.handles()] == ["interval", "timeout"]

        await advance(7)
        async with chatty:
            assert b"".join([data async for data in chatty]) == b"ping\n" * 3
        assert phase_loop.handles() == []
        nursery.cancel_scope.cancel()


async def test_cached_app_under_hypercorn(capsys):
    async def get(path):
        answers.append((await client.get(path)).text)

    answers, stop = [], trio.Event()
    config = hypercorn.Config.from_mapping(bind=["127.0.0.1:0"], errorlog=None)
    serve = partial(hypercorn.trio.serve, shutdown_trigger=stop.wait)
    async with trio.open_nursery() as server:
        [url] = await server.start(serve, load("cached_app").app, config)
        async with httpx.AsyncClient(base_url=url, trust_env=False, timeout=60) as client:
            async with trio.open_nursery() as requests:
                for _ in range(3):
                    requests.start_soon(get, "/ada")
            await get("/ada")
        stop.set()
    assert answers == ["/ADA"] * 4
    assert sorted(capsys.readouterr().out.splitlines()) == ["looked up /ada", "saved 1 keys"]
