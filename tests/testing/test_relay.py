"""`open_tcp_relay`, and virtual time beside real sockets."""

import socket
from contextlib import suppress
from functools import partial

import pytest
import trio
from systems import hears_resets
from task_races import read_line, relayed

from phasetrio.testing import advance, explore, open_tcp_relay, replay

MESSAGE = bytes(range(30))


async def echo(stream):
    async for data in stream:
        await stream.send_all(data)


def connect(port):
    return trio.open_tcp_stream("127.0.0.1", port)


async def round_trip(rec, message=MESSAGE, **options):
    """Records each read, and at last the time."""
    async with relayed(echo, **options) as port, await connect(port) as stream:
        try:
            await stream.send_all(message)
            await stream.send_eof()
            async for data in stream:
                rec(bytes(data))
        except trio.BrokenResourceError:
            rec("reset")
    rec(trio.current_time())


def test_by_default_bytes_go_straight_on():
    assert replay(partial(round_trip, reset=True), "pt1").labels == [MESSAGE, 0]


async def test_a_large_message_goes_straight_on_outside_the_explorer():
    message, received = MESSAGE * 300_000, bytearray()
    async with relayed(echo) as port, await connect(port) as stream:

        async def send():
            await stream.send_all(message)
            await stream.send_eof()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(send)
            async for data in stream:
                received += data
    assert received == message


@pytest.mark.parametrize("max_delay", [0, 0.05])
def test_bytes_are_split_and_delayed_but_never_lost(max_delay):
    main = partial(round_trip, max_delay=max_delay)
    found = explore(main, max_runs=40, max_stall=0)
    assert (found.failures, found.exhaustive, found.reproducible) == ([], False, True)
    assert {b"".join(order[:-1]) for order in found.orders} == {MESSAGE}
    assert len({len(order) for order in found.orders}) > 2
    assert max_delay <= max(order[-1] for order in found.orders) <= 2 * max_delay
    for order, schedule in list(found.orders.items())[-3:]:
        assert tuple(replay(main, schedule).labels) == order


def test_the_relay_splits_and_resets_only_if_allowed():
    found = explore(partial(round_trip, split=False), max_runs=30)
    assert {order[:-1] for order in found.orders} == {(MESSAGE,)}


@hears_resets
def test_the_relay_can_reset():
    found = explore(partial(round_trip, reset=True), max_runs=40)
    received = [b"".join(order[:-2]) for order in found.orders if "reset" in order]
    assert received
    assert all(map(MESSAGE.startswith, received))
    assert not found.failures


@hears_resets
async def test_a_server_that_refuses_resets_the_client():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        async with open_tcp_relay(unused.getsockname()[1]) as relay:
            with pytest.raises((trio.BrokenResourceError, OSError)):
                async with await connect(relay.port) as stream:
                    await stream.receive_some()


@pytest.mark.phasetrio
async def test_a_client_hears_the_last_words_and_then_that_nobody_listens():
    async def hang_up(stream):
        await stream.send_all(b"bye\n")

    async with relayed(hang_up) as port, await connect(port) as stream:
        assert await read_line(stream) == b"bye\n"
        with pytest.raises(trio.BrokenResourceError):  # noqa: PT012
            for _ in range(10):
                await stream.send_all(b"hello?")
                await trio.sleep(1)


@pytest.mark.phasetrio
async def test_the_relays_exit_closes_everything_and_wraps_no_error(nursery):
    [listener] = await nursery.start(partial(trio.serve_tcp, echo, 0, host="127.0.0.1"))
    with pytest.raises(KeyError):  # noqa: PT012
        async with open_tcp_relay(listener.socket.getsockname()[1]) as relay:
            stream = await connect(relay.port)
            await stream.send_all(b"x\n")
            await read_line(stream)
            raise KeyError
    async with stream:
        assert await stream.receive_some() == b""
    with pytest.raises(OSError, match="failed"):
        await connect(relay.port)


@pytest.mark.parametrize("arguments", [{"port": 0}, {"port": "80"}, {"port": 9, "max_delay": -1}])
async def test_bad_arguments(arguments):
    with pytest.raises(ValueError, match="must be"):
        await open_tcp_relay(**arguments).__aenter__()


@pytest.fixture
def ends():
    """A connection on loopback, with Nagle's algorithm left on."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        client = socket.create_connection(listener.getsockname())
        server, _ = listener.accept()
    with client, server:
        yield trio.socket.from_stdlib_socket(client), trio.socket.from_stdlib_socket(server)


async def answer_pairs(server):
    with suppress(OSError):
        while True:
            await server.recv(1)
            await server.recv(1)
            await server.send(b"!")


async def ask(client):
    for _ in range(60):
        await client.send(b"a")
        await client.send(b"b")
        with trio.fail_after(60):
            await client.recv(1)


on_linux = pytest.mark.skipif(not hasattr(socket, "TCP_QUICKACK"), reason="needs Linux")


@on_linux
@pytest.mark.phasetrio
async def test_virtual_time_waits_for_bytes_that_the_kernel_holds_back(ends, nursery):
    nursery.start_soon(answer_pairs, ends[1])
    await ask(ends[0])
    assert trio.current_time() == 0


@on_linux
async def test_advance_waits_for_bytes_that_the_kernel_holds_back(ends, nursery, mock_clock):
    nursery.start_soon(answer_pairs, ends[1])
    async with trio.open_nursery() as asking:
        asking.start_soon(ask, ends[0])
        await advance(100)
        assert not asking.child_tasks


@pytest.mark.phasetrio(patience=600)
async def test_bytes_that_nobody_reads_hold_nothing(ends):
    with trio.move_on_after(60):
        while True:
            await ends[0].send(bytes(2**20))
    assert trio.current_time() == 60
