"""The simulated network outside the explorer: hosts, latency, partitions, crashes and misuse."""

import errno
import math
import socket
import threading
from datetime import timedelta
from ipaddress import ip_address

import pytest
import trio
import trio.testing
from network_support import ask, echo, is_silent, on, serve, udp_socket
from sizes import size
from systems import uses_unix_sockets

import phasetrio as pt
from phasetrio.testing import advance, any_moment, open_network


@pytest.fixture
async def network(shuffled):
    async with open_network((1, 5)) as network:
        yield network


def error_code(error):
    while not isinstance(error, OSError) or error.errno is None:
        error = error.exceptions[0] if isinstance(error, ExceptionGroup) else error.__cause__
    return error.errno


async def code_of(async_fn, *args):
    with pytest.raises((OSError, trio.BrokenResourceError)) as caught:
        await async_fn(*args)
    return error_code(caught.value)


# Hosts


async def test_a_connection_and_each_delivery_take_the_lower_latency(autojump_clock, network):
    await serve(network.host("db"))
    stream = await trio.open_tcp_stream("db", 80)
    assert trio.current_time() == 1
    await stream.send_all(b"hello")
    assert await stream.receive_some() == b"hello"
    assert trio.current_time() == 3


async def test_each_host_has_its_own_address_and_ports(autojump_clock, network):
    async def tell(stream):
        await stream.receive_some()
        addresses = stream.socket.getsockname()[0], stream.socket.getpeername()[0]
        await stream.send_all(" ".join(addresses).encode())

    main, *hosts = map(network.host, ["main", "a", "B", "bücher"])
    assert network.host("b") is hosts[1]
    assert len({host.address for host in [main, *hosts]}) == 4
    for host in hosts:
        await serve(host, tell)
    for host in hosts:
        assert ip_address(host.address).is_loopback
        for name in host.name, host.name.upper(), host.address:
            assert await ask(name) == f"{host.address} {main.address}".encode()
        assert await trio.socket.getnameinfo((host.address, 80), socket.NI_NUMERICSERV) == (
            host.name,
            "80",
        )


async def test_loopback_is_reached_only_from_its_own_host(autojump_clock, network):
    db = network.host("db")
    await serve(db, host="127.0.0.1")
    assert await on(db, ask, "localhost") == b"x"
    for name in "db", "127.0.0.1":
        assert await code_of(ask, name) == errno.ECONNREFUSED
    with pytest.raises(ConnectionRefusedError, match="That port of 'db' is bound only to 127"):
        await trio.socket.socket().connect(("db", 80))


async def test_a_connected_datagram_socket_shares_a_port(autojump_clock, network):
    general, particular = [trio.socket.socket(type=socket.SOCK_DGRAM) for _ in range(2)]
    for sock in general, particular:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        await sock.bind(("0.0.0.0", 53))
    await particular.connect(("main", 1))
    for port, receiver in (1, particular), (2, general):
        await (await udp_socket(port)).sendto(b"long", ("main", 53))
        assert (await receiver.recvmsg(1))[:3] == (b"l", [], socket.MSG_TRUNC)


async def test_a_task_stays_on_the_host_that_started_it(autojump_clock, network, nursery):
    async def start_elsewhere():
        await nursery.start(trio.serve_tcp, echo, 80)

    await on(network.host("db"), start_elsewhere)
    assert await ask("db") == b"x"


async def test_a_connection_beyond_the_backlog_waits_for_an_accept(autojump_clock, network):
    [listener] = await trio.open_tcp_listeners(80, backlog=1)
    streams = [await trio.open_tcp_stream("main", 80) for _ in range(2)]
    assert await is_silent(trio.open_tcp_stream, "main", 80)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(trio.open_tcp_stream, "main", 80)
        await trio.sleep(10)
        accepted = await listener.accept()
    assert accepted.socket.getpeername() == streams[0].socket.getsockname()


async def test_buffers_are_bounded(autojump_clock, network):
    [_listener] = await trio.open_tcp_listeners(80)
    stream = await trio.open_tcp_stream("main", 80)
    await stream.send_all(bytes(2**20))
    assert await is_silent(stream.send_all, b"x")

    receiver, sender, count = await udp_socket(80), await udp_socket(), 0
    for _ in range(100):
        await sender.sendto(bytes(60_000), ("main", 80))
    while not await is_silent(receiver.recv, 1):
        count += 1
    assert count == 9


async def test_it_works_on_the_real_clock():
    async with open_network() as network:
        await serve(network.host("db"))
        assert await ask("db", bytes(900_000)) == bytes(900_000)


@pytest.mark.phasetrio
async def test_it_works_when_time_is_moved_by_hand(mock_clock):
    replies = []

    async def client():
        replies.append(await ask("db"))

    async with open_network(timedelta(seconds=1)) as network:
        await serve(network.host("db"))
        network.host("web").start_soon(client)
        await advance(2.9)
        assert not replies
        await advance(0.1)
        assert replies == [b"x"]


async def test_an_idle_network_takes_no_steps(autojump_clock):
    class CountSteps(trio.abc.Instrument):
        steps = 0

        def before_task_step(self, task):
            self.steps += 1

    async with open_network() as network:
        await serve(network.host("db"))
        stream = await trio.open_tcp_stream("db", 80)
        network.partition(["db"], ["main"])
        await stream.send_all(b"held")
        await trio.sleep(1)
        trio.lowlevel.add_instrument(counter := CountSteps())
        await trio.sleep(86_000)
        assert counter.steps == 1


async def test_many_hosts_and_connections(autojump_clock):
    replies, count = [], size(300, stress=10_000)

    async def client(number):
        replies.append(await ask(f"n{number % 100}", b"%d" % number))

    async with open_network() as network:
        for number in range(100):
            await serve(network.host(f"n{number}"))
        async with trio.open_nursery() as nursery:
            for number in range(count):
                nursery.start_soon(client, number)
    assert sorted(map(int, replies)) == list(range(count))


async def test_any_moment_takes_all_of_its_time_by_default(autojump_clock):
    await any_moment(5)
    with trio.testing.assert_checkpoints():
        await any_moment(0)
    assert trio.current_time() == 5


# Partitions


async def test_a_partition_holds_bytes_back_until_it_heals(autojump_clock, network):
    await serve(network.host("db"))
    stream = await trio.open_tcp_stream("db", 80)
    await stream.send_all(b"on the way, ")
    network.partition(["db"], ["main"])
    await trio.sleep(0.5)
    await stream.send_all(b"later, ")
    assert await is_silent(stream.receive_some)
    network.heal()
    healed = trio.current_time()
    await stream.send_all(b"after")
    await stream.send_eof()
    assert b"".join([chunk async for chunk in stream]) == b"on the way, later, after"
    assert trio.current_time() == healed + 2


async def test_a_partition_that_comes_back_holds_them_again(autojump_clock, network):
    await serve(network.host("db"))
    stream = await trio.open_tcp_stream("db", 80)
    for letter in b"abc":
        network.partition(["db"], ["main"])
        await stream.send_all(bytes([letter]))
        assert await is_silent(stream.receive_some)
        network.heal()
        await trio.sleep(0.5)
    assert await stream.receive_some() == b"abc"


async def test_a_partition_holds_a_connection_attempt(autojump_clock, network):
    db = network.host("db")
    await serve(db)
    network.partition([db], ["main"])
    async with trio.open_nursery() as nursery:
        nursery.start_soon(trio.open_tcp_stream, "db", 80)
        await trio.sleep(50)
        network.heal()
    assert trio.current_time() == 51


async def test_a_partition_drops_datagrams(autojump_clock, network):
    receiver, sender = await on(network.host("db"), udp_socket, 53), await udp_socket()
    await sender.sendto(b"on the way", ("db", 53))
    network.partition(["db"], ["main"])
    await trio.sleep(2)
    await sender.sendto(b"during", ("db", 53))
    network.heal()
    await sender.sendto(b"after", ("db", 53))
    assert await receiver.recvfrom(100) == (
        b"after",
        (network.host("main").address, sender.getsockname()[1]),
    )
    assert await is_silent(receiver.recv, 100)


async def test_partitions_add_up_and_spare_other_hosts(autojump_clock, network):
    a, b, c, d = hosts = [network.host(name) for name in "abcd"]
    for host in hosts:
        await serve(host)
    network.partition(["a", "b"], ["c"])
    network.partition(["a"], ["d"], [])
    cut = {(x, y) for x in hosts for y in hosts if await on(x, is_silent, ask, y.name)}
    assert cut == {(a, c), (c, a), (b, c), (c, b), (a, d), (d, a)}


# Crashes


async def test_a_crashed_host_cannot_say_goodbye_even_after_a_restart(autojump_clock, network):
    db, done = network.host("db"), []

    async def handler(stream):
        try:
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(10)
                await stream.send_all(bytes(5_000_000))
                await stream.aclose()
                await (await trio.open_tcp_stream("main", 80)).send_all(b"bye")
                await (await udp_socket(53)).sendto(b"bye", ("main", 53))
                done.append(True)

    [listener], datagrams = await trio.open_tcp_listeners(80), await udp_socket(53)
    await serve(db, handler)
    stream = await trio.open_tcp_stream("db", 80)
    await trio.sleep(1)
    db.crash()
    await serve(db)
    assert await is_silent(stream.receive_some)
    assert done
    assert await is_silent(listener.accept)
    assert await is_silent(datagrams.recv, 10)
    await on(db, udp_socket, 53)
    assert await ask("db") == b"x"


@pytest.mark.parametrize("restart", [False, True])
async def test_a_peer_that_writes_gets_a_reset(autojump_clock, network, restart):
    db = network.host("db")
    await serve(db)
    stream = await trio.open_tcp_stream("db", 80)
    db.crash()
    db.crash()
    assert await code_of(ask, "db") == errno.ECONNREFUSED
    if restart:
        await serve(db)
    await stream.send_all(b"x")
    assert await code_of(stream.receive_some) == errno.ECONNRESET
    assert await code_of(stream.send_all, b"x") == errno.EPIPE


async def test_a_peer_that_waits_for_room_gets_a_reset(autojump_clock, network):
    async def crash_later(stream):
        await trio.sleep(10)
        network.host("db").crash()

    await serve(network.host("db"), crash_later)
    stream = await trio.open_tcp_stream("db", 80)
    assert await code_of(stream.send_all, bytes(5_000_000)) == errno.ECONNRESET


async def test_what_was_sent_before_a_crash_arrives(autojump_clock, network):
    async def reply_and_crash(stream):
        await stream.send_all(b"last words")
        network.host("db").crash()

    await serve(network.host("db"), reply_and_crash)
    stream = await trio.open_tcp_stream("db", 80)
    assert await stream.receive_some() == b"last words"
    assert await is_silent(stream.receive_some)


async def test_a_crash_cancels_a_task_that_has_yet_to_start(autojump_clock, network):
    db, ended = network.host("db"), trio.Event()

    async def task():
        try:
            await trio.sleep_forever()
        finally:
            ended.set()

    db.start_soon(task)
    db.crash()
    assert not await is_silent(ended.wait)


async def test_start_says_that_the_host_crashed(autojump_clock, network):
    async def crash(task_status):
        network.host("db").crash()
        await trio.sleep_forever()

    with pytest.raises(RuntimeError, match="'db' crashed while the task was starting"):
        await network.host("db").start(crash)


# Leaving the block


async def test_an_error_of_a_hosts_task_leaves_the_block(autojump_clock):
    async def fail():
        raise KeyError("lost")

    with pytest.RaisesGroup(KeyError):
        async with open_network() as network:
            network.host("db").start_soon(fail)
            await trio.sleep_forever()


async def test_the_block_can_be_cancelled(autojump_clock):
    with trio.move_on_after(5) as scope:
        async with open_network() as network:
            await serve(network.host("db"))
            await (await trio.open_tcp_stream("db", 80)).receive_some()
    assert scope.cancelled_caught


@pytest.mark.parametrize("timeout", [3, math.inf])
async def test_leaving_does_not_wait_for_ever_for_a_shielded_read(autojump_clock, timeout):
    async def handler(stream):
        try:
            await trio.sleep_forever()
        finally:
            network.host("db").start_soon(trio.sleep_forever)
            with trio.move_on_after(timeout, shield=True):
                await stream.receive_some()

    async with open_network(1) as network:
        await serve(network.host("db"), handler)
        await trio.open_tcp_stream("db", 80)
        await trio.sleep(1)
    assert trio.current_time() == (5 if timeout == 3 else 2)


async def test_an_error_is_not_lost_behind_a_shielded_read(autojump_clock):
    async def client():
        stream = await trio.open_tcp_stream("db", 80)
        try:
            raise KeyError
        finally:
            with trio.CancelScope(shield=True):
                await stream.receive_some()

    with pytest.RaisesGroup(KeyError):
        async with open_network(1) as network:
            await serve(network.host("db"))
            network.host("web").start_soon(client)
            await trio.sleep(5)


@pytest.mark.parametrize("fails", [False, True])
async def test_real_sockets_work_again_afterwards(nursery, fails):
    original, raised = trio.socket.from_stdlib_socket, False
    try:
        async with open_network() as network:
            await serve(network.host("db"))
            if fails:
                raise KeyError
    except KeyError:
        raised = True
    assert raised == fails
    assert trio.socket.from_stdlib_socket is original
    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    nursery.start_soon(trio.serve_listeners, echo, [listener])
    address = listener.socket.getsockname()
    (await trio.to_thread.run_sync(socket.create_connection, address)).close()
    assert await ask("localhost", port=address[1]) == b"x"


async def test_earlier_hooks_are_put_back():
    factory, resolver = object(), object()
    trio.socket.set_custom_socket_factory(factory)
    trio.socket.set_custom_hostname_resolver(resolver)
    async with open_network():
        pass
    assert trio.socket.set_custom_socket_factory(None) is factory
    assert trio.socket.set_custom_hostname_resolver(None) is resolver


async def test_a_run_in_another_thread_keeps_real_sockets():
    async def other_run():
        with trio.socket.from_stdlib_socket(socket.socket()) as one, trio.socket.socket() as two:
            seen.append(repr([one, two]))

    seen = []
    async with open_network():
        thread = threading.Thread(target=trio.run, args=[other_run])
        thread.start()
        thread.join()
    assert "simulated" not in seen[0]


# Misuse


async def test_nothing_can_be_used_once_the_network_has_closed(autojump_clock):
    async def read():
        with pytest.raises(trio.ClosedResourceError, match="simulated network"):
            await stream.receive_some()

    async with trio.open_nursery() as nursery:
        async with open_network() as network:
            db = network.host("db")
            await serve(db)
            stream, datagrams = await trio.open_tcp_stream("db", 80), await udp_socket()
            nursery.start_soon(read)
            await trio.sleep(1)
    for call, *args in [
        [stream.send_all, b"x"],
        [stream.receive_some],
        [stream.send_eof],
        [stream.wait_send_all_might_not_block],
        [datagrams.sendto, b"x", ("db", 1)],
    ]:
        with pytest.raises(trio.ClosedResourceError, match="simulated network whose block has"):
            await call(*args)
    await stream.aclose()
    for call in db.crash, network.heal, lambda: network.host("a"), lambda: db.start_soon(read):
        with pytest.raises(RuntimeError, match="network has closed"):
            call()


@pytest.mark.parametrize(
    "latency", [(2, 1), (-1, 1), (0, math.inf), (math.nan, 1), (1, 2, 3), (), "12", None, (0, "1")]
)
async def test_a_bad_latency(latency):
    with pytest.raises((ValueError, TypeError), match="latency must be the least and the most"):
        async with open_network(latency):
            pass


@pytest.mark.parametrize("within", [-1, math.inf])
async def test_a_bad_time_for_any_moment(within):
    with pytest.raises(ValueError, match="within must be finite"):
        await any_moment(within)


async def test_a_bad_partition_changes_nothing(autojump_clock, network):
    await serve(network.host("db"))
    with pytest.raises(ValueError, match=r"no host 'bd'\. Its hosts are main, db"):
        network.partition(["main"], ["db", "bd"])
    with pytest.raises(ValueError, match="db is on two"):
        network.partition(["main", "db"], ["db"])
    for groups in ["db", "main"], [["db"]], []:
        with pytest.raises(TypeError, match="two or more lists of hosts"):
            network.partition(*groups)
    assert await ask("db") == b"x"


async def test_other_misuse(autojump_clock, network):
    for name in "", "localhost", "1", "10.0.0.1", "a..b":
        with pytest.raises(ValueError, match="cannot be the name of a host"):
            network.host(name)
    with pytest.raises(TypeError, match="loss must be True or False"):
        async with open_network(loss=0.1):
            pass
    with pytest.raises(TypeError, match="must be a string"):
        network.host(1)
    with pytest.raises(RuntimeError, match="'main' cannot crash"):
        network.host("main").crash()
    with pytest.raises(RuntimeError, match="already has a simulated network"):
        async with open_network():
            pass
    with pytest.raises(TypeError, match="a host runs an async function"):
        await network.host("db").start(lambda task_status: None)


async def test_what_the_network_cannot_carry(autojump_clock, network):
    with pytest.raises(socket.gaierror, match="no host 'bd'"):
        await ask("bd")
    with trio.socket.socket() as sock:
        with pytest.raises(OSError, match=r"no host of the simulated network is at 127\.9\.9\.9"):
            await sock.connect(("127.9.9.9", 80))
        with pytest.raises(OSError, match="the address of the simulated host 'main' is"):
            await sock.bind((network.host("db").address, 80))
        with pytest.raises(OSError, match="no real descriptor"):
            sock.dup()
        async with pt.open_scope():
            with pytest.raises(ValueError, match="simulated"):
                pt.watch_readable(sock, print)
    with pytest.raises(OSError, match="has no IPv6") as caught:
        trio.socket.socket(socket.AF_INET6)
    assert caught.value.errno == errno.EAFNOSUPPORT
    with pytest.raises(OSError, match="only TCP and UDP"):
        trio.socket.socket(type=socket.SOCK_RAW)
    one, other = socket.socketpair()
    with one, other, pytest.raises(OSError, match="cannot join the simulated network"):
        trio.socket.from_stdlib_socket(one)


@uses_unix_sockets
async def test_unix_sockets_are_refused(autojump_clock, network, tmp_path):
    with pytest.raises(OSError, match="no IPv6 or Unix sockets"):
        await trio.open_unix_socket(tmp_path / "socket")
    async with pt.open_scope():
        with pytest.raises(OSError, match="no IPv6 or Unix sockets"):
            await pt.events.once(pt.net.create_server().listen(path=tmp_path / "s"), "listening")
