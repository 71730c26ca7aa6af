"""Measure the simulated network's CPU time in one explored run, beside loopback's."""

import time
import tracemalloc
from contextlib import asynccontextmanager
from functools import partial

import trio

from phasetrio.testing import open_network, open_tcp_relay
from phasetrio.testing._explorer.program import ProgramRunner
from phasetrio.testing._search.chooser import Limits
from phasetrio.testing._search.search import Search
from phasetrio.testing._sources.wrapping import wrapped

REQUEST = bytes(100)
MEGABYTE = bytes(1_000_000)


async def echo(stream):
    async for data in stream:
        await stream.send_all(data)


async def ask(stream):
    await stream.send_all(REQUEST)
    received = 0
    while received < len(REQUEST):
        received += len(await stream.receive_some())


@asynccontextmanager
async def simulated():
    async with open_network() as network:
        await network.host("db").start(trio.serve_tcp, echo, 80)
        yield "db", 80


@asynccontextmanager
async def loopback():
    async with trio.open_nursery() as nursery:
        [listener] = await nursery.start(partial(trio.serve_tcp, echo, 0, host="127.0.0.1"))
        yield listener.socket.getsockname()
        nursery.cancel_scope.cancel()


@asynccontextmanager
async def relayed():
    async with loopback() as (host, port), open_tcp_relay(port) as relay:
        yield host, relay.port


async def requests(open_server, count):
    async with open_server() as address, await trio.open_tcp_stream(*address) as stream:
        for _ in range(count):
            await ask(stream)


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
    print("| µs for a request and its reply | Default run of 1,000 | Search of 50 runs of 20 |")
    print("|---|---|---|")
    for server in simulated, loopback, relayed:
        alone = cpu_seconds(partial(requests, server, 1000)) / 1000
        searched = cpu_seconds(partial(requests, server, 20), runs=50) / 20
        print(f"| {server.__name__} | {alone * 1e6:.0f} | {searched * 1e6:.0f} |", flush=True)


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
