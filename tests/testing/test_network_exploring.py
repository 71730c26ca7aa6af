"""What the explorer varies on a simulated network, and how it reports it."""

import re
from contextlib import suppress
from functools import partial
from itertools import permutations

import pytest
import trio
from network_support import ask, is_silent, on, serve, udp_socket

import phasetrio as pt
from phasetrio.testing import (
    StuckError,
    any_moment,
    cancel_anywhere,
    explore,
    open_network,
    replay,
)


def all_orders(main, **options):
    found = explore(main, **options)
    assert not found.failures, found.failures[0].details
    assert found.exhaustive, found
    for order, schedule in list(found.orders.items())[::7]:
        assert tuple(replay(main, schedule).labels) == order
    return set(found.orders)


async def connected(network):
    [listener] = await on(network.host("db"), trio.open_tcp_listeners, 80)
    return await trio.open_tcp_stream("db", 80), await listener.accept()


def test_a_request_and_its_reply_are_searched_to_the_end():
    async def main(record):
        async with open_network() as network:
            await serve(network.host("db"))
            with trio.fail_after(5):
                async with await trio.open_tcp_stream("db", 80) as stream:
                    await stream.send_all(b"x")
                    await stream.receive_some()
            record(round(trio.current_time(), 6))

    delays = 0.001, 0.0255, 0.05
    assert all_orders(main) == {(round(0.001 + a + b, 6),) for a in delays for b in delays}


def test_a_search_of_net_is_exhaustive_too():
    async def server():
        pt.net.create_server(lambda each: each.pipe(each)).listen(80, "0.0.0.0")

    async def main(record):
        async with open_network((1, 3)) as network:
            network.host("db").start_soon(server)
            await trio.sleep(1)
            client = pt.net.connect(80, "db")
            client.write(b"x")
            await pt.events.once(client, "data")
            record(round(trio.current_time()))

    assert all_orders(main) == {(time,) for time in range(4, 9)}


@pytest.mark.parametrize("latency", [0, 1, (1, 2)])
def test_a_write_is_split_at_each_place_and_after_every_byte(latency):
    async def main(record):
        async with open_network(latency) as network:
            client, server = await connected(network)
            await client.send_all(b"abcd")
            while len(b"".join(record.labels)) < 4:
                record(await server.receive_some())

    ways = {b" ".join(order) for order in all_orders(main)}
    assert ways == {b"abcd", b"a bcd", b"ab cd", b"abc d", b"a b c d"}


def test_a_read_after_the_longest_delay_gets_all_of_a_write():
    async def main(record):
        async with open_network((1, 2)) as network:
            client, server = await connected(network)
            await client.send_all(b"abcd")
            await trio.sleep(3)
            record(await server.receive_some())

    assert all_orders(main) == {(b"abcd",)}


def test_bytes_keep_their_order_and_their_bounds_under_every_fault_but_a_reset():
    writes = [bytes([n]) * length for n, length in enumerate([1, 5, 100, 3, 70_000, 2])]

    async def main():
        async with open_network((1, 4), loss=True) as network:
            client, server = await connected(network)
            received, sent_at = b"", []

            async def write():
                for data in writes:
                    sent_at.append(trio.current_time())
                    await client.send_all(data)
                    await trio.sleep(0.7)
                await client.aclose()

            network.host("main").start_soon(write)
            async for chunk in server:
                received += chunk
                for number in set(chunk):
                    assert 1 - 1e-9 <= trio.current_time() - sent_at[number] <= 4 + 1e-9
            assert received == b"".join(writes)

    assert not explore(main, max_runs=150, max_stall=0).failures


@pytest.mark.parametrize("reset", [False, True])
def test_connections_are_reset_only_if_asked(reset):
    async def main(record):
        async with open_network(1, split=False, reset=reset) as network:
            client, server = await connected(network)
            try:
                await client.send_all(b"request")
                record(await server.receive_some())
                await server.send_all(b"reply")
                record(await client.receive_some())
            except trio.BrokenResourceError as error:
                record(type(error.__cause__))
                await trio.sleep(1)
                for stream in client, server:
                    with pytest.raises(trio.BrokenResourceError):
                        await stream.send_all(b"x")

    broken = {(ConnectionResetError,), (b"request", ConnectionResetError)} if reset else set()
    assert all_orders(main) == {(b"request", b"reply"), *broken}


async def datagrams(messages, loss, record):
    async with open_network((1, 3), loss=loss) as network:
        receiver, sender = await on(network.host("db"), udp_socket, 53), await udp_socket()
        for message in messages:
            await sender.sendto(message.encode(), ("db", 53))
        with trio.move_on_after(10):
            while True:
                record((await receiver.recv(10)).decode())


def test_datagrams_overtake_each_other():
    assert all_orders(partial(datagrams, "abc", False)) == set(permutations("abc"))


def test_datagrams_are_lost_or_repeated_only_if_asked():
    orders = {"".join(order) for order in all_orders(partial(datagrams, "ab", True))}
    assert orders >= {"", "a", "b", "ab", "ba", "aab", "aba", "bba", "abab"}
    assert max(order.count("a") for order in orders) == 2


def test_an_arrival_races_with_a_timer_that_is_close():
    async def main(delay, record):
        async def work(name):
            record(f"{name} reads")
            await trio.lowlevel.checkpoint()
            record(f"{name} writes")

        async def timer():
            await trio.sleep(delay)
            await work("timer")

        async with open_network(1) as network, trio.open_nursery() as nursery:
            receiver = await on(network.host("db"), udp_socket, 53)
            await (await udp_socket()).sendto(b"", (network.host("db").address, 53))
            nursery.start_soon(timer)
            await receiver.recv(1)
            await work("message")

    for delay in 0.999, 1, 1.001:
        orders = all_orders(partial(main, delay))
        assert {order[:2] for order in orders} >= {
            ("timer reads", "message reads"),
            ("message reads", "timer reads"),
        }
    assert len(all_orders(partial(main, 1.1))) == 1


def test_a_callback_timer_that_is_close_to_an_arrival_is_tried_both_ways():
    async def main(delay, record):
        async with open_network(1), pt.open_scope():
            sock = pt.dgram.create_socket("udp4", lambda *_: (record("message"), sock.close()))
            sock.bind(53).send(b"", 53)
            pt.set_timeout(record, delay, "timer")

    assert set(explore(partial(main, 0.999)).orders) == {("message", "timer"), ("timer", "message")}
    assert all_orders(partial(main, 0.9)) == {("timer", "message")}
    assert all_orders(partial(main, 1.1)) == {("message", "timer")}


def test_any_moment_tries_the_quarters_and_each_time_that_all_tasks_sleep():
    async def main(record):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.sleep, 0.3)
            await any_moment(4)
            record(round(trio.current_time(), 6))

    assert all_orders(main) == {(0,), (0.3,), (1,), (2,), (3,), (4,)}


def test_a_crash_is_tried_in_a_short_window():
    async def main():
        disk = []

        async def handler(stream):
            await stream.send_all(b"k")
            await trio.sleep(0.01)
            disk.append("saved")

        async def crash():
            await any_moment(100)
            network.host("db").crash()

        async with open_network(1) as network:
            await serve(network.host("db"), handler)
            network.host("main").start_soon(crash)
            await trio.sleep(7)
            reply = None
            with trio.move_on_after(5):
                try:
                    reply = await (await trio.open_tcp_stream("db", 80)).receive_some()
                except OSError:
                    return
            assert disk or not reply

    [failure] = explore(main).failures
    assert "`any_moment` returned after 8 s of 100 s" in failure.explanation
    assert re.search(r"8 s +db +crashed", failure.details)


@pytest.mark.parametrize("bug", ["replies first", "saves first"])
def test_with_lag_a_crash_is_tried_between_two_steps(bug):
    async def main(record):
        disk = []

        async def handler(stream):
            await trio.sleep(1)
            if bug == "saves first":
                disk.append("saved")
                await trio.lowlevel.checkpoint()
            await stream.send_all(b"k")
            disk.append("saved")
            await trio.sleep_forever()

        async def crash():
            await any_moment(10)
            network.host("db").crash()

        async with open_network(1) as network:
            await serve(network.host("db"), handler)
            stream = await trio.open_tcp_stream("db", 80)
            network.host("main").start_soon(crash)
            record(
                await is_silent(stream.receive_some),
            )
            record(bool(disk))

    found = explore(main, max_lag=1, max_runs=150)
    order = (True, True) if bug == "saves first" else (False, False)
    assert tuple(replay(main, found.orders[order]).labels) == order


def test_with_lag_a_reply_can_come_while_the_sender_is_still_stepping():
    async def main():
        waiting_for = set()

        async def read():
            assert await stream.receive_some() in waiting_for

        async with open_network() as network, trio.open_nursery() as nursery:
            await serve(network.host("db"))
            stream = await trio.open_tcp_stream("db", 80)
            await trio.sleep(1)
            nursery.start_soon(read)
            await stream.send_all(b"1")
            for _ in range(8):
                await trio.lowlevel.checkpoint()
            waiting_for.add(b"1")

    assert "up to an arrival" in explore(main, max_lag=1, max_failures=1).failures[0].details


def test_a_writer_that_never_stops_hears_of_a_reset():
    async def main(record):
        async with open_network(1, split=False, reset=True) as network:
            client, _ = await connected(network)
            with trio.move_on_after(5), suppress(trio.BrokenResourceError):
                while True:
                    await client.send_all(bytes(400_000))
            record(trio.current_time())

    assert all_orders(main) == {(2,), (6,)}


def test_a_test_that_waits_among_heartbeats_is_named():
    async def heartbeat():
        for _ in range(10**9):
            await trio.sleep(1)

    async def main():
        async with open_network() as network:
            network.host("db").start_soon(heartbeat)
            network.partition(["db"], ["main"])
            await trio.open_tcp_stream("db", 80)

    with pytest.raises(StuckError, match=r"The test itself is still waiting:\s+\S* ?main, at"):
        replay(main, "pt1", max_iterations=100)


def test_the_clean_up_of_crashed_tasks_does_not_multiply_the_runs():
    async def main(count):
        async with open_network() as network:
            for number in range(count):
                await serve(network.host(f"n{number}"))
                await trio.sleep(1)

    assert [explore(partial(main, count)).runs for count in (1, 4)] == [2, 2**4]


def test_cancelling_anywhere_leaves_the_network_in_order():
    async def main():
        with cancel_anywhere():
            async with open_network(1) as network:
                await serve(network.host("db"))
                assert await ask("db") == b"x"
        async with open_network(1) as network:
            await serve(network.host("db"))
            with cancel_anywhere():
                await ask("db")
            assert await ask("db") == b"x"

    found = explore(main, max_runs=200, max_lag=2)
    assert not found.failures, found.failures[0].details


def test_waiting_for_a_silent_peer_is_a_deadlock_at_once():
    async def main():
        async with open_network() as network:
            client, _ = await connected(network)
            network.partition(["db"], ["main"])
            await client.send_all(b"x")
            await client.receive_some()

    [failure] = explore(main, max_failures=1).failures
    assert isinstance(failure.error, StuckError)
    assert "nothing can wake one" in failure.details
    assert "b'x': held by the partition, still on its way at the end" in failure.details


async def late_reply():
    async with open_network((1, 5), split=False) as network:
        db = network.host("db")
        await serve(db)
        stream = await trio.open_tcp_stream("db", 80)
        network.partition(["db"], ["main"])
        await stream.send_all(b"<b>ping</b>")
        await trio.sleep(2)
        network.heal()
        await stream.receive_some()
        db.crash()
        await serve(db)
        await stream.send_all(b"anyone?")
        assert trio.current_time() < 12.9


def test_the_details_tell_what_the_network_did():
    [failure] = explore(late_reply).failures
    choices, story = failure.details.split("\n\n")[1:3]
    assert re.search(r"`echo` on db at network_support.py:\d+ in `echo`: b'<b>ping</b>' ", choices)
    assert "from db to main took 5000 ms in place of 1000 ms" in choices
    assert [" ".join(line.split()) for line in story.splitlines()] == [
        "What happened on the network:",
        "0 s main:20001 -> db:80 connect: connected at 1 s",
        "1 s partition db | main",
        "1 s main:20001 -> db:80 b'<b>ping</b>': held by the partition, delayed, arrived at 8 s",
        "3 s partition healed",
        "8 s db:80 -> main:20001 b'<b>ping</b>': delayed, arrived at 13 s",
        "13 s db crashed",
        "13 s db restarted",
        "13 s main:20001 -> db:80 b'anyone?': still on its way at the end",
    ]
    with pytest.raises(AssertionError):
        replay(late_reply, failure.schedule)


def test_a_long_story_keeps_its_faults_and_its_end():
    async def main():
        async with open_network(1) as network:
            sender, _ = await udp_socket(), network.host("db")
            for number in range(1000):
                await sender.sendto(b"%d" % number, ("db", 53))
                if number == 100:
                    network.partition(["db"], ["main"])
                if number == 900:
                    network.host("db").crash()
            raise KeyError

    details = explore(main, max_runs=1).failures[0].details
    assert len(details.splitlines()) < 70
    assert all(words in details for words in ["db | main", "crashed", "b'999'", " more\n"])


def test_a_trace_shows_the_host_of_each_step_and_callback(clock):
    def on_connection(connection):
        connection.end()

    async def server():
        async with pt.open_scope():
            pt.net.create_server(on_connection).listen(80, "0.0.0.0")

    async def never_waits():
        pass

    async def main():
        async with open_network() as network:
            network.host("db").start_soon(server)
            network.host("web").start_soon(never_waits)
            await trio.sleep(1)
            await trio.open_tcp_stream("db", 80)
            await trio.sleep(1)

    with pt.trace.record(tasks=True) as trace:
        trio.run(main, clock=clock)
    hosts = {(event.name.rpartition(".")[2], event.host) for event in trace.events}
    assert hosts >= {("server", "db"), ("on_connection", "db"), ("never_waits", "web")}
    assert {host for name, host in hosts if name == "main"} == {"main"}
    assert "on_connection on db" in trace.format()


@pytest.mark.parametrize("runner", ["trio", "anyio", "plain"])
def test_the_flag_explores_a_network_under_each_runner(pytester, runner):
    body = """
        async with open_network((0.001, 0.2)) as network:
            with trio.socket.socket(type=trio.socket.SOCK_DGRAM) as sock:
                await sock.bind(("0.0.0.0", 53))
                await sock.sendto(b"ping", ("main", 53))
                start = trio.current_time()
                await sock.recv(10)
                is_virtual = isinstance(trio.lowlevel.current_clock(), trio.testing.MockClock)
                assert not is_virtual or trio.current_time() < start + 0.15
    """
    mark = "" if runner == "plain" else f"@pytest.mark.{runner}"
    pytester.makepyfile(f"""
    import pytest, trio, trio.testing
    from phasetrio.testing import open_network

    @pytest.fixture
    def anyio_backend():
        return "trio"

    {mark}
    async def {"main" if runner == "plain" else "test_it"}():{body}
    {"def test_it(): trio.run(main)" if runner == "plain" else ""}
    """)
    result = pytester.runpytest_subprocess("-p", "no:asyncio", "--phasetrio-explore=20")
    result.assert_outcomes(failed=1)
    assert "b'ping' from main to main took" in result.stdout.str()
