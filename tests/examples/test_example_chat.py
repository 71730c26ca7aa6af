"""examples/chat_server.py, over real sockets."""

import json
import runpy
import signal
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from node_peer.rigs import listening, read_all, until
from systems import SignalledPython

import phasetrio as pt
from phasetrio import net

SCRIPT = Path(__file__).parents[2] / "examples" / "chat_server.py"
Room = runpy.run_path(str(SCRIPT))["Room"]


@contextmanager
def joining(port):
    with socket.create_connection(("127.0.0.1", port), timeout=60) as client:
        with client.makefile("rw", encoding="utf-8") as stream:
            yield client, (line.strip() for line in stream if line != "PING\n")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_chat_then_shut_down_and_save(tmp_path, stop):
    history = tmp_path / "chat.json"
    history.write_text('{"version": 1, "messages": ["earlier"]}')
    command = [SCRIPT, "--port", "0", "--history", history]
    with SignalledPython(command, tmp_path, stdout=subprocess.PIPE) as server:
        try:
            port = int(server.stdout.readline().rpartition(":")[2])
            with joining(port) as (_, first_hears), joining(port) as (second, second_hears):
                assert next(second_hears) == "* welcome, guest2"
                second.sendall("PONG\nhéllo\r\n".encode())
                assert [next(first_hears) for _ in range(3)] == [
                    "* welcome, guest1",
                    "* guest2 joined",
                    "guest2: héllo",
                ]
                server.send(stop)
                assert list(first_hears) == list(second_hears) == ["* goodbye: shutting down"]
            assert server.wait(timeout=60) == 0
        finally:
            server.kill()
    assert json.loads(history.read_text())["messages"] == ["earlier", "guest2: héllo"]


async def open_room(**options):
    saves = []
    room = Room(saves.append, **options)
    server = await listening(lambda client: room.join(client.set_encoding()))
    return room, server, saves


async def test_a_silent_client_gets_heartbeats_and_is_dismissed():
    async with pt.open_loop():
        _, server, _ = await open_room(heartbeat=0.01, idle_timeout=0.1)
        lines = (await read_all(net.connect(server.address()[1]))).decode().splitlines()
    assert (lines[0], set(lines[1:-1])) == ("* welcome, guest1", {"PING"})
    assert lines[-1] == "* goodbye: idle"


async def test_a_client_that_never_hangs_up_is_cut_off():
    async with pt.open_loop():
        room, server, _ = await open_room(grace=0.01)
        client = net.connect(server.address()[1], allow_half_open=True)
        client.write("x" * 5000)
        assert (await read_all(client)).endswith(b"* goodbye: line too long\n")
        await until(lambda: not server.connections)
    assert room.history == []


async def test_a_client_that_never_reads_is_dropped_and_saves_are_merged():
    async with pt.open_loop():
        room, server, saves = await open_room(save_delay=600, max_save_delay=600)
        deaf = net.connect(server.address()[1]).on("error", lambda _: None)
        await until(lambda: room.members)
        talker = net.connect(server.address()[1]).resume()
        await until(lambda: len(room.members) == 2)
        while len(room.members) == 2:
            await pt.Promise(lambda resolve, _: talker.write(("x" * 4000 + "\n") * 50, resolve))
            await pt.Promise(lambda resolve, _: pt.set_immediate(resolve))
        assert list(room.members.values()) == ["guest2"]
        deaf.destroy()
        await room.close()
    assert saves == [room.history]
