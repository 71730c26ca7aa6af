"""Cancelled at any point, a handle leaves no descriptor, zombie or signal handler."""

import signal

import pytest
import trio
from node_peer.rigs import client_context, read_all, server_context
from sizes import size
from systems import PYTHON, SPARE_SIGNAL, has_children, open_descriptors, python_arguments

import phasetrio as pt
from phasetrio import child_process, dgram, events, net, timers
from phasetrio.node import AbortController
from phasetrio.testing import cancel_anywhere, explore

RUNS = size(60, stress=600)
CAT = python_arguments("os.write(1, sys.stdin.buffer.read())")
STAGES = ["listening", "connect", "secure_connect", "spawn", "message", "finish", "end", "exit"]


async def tls(watch):
    server = net.create_server(lambda peer: watch(peer).pipe(peer), ssl_context=server_context())
    await events.once(watch(server).listen(0), "listening")
    client = watch(net.connect(server.address()[1], ssl_context=client_context()))
    assert await read_all(client.end("hello")) == b"hello"
    server.close()


async def streams(watch):
    client, peer = (watch(net.from_stream(trio.SocketStream(s))) for s in trio.socket.socketpair())
    peer.pipe(peer)
    assert await read_all(client.end("hello")) == b"hello"


async def datagrams(watch):
    first, second = (watch(dgram.create_socket("udp4")).unref() for _ in range(2))
    await events.once(first.bind(), "listening")
    second.bind().send("hello", first.address()[1], "peer.test")
    await events.once(first, "message")


async def child(watch):
    cat = watch(child_process.spawn(PYTHON, CAT))
    watch(cat.stdin).end("hello")
    assert await read_all(watch(cat.stdout)) == b"hello"


async def exec_file(watch):
    assert (await child_process.exec_file(PYTHON, CAT, input="hello")).stdout == b"hello"


async def signals(watch):
    heard = trio.Event()
    for _ in range(2):
        pt.on_signal(SPARE_SIGNAL, heard.set)
    signal.raise_signal(SPARE_SIGNAL)
    await heard.wait()


@pytest.fixture(autouse=True)
def _harmless_signal():
    old = signal.signal(SPARE_SIGNAL, lambda *_: None)
    yield
    signal.signal(SPARE_SIGNAL, old)


@pytest.fixture(autouse=True)
def _own_resolver(names):
    """The system's resolver opens files, and an abandoned look-up might be counted as a leak."""
    names["peer.test"] = [("127.0.0.1", 0)]


async def checkpoint_in_each_iteration():
    """A task that is cancelled at its own checkpoints, while a handshake, say, is under way."""
    for _ in range(15):
        await timers.immediate()


def holdings():
    return open_descriptors(), has_children(), signal.getsignal(SPARE_SIGNAL)


@pytest.mark.filterwarnings("ignore::phasetrio.testing.UncontrolledWarning")  # Other processes.
@pytest.mark.parametrize(
    ("job", "stages"),
    [(tls, 5), (streams, 3), (datagrams, 3), (child, 2), (exec_file, 2), (signals, 2)],
)
def test_nothing_is_left_behind(job, stages):
    """`stages` is how many different stories the runs must tell, for the search to count."""

    async def main(rec):
        closes, story = {}, set()

        def watch(handle):
            closes[handle] = []
            for name in STAGES:
                handle.on(name, lambda *_, name=name: story.add(name))
            return handle.on("close", lambda *_: closes[handle].append("close"))

        dgram.create_socket("udp4").close()  # So that the loop has opened its selector.
        before = holdings()
        with cancel_anywhere() as cancel_scope:
            async with pt.open_scope():
                pt.spawn(checkpoint_in_each_iteration)
                await job(watch)
        assert holdings() == before
        assert all(each == ["close"] for each in closes.values())
        rec((cancel_scope.cancelled_caught, *sorted(story)))

    found = explore(main, max_runs=RUNS, max_stall=0)
    assert not found.failures, found
    assert len(found.orders) >= stages, found


def new_server(signal):
    return net.create_server().listen(0, signal=signal)


def new_udp_socket(signal):
    return dgram.create_socket("udp4", signal=signal).bind()


@pytest.mark.parametrize("new_handle", [new_server, new_udp_socket])
@pytest.mark.parametrize("closer", ["scope", "close", "abort"])
async def test_only_a_handle_that_its_scope_closed_keeps_its_address(new_handle, closer):
    controller = AbortController()
    async with pt.open_scope() as scope:
        handle = new_handle(controller.signal)
        await events.once(handle, "listening")
        host, port = handle.address()
        ways = {
            "scope": scope.cancel_scope.cancel,
            "close": handle.close,
            "abort": controller.abort,
        }
        ways[closer]()
    assert handle.address() == ((host, port) if closer == "scope" else None)
