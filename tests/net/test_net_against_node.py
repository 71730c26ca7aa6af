"""Real Node, as the peer and as the standard for the order of events."""

import hashlib
import json
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from node_peer import handles, scenarios
from node_peer.rigs import (
    authority,
    certificate,
    client_context,
    listening,
    read_all,
    server_context,
)
from systems import WINDOWS, hears_refused_datagrams, hears_resets, uses_unix_sockets

import phasetrio as pt
from phasetrio import child_process, events, net

NODE = shutil.which("node")
FOLDER = Path(__file__).parents[1] / "node_peer"
HUNDRED_MB = 100_000_000

needs_node = pytest.mark.skipif(NODE is None, reason="Node is not installed")
MARKS = {
    **dict.fromkeys(["listen_on_a_path", "no_such_path", "unix_echo"], uses_unix_sockets),
    "reset": hears_resets,
    "udp_refused": hears_refused_datagrams,
}

# Where one event falls elsewhere among the other socket's. docs/reference/net.md says why.
MOVED = {
    "nobody_reading": "s close cleanly",  # Closes are first in, first out.
    "write_before_a_reset_is_noticed": "s close with error",  # The same.
    "write_inside_end": "s close cleanly",  # Pending runs only at the top of an iteration.
    "half_open": "s close cleanly",  # Before 24, Node read data and FIN in one poll.
}
RENAMED = {"c error ERR_STREAM_WRITE_AFTER_END": "c error EPIPE"}


def marked(names):
    return [pytest.param(name, marks=MARKS.get(name, ())) for name in names]


def ask_node(name, folder):
    """Node has other orders on Windows. We keep to Linux's, so there we use Node 24's recording."""
    if WINDOWS or NODE is None:
        return json.loads((FOLDER / f"{name}.json").read_bytes())
    command = [NODE, FOLDER / f"{name}.js"]
    return json.loads(subprocess.check_output(command, cwd=folder, timeout=100))


@pytest.fixture(scope="module")
def nodes_events(tmp_path_factory):
    return ask_node("scenarios", tmp_path_factory.mktemp("node"))


def test_both_languages_have_the_same_scenarios(nodes_events):
    assert list(nodes_events) == list(scenarios.SCENARIOS)


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("name", marked(scenarios.SCENARIOS))
def test_events_come_in_nodes_order(name, debug, nodes_events, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def comparable(lines):
        lines = [RENAMED.get(line, line) for line in lines]
        servers_side = [line for line in lines if line.startswith("s")]
        return servers_side, [line for line in lines if line != MOVED.get(name)]

    assert nodes_events[name]
    for _ in range(3):  # Trio shuffles its tasks.
        assert comparable(scenarios.run(scenarios.SCENARIOS[name], debug=debug)) == comparable(
            nodes_events[name]
        )


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """A folder with the certificates, for Node to run in."""
    folder = tmp_path_factory.mktemp("keys")
    authority().cert_pem.write_to_path(folder / "authority.pem")
    certificate().private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    return folder


@pytest.fixture(scope="module")
def nodes_handles(keys):
    return ask_node("handles", keys)


def test_both_languages_have_the_same_handles(nodes_handles):
    assert list(nodes_handles) == list(handles.SCENARIOS)


@pytest.mark.parametrize("name", marked(handles.SCENARIOS))
def test_other_handles_have_nodes_order(name, nodes_handles):
    def comparable(lines):
        if name in handles.RACY:  # Only each object's own events have an order.
            return sorted(lines, key=lambda line: line.split()[0])
        return lines

    assert nodes_handles[name]
    for debug in (False, False, True):
        ours = scenarios.run(handles.SCENARIOS[name], debug=debug)
        assert comparable(ours) == comparable(nodes_handles[name])


@needs_node
async def test_a_node_client_is_served_over_tls(keys):
    async with pt.open_loop():
        server = await listening(lambda socket: socket.pipe(socket), ssl_context=server_context())
        args = [FOLDER / "peer.js", "--tls", "send", str(server.address()[1]), "10000000"]
        report = json.loads((await child_process.exec_file(NODE, args, cwd=keys)).stdout)
    assert (report["size"], report["received"]) == (10_000_000, report["sent"])


@needs_node
async def test_a_node_server_is_reached_over_tls(keys):
    message = random.Random(5).randbytes(10_000_000)
    async with pt.open_loop():
        node = child_process.spawn(NODE, [FOLDER / "peer.js", "--tls", "serve"], cwd=keys)
        (port,) = await events.once(node.stdout, "data")
        client = net.connect(int(port), ssl_context=client_context())
        assert await read_all(client.end(message)) == message
    assert node.exit_code == 0


@needs_node
def test_100_mb_from_a_node_client_comes_back_whole():
    async def main():
        server = net.create_server(lambda socket: socket.pipe(socket)).listen(0).unref()
        await events.once(server, "listening")
        command = [NODE, FOLDER / "peer.js", "send", str(server.address()[1]), str(HUNDRED_MB)]
        return await pt.run_in_thread(lambda: subprocess.check_output(command, timeout=100))

    report = json.loads(pt.run(main))
    assert report["size"] == HUNDRED_MB
    assert report["received"] == report["sent"]


@needs_node
def test_100_mb_through_a_proxy_to_a_node_server_comes_back_whole():
    sent, received = hashlib.sha256(), hashlib.sha256()

    async def main(port):
        def relay(socket):
            proxy.close()
            socket.pipe(net.connect(port, allow_half_open=True)).pipe(socket)

        proxy = net.create_server(relay, allow_half_open=True).listen(0)
        await events.once(proxy, "listening")
        client = net.connect(proxy.address()[1]).on("data", received.update)
        generator = random.Random(4)
        for _ in range(1000):
            chunk = generator.randbytes(HUNDRED_MB // 1000)
            sent.update(chunk)
            if not client.write(chunk):
                await events.once(client, "drain")
        return client.end()

    with subprocess.Popen([NODE, FOLDER / "peer.js", "serve"], stdout=subprocess.PIPE) as node:
        try:
            client = pt.run(main, int(node.stdout.readline()))
            assert node.wait(timeout=100) == 0
        finally:
            node.kill()
    assert client.bytes_read == client.bytes_written == HUNDRED_MB
    assert received.digest() == sent.digest()
