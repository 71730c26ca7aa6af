"""Sockets where the selector has no descriptor, so that each waits in trio, as on Windows."""

import selectors

import pytest
import trio
from core_support import PassCounter, raises_flat
from node_peer import handles, scenarios
from node_peer.rigs import connected_pair, listening, read_all, tls_pair, until
from systems import WINDOWS, allow_descriptors, open_descriptors
from trio.testing import wait_all_tasks_blocked

import phasetrio as pt
from phasetrio import events, net
from phasetrio._system import descriptors

SCENARIOS = scenarios.SCENARIOS | handles.SCENARIOS
USUAL_SELECTOR = selectors.DefaultSelector


@pytest.fixture(autouse=True, params=["select"] if WINDOWS else ["poll", "select"])
def selector(request, monkeypatch):
    monkeypatch.setattr(selectors, "DefaultSelector", selectors.SelectSelector)
    if request.param == "select":
        monkeypatch.delattr(selectors, "PollSelector", raising=False)
    return request.param


@pytest.mark.posix("it compares with epoll or kqueue")
@pytest.mark.parametrize("name", [name for name in SCENARIOS if name not in handles.RACY])
def test_events_come_in_the_usual_order(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    orders = [scenarios.run(SCENARIOS[name]) for _ in range(3)]
    monkeypatch.setattr(selectors, "DefaultSelector", USUAL_SELECTOR)
    assert orders == [scenarios.run(SCENARIOS[name])] * 3


async def test_a_server_has_1000_connections(selector, monkeypatch):
    count = 1000
    if selector == "select" and not WINDOWS:  # Here, `select` takes no number above 1023.
        count = 200
        monkeypatch.setattr(descriptors, "_MOST_FOR_SELECT", 64)
    before = open_descriptors()
    with allow_descriptors(2 * count + 500):
        async with pt.open_loop():
            server = await listening(lambda socket: socket.pipe(socket))
            clients = []
            while len(clients) < count:
                clients.extend(net.connect(server.address()[1]) for _ in range(100))
                await until(lambda: server.connections == len(clients))
            for n, client in enumerate(clients):
                client.end(str(n))
            replies = [await read_all(client) for client in clients]
    assert replies == [str(n).encode() for n in range(count)]
    assert open_descriptors() == before


@pytest.mark.parametrize("pair", [connected_pair, tls_pair])
async def test_a_sleeping_loop_wakes_to_read_and_to_write(pair):
    message = bytes(range(256)) * 40_000
    async with pt.open_loop():
        client, accepted = await pair()
        client.end(message)
        await wait_all_tasks_blocked()
        assert client.writable_length
        assert await read_all(accepted) == message
        client.resume()


async def test_idle_sockets_keep_nobody_awake():
    counter = PassCounter()
    async with pt.open_nursery() as nursery:
        client, accepted = await connected_pair()
        client.write("unread" * 100_000)
        await until(lambda: accepted.readable_length >= 65536)
        await wait_all_tasks_blocked()
        trio.lowlevel.add_instrument(counter)
        await trio.sleep(0.05)
        nursery.cancel_scope.cancel()
    assert counter.passes < 40


async def test_a_socket_that_other_code_closes_fails_its_scope():
    with raises_flat(trio.ClosedResourceError):
        async with pt.open_loop():
            client, _ = await connected_pair()
            await wait_all_tasks_blocked()
            trio.lowlevel.notify_closing(client._sock)
            await events.once(client, "close")


@pytest.mark.parametrize("busy", [False, True])
async def test_poll_does_not_ask_about_every_idle_socket(busy, monkeypatch):
    kind = type(descriptors.open_stateless_selector())

    def select(self, timeout, real=kind.select):
        asked.append(len(self.get_map()))
        return real(self, timeout)

    asked = []
    async with pt.open_nursery() as nursery:
        pairs = [await connected_pair() for _ in range(100)]
        await wait_all_tasks_blocked()
        monkeypatch.setattr(kind, "select", select)
        if busy:
            pt.on_idle(int)
        for client, accepted in pairs[::20]:
            client.write("x")
            assert await events.once(accepted, "data") == [b"x"]
        nursery.cancel_scope.cancel()
    assert 0 < max(asked) < 80
