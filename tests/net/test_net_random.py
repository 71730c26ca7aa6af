"""Random calls from inside random listeners: whatever happens, sockets end properly."""

import random
from collections import Counter

import pytest
import trio.testing
from node_peer.rigs import client_context, server_context
from sizes import size
from systems import open_descriptors

import phasetrio as pt
from phasetrio import net

EVENTS = [
    "connect",
    "ready",
    "secure_connect",
    "data",
    "drain",
    "end",
    "finish",
    "resume",
    "error",
    "close",
]
AT_MOST_ONCE = ["connect", "ready", "secure_connect", "end", "finish", "error", "close"]
SEEDS = size(300, stress=3000)
BIG = bytes(6 << 20)


class Planted(Exception):
    pass


class Program:
    def __init__(self, seed, kind):
        self.kind = kind
        self.random = random.Random(seed)
        self.budget = 25
        self.heard = {}
        self.owed = 0  # Callbacks that have yet to be called.

    def callback(self):
        def answer():
            self.owed -= 1
            self.act()

        self.owed += 1
        return answer

    def plant(self):
        raise Planted

    def act(self):
        if not self.budget or not self.heard:
            return
        self.budget -= 1
        socket = self.random.choice(list(self.heard))
        actions = {
            lambda: socket.write(b"x", self.callback()): 8,
            lambda: socket.write(BIG, self.callback()): 2,
            lambda: socket.end(self.callback()): 4,
            lambda: socket.pause(): 2,
            lambda: socket.resume(): 4,
            lambda: socket.set_encoding(): 1,
            lambda: socket.set_timeout(0.001): 1,
            lambda: socket.unref().ref(): 1,
            lambda: pt.set_immediate(self.act): 6,
            lambda: socket.destroy(): 1,
            lambda: socket.reset_and_destroy(): 1,
            lambda: self.plant(): 2,
            lambda: pt.current_scope().cancel_scope.cancel(): 0.3,
        }
        self.random.choices(list(actions), list(actions.values()))[0]()

    def watch(self, socket):
        heard = self.heard[socket] = []
        for name in EVENTS:
            socket.on(name, lambda *_, name=name: (heard.append(name), self.act()))

    def wind_down(self, iterations):
        if iterations:
            pt.set_immediate(self.wind_down, iterations - 1)
        else:
            pt.current_scope().cancel_scope.cancel()

    def main(self):
        half_open = self.random.random() < 0.5
        if self.kind == "streams":
            for stream in trio.testing.lockstep_stream_pair():
                self.watch(net.from_stream(stream, half_open))
                pt.set_immediate(self.act)
        else:
            ours, theirs = (
                (client_context(), server_context()) if self.kind == "tls" else (None,) * 2
            )
            server = net.create_server(self.watch, allow_half_open=half_open, ssl_context=theirs)
            for _ in range(2):
                server.on(
                    "listening",
                    lambda: self.watch(net.connect(server.address()[1], ssl_context=ours)),
                )
            server.listen(0)
        self.wind_down(30)


@pytest.mark.parametrize(("kind", "share"), [("tcp", 1), ("tls", 0.3), ("streams", 0.5)])
def test_sockets_end_properly(kind, share):
    before = open_descriptors()
    for seed in range(int(SEEDS * share)):
        program, errors = Program(seed, kind), []
        pt.run(program.main, on_error=errors.append)
        assert [error for error in errors if not isinstance(error, Planted)] == [], seed
        assert program.owed == 0, seed
        for heard in program.heard.values():
            counts = Counter(heard)
            assert heard[-1] == "close", seed
            assert all(counts[name] <= 1 for name in AT_MOST_ONCE), seed
            if counts["end"]:
                assert "data" not in heard[heard.index("end") :], seed
        assert open_descriptors() <= before, seed
