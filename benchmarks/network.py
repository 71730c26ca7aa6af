"""Measure the simulated network's CPU time in one explored run, beside loopback's."""

import ssl
import time
import tracemalloc
from contextlib import asynccontextmanager
from functools import partial

import httpx
import hypercorn.trio
import trio

from phasetrio.testing import open_network, open_tcp_relay
from phasetrio.testing._explorer.program import ProgramRunner
from phasetrio.testing._search.chooser import Limits
from phasetrio.testing._search.search import Search
from phasetrio.testing._sources.wrapping import wrapped

REQUEST = bytes(100)
NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # httpx would load certificates for each run.
MEGABYTE = bytes(1_000_000)


async def echo(stream):
    async for data in stream:
        await stream.send_all(data)


async def ask(stream):
    await stream.send_all(REQUEST)
    received = 0
    while received < len(REQUEST):
        received += len(await stream.receive_some())


async def serve_echo(task_status):
    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    task_status.started(listener.socket.getsockname()[1])
    await trio.serve_listeners(echo, [listener])


async def app(scope, receive, send):
    if scope["type"] == "lifespan":
        await receive()
        await send({"type": "lifespan.startup.complete"})
        await trio.sleep_forever()
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": REQUEST})


async def serve_http(task_status):
    config = hypercorn.Config.from_mapping(bind="127.0.0.1:0", errorlog=None, graceful_timeout=0)
    async with trio.open_nursery() as nursery:
        [url] = await nursery.start(partial(hypercorn.trio.serve, app, config))
        task_status.started(httpx.URL(url).port)


@asynccontextmanager
async def simulated(serve=serve_echo):
    async with open_network() as network:
        yield "127.0.0.1", await network.host("main").start(serve)


@asynccontextmanager
async def loopback(serve=serve_echo):
    async with trio.open_nursery() as nursery:
        yield "127.0.0.1", await nursery.start(serve)
        nursery.cancel_scope.cancel()


@asynccontextmanager
async def relayed(serve=serve_echo):
    async with loopback(serve) as (host, port), open_tcp_relay(port) as relay:
        yield host, relay.port


async def requests(open_server, count):
    async with open_server() as address, await trio.open_tcp_stream(*address) as stream:
        for _ in range(count):
            await ask(stream)


async def http_requests(open_server, count):
    client = httpx.AsyncClient(verify=NO_TLS, trust_env=False)
    async with open_server(serve_http) as (host, port), client:
        for _ in range(count):
            await client.get(f"http://{host}:{port}")


async def hosts(count):
    async def node(name):
        async with await trio.open_tcp_stream(name, 80) as stream:
            await ask(stream)

    async with open_network() as network:
        for number in range(count):
            await network.host(f"n{number}").start(trio.serve_tcp, echo, 80)
        for number in range(count):
            network.host(f"n{number}").start_soon(node, f"n{(number + 1) % count}")
        await trio.sleep(1)


async def connections(count):
    async def client(address):
        async with await trio.open_tcp_stream(*address) as stream:
            await ask(stream)

    async with simulated() as address, trio.open_nursery() as nursery:
        for _ in range(count):
            nursery.start_soon(client, address)


async def megabytes(count):
    async def send(stream):
        for _ in range(count):
            await stream.send_all(MEGABYTE)

    async with open_network() as network:
        await network.host("db").start(trio.serve_tcp, send, 80)
        async for _ in await trio.open_tcp_stream("db", 80):
            pass


async def idle_days(count):
    async with simulated() as address, await trio.open_tcp_stream(*address) as stream:
        await ask(stream)
        await trio.sleep(count * 86_400)


def search(program, runs):
    execute = ProgramRunner(program, {}).execute_for_search
    with wrapped():
        for run in Search(execute, Limits(max_stall=0.002), runs, seed=0):
            assert run.error is None, run.error


def cpu_seconds(program, runs=1):
    def once():
        start = time.process_time()
        search(program, runs)
        return (time.process_time() - start) / runs

    return min(once() for _ in range(5))


def peak_bytes(program):
    tracemalloc.start()
    search(program, 1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def print_requests():
    print("| ms for a request and its reply | Simulated | Loopback | Loopback and a relay |")
    print("|---|---|---|---|")
    for name, program, count, runs in [
        ("Echo, in a default run of 1,000", requests, 1000, 1),
        ("Echo, in a search of runs of 10", requests, 10, 40),
        ("httpx and Hypercorn, in a default run of 50", http_requests, 50, 1),
        ("httpx and Hypercorn, in a search of runs of 3", http_requests, 3, 20),
    ]:
        servers = simulated, loopback, relayed
        times = [cpu_seconds(partial(program, each, count), runs) / count for each in servers]
        print(f"| {name} | {' | '.join(f'{each * 1000:.2f}' for each in times)} |", flush=True)


def print_growth():
    print("\n| One run | ms at a tenth of the size | ms | ms at ten times | Peak MB |")
    print("|---|---|---|---|---|")
    for program, size in (hosts, 100), (connections, 1000), (megabytes, 100), (idle_days, 100):
        times = [cpu_seconds(partial(program, count)) for count in (size // 10, size, size * 10)]
        cells = " | ".join(f"{seconds * 1000:,.1f}" for seconds in times)
        peak = peak_bytes(partial(program, size)) / 1e6
        print(f"| {size:,} {program.__name__} | {cells} | {peak:.1f} |", flush=True)


if __name__ == "__main__":
    print_requests()
    print_growth()
