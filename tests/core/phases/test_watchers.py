"""Watchers, and the rules of the poll phase."""

import contextlib
import os
import socket

import pytest
import trio
from core_support import Log, PassCounter, nothing, raises_flat, sockets
from systems import WINDOWS
from trio.testing import wait_all_tasks_blocked

import phasetrio as pt


async def test_readiness_wakes_a_sleeping_loop(shuffled):
    log = Log()
    with sockets() as (reader, writer):
        async with pt.open_loop():
            watcher = pt.watch_readable(reader, lambda: log((reader.recv(1), pt.current_phase())))
            for data in (b"a", b"bc"):
                await wait_all_tasks_blocked()
                writer.send(data)
            await wait_all_tasks_blocked()
            watcher.close()
        assert reader.fileno() != -1
    assert log == [(data, pt.Phase.POLL) for data in (b"a", b"b", b"c")]


async def test_one_socket_both_ways(shuffled):
    def writable():
        log("writable")
        writing.close()
        peer.send(b"x")

    log = Log()
    with sockets() as (sock, peer):
        async with pt.open_loop():
            reading = pt.watch_readable(sock.fileno(), lambda: (log("readable"), reading.close()))
            writing = pt.watch_writable(sock, writable)
    assert log == ["writable", "readable"]


@pytest.mark.parametrize(
    ("limit", "polls"), [(1024, ["abcde"] * 3), (2, ["ab", "cd", "ea"]), (1, ["a", "b", "c"])]
)
async def test_order_and_poll_limit(limit, polls, shuffled):
    served = {}

    def serve(label):
        served[loop.iteration] = served.get(loop.iteration, "") + label

    def check():
        if loop.iteration == 3:
            loop.root_scope.cancel_scope.cancel()
        pt.set_immediate(check)

    with contextlib.ExitStack() as stack:
        readers = [stack.enter_context(sockets(ready=True))[0] for _ in range(5)]
        async with pt.open_loop(poll_limit=limit) as loop:
            for label, reader in zip("abcde", reversed(readers), strict=True):
                pt.watch_readable(reader, serve, label)
            pt.set_immediate(check)
    assert list(served.values()) == polls


async def test_a_closed_watcher_is_skipped_in_the_same_poll():
    def close_both():
        first.close()
        second.close()

    log = Log()
    with sockets(ready=True) as (a, _), sockets(ready=True) as (b, _):
        async with pt.open_loop():
            first = pt.watch_readable(a, close_both)
            second = pt.watch_readable(b, log, "second", on_close=lambda: log("closed"))
    assert log == ["closed"]


async def test_an_async_callback_is_not_started_again_while_it_runs(clock):
    async def read():
        await trio.sleep(1)
        log.timed(reader.recv(1))
        if len(log) == 2:
            watcher.close()

    log = Log()
    with sockets(ready=True) as (reader, writer):
        writer.send(b"y")
        async with pt.open_loop():
            watcher = pt.watch_readable(reader, read)
    assert log == [(b"x", 1000), (b"y", 2000)]


async def test_what_cannot_be_watched(tmp_path):
    with sockets() as (reader, closed), (tmp_path / "file").open("w") as file:
        closed.close()
        async with pt.open_loop() as loop:
            with pytest.raises(ValueError, match="regular file"):
                pt.watch_readable(file, nothing)
            with pytest.raises(ValueError, match="it is closed"):
                pt.watch_readable(closed, nothing)
            with pytest.raises(TypeError, match="fileno"):
                pt.watch_readable("path", nothing)
            with pytest.raises(TypeError, match=r"close callback .* is async"):
                pt.watch_readable(reader, nothing, on_close=trio.sleep_forever)
            first = pt.watch_readable(reader, nothing).unref()
            with pytest.raises(trio.BusyResourceError, match="already watched"):
                pt.watch_readable(reader, nothing)
            assert loop.handles() == [first]


async def test_a_descriptor_that_a_task_already_waits_on():
    with sockets() as (reader, _), raises_flat(trio.BusyResourceError):
        async with pt.open_loop():
            pt.spawn(trio.lowlevel.wait_readable, reader)
            await wait_all_tasks_blocked()
            pt.watch_readable(reader, nothing)


@pytest.mark.parametrize(
    "by_number",
    [False, pytest.param(True, marks=pytest.mark.posix("only there has a socket an inode"))],
)
@pytest.mark.parametrize("asleep", [False, True])
async def test_a_reused_number_never_calls_the_old_callback(by_number, asleep, shuffled):
    log = Log()
    async with pt.open_loop():
        with sockets() as (old, _):
            number = old.fileno()
            source = number if by_number else old
            pt.watch_readable(source, log, "old", on_close=lambda: log("old closed"))
            if asleep:
                await wait_all_tasks_blocked()
        with sockets(ready=True) as (new, _):
            assert new.fileno() == number
            watcher = pt.watch_readable(new, lambda: (log("new"), watcher.close()))
            await wait_all_tasks_blocked()
    assert log == ["new", "old closed"]


async def test_notify_closing_closes_the_watcher(shuffled):
    log = Log()
    reader, writer = trio.socket.socketpair()
    with reader, writer:
        async with pt.open_loop():
            pt.watch_readable(reader, log, "ready", on_close=lambda: log("closed"))
            await wait_all_tasks_blocked()
            reader.close()
    assert log == ["closed"]


@pytest.mark.parametrize("passes", range(3))
async def test_a_callback_that_closes_its_socket_closes_its_watcher(passes, shuffled):
    log = Log()
    with sockets() as (reader, writer), trio.fail_after(30):
        async with pt.open_loop():
            pt.watch_readable(reader, reader.close, on_close=lambda: log("closed"))
            pt.on_idle(nothing).unref()
            for _ in range(passes):
                await trio.lowlevel.checkpoint()
            pt.set_pending(writer.send, b"x")
    assert log == ["closed"]


async def test_closing_a_socket_before_its_two_watchers_is_no_error(shuffled):
    with sockets() as (sock, _):
        sock.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            while True:
                sock.send(bytes(65536))
        async with pt.open_loop():
            watchers = [pt.watch_readable(sock, nothing), pt.watch_writable(sock, nothing)]
            await wait_all_tasks_blocked()
            sock.close()
            for watcher in watchers:
                watcher.close()
    assert not any(watcher.active for watcher in watchers)


@pytest.mark.posix("Windows cannot watch a pipe")
async def test_the_end_of_a_pipe_is_readable():
    log = Log()
    reader, writer = os.pipe()
    async with pt.open_loop():
        watcher = pt.watch_readable(
            reader,
            lambda: (log(os.read(reader, 1)), watcher.close()),
            on_close=lambda: os.close(reader),
        )
        pt.set_immediate(os.close, writer)
    assert log == [b""]


async def test_reconnecting_on_close_ends_under_cancellation():
    def connect():
        log("connect")
        pt.watch_readable(reader, nothing, on_close=lambda: pt.next_tick(connect))

    log = Log()
    with sockets() as (reader, _):
        async with pt.open_scope() as scope:
            connect()
            scope.cancel_scope.cancel()
    assert log == ["connect"] * 2


async def test_a_plain_task_gets_its_close_callback_in_any_phase(shuffled):
    closed = Log()
    with sockets() as (reader, _):
        async with pt.open_scope() as scope:
            scope.cancel_scope.cancel()
            for number in range(20):
                pt.watch_readable(reader, nothing, on_close=lambda n=number: closed(n))
                await trio.lowlevel.cancel_shielded_checkpoint()
    assert closed == list(range(20))


@pytest.mark.parametrize(
    "reused", [False, pytest.param(True, marks=pytest.mark.posix("it uses dup2"))]
)
async def test_a_closed_descriptor_with_a_duplicate_keeps_nobody_awake(reused):
    log, counter = Log(), PassCounter()
    with sockets(ready=True) as (reader, _), reader.dup(), sockets() as (quiet, _):
        async with pt.open_loop() as loop:
            pt.net.create_server().listen(0)
            number = reader.fileno()
            pt.watch_readable(reader, reader.close)
            await pt.timers.immediate()
            if reused:
                with socket.socket(fileno=os.dup2(quiet.fileno(), number)) as namesake:
                    watcher = pt.watch_readable(namesake, log, "not ready")
                    await pt.timers.sleep(0.002)
                    watcher.close()
            trio.lowlevel.add_instrument(counter)
            await trio.sleep(0.05)
            loop.root_scope.cancel_scope.cancel()
    assert log == []
    assert counter.passes < 40


@pytest.mark.skipif(not WINDOWS, reason="about Windows")
async def test_windows_refuses_to_watch_a_pipe():
    pipe = os.pipe()
    async with pt.open_loop():
        for end in pipe:
            with pytest.raises(ValueError, match="Windows can watch nothing else"):
                pt.watch_readable(end, nothing)
            os.close(end)
