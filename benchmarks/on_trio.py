"""The workloads on plain trio, where it has a way to do them."""

from functools import partial

import trio
from common import CONNECTIONS, MESSAGE, Tally, delays, serve_requests

run = trio.run


async def immediate_chain(count):
    for _ in range(count):
        await trio.lowlevel.checkpoint()
    return count


bystander = await_promise = await_settled = immediate_chain


async def await_spawn(count):
    tally = Tally()

    async def one():
        tally.add()

    for _ in range(count):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(one)
    return tally.done


async def _request():
    async with trio.open_nursery() as nursery:
        nursery.start_soon(trio.sleep, 30)
        await trio.lowlevel.checkpoint()
        nursery.cancel_scope.cancel()


request_open_scope = request_scope_of = partial(serve_requests, _request)
request_open_nursery_no_loop = request_scope_of_no_loop = request_open_scope
request_open_scope_no_loop = request_open_scope


async def timers_fired(count):
    tally = Tally()

    async def timer(delay):
        await trio.sleep(delay)
        tally.add()

    async with trio.open_nursery() as nursery:
        for delay in delays(count):
            nursery.start_soon(timer, delay)
    return tally.done


async def open_scope(count):
    done = 0
    for _ in range(count):
        async with trio.open_nursery():
            done += 1
    return done


async def ping_pong(count):
    tally = Tally()
    rounds = count // CONNECTIONS // 2

    async def bounce(end, serves):
        with end:
            for _ in range(rounds):
                if serves:
                    await end.send(MESSAGE)
                data = await end.recv(64)
                tally.done += 1
                if not serves:
                    await end.send(data)

    async with trio.open_nursery() as nursery:
        for _ in range(CONNECTIONS):
            first, second = trio.socket.socketpair()
            nursery.start_soon(bounce, first, True)
            nursery.start_soon(bounce, second, False)
    return tally.done


async def echo(count):
    tally = Tally()

    async def serve(stream):
        async for data in stream:
            await stream.send_all(data)

    async def client(address):
        async with await trio.open_tcp_stream(*address) as stream:
            for _ in range(count // CONNECTIONS):
                await stream.send_all(MESSAGE)
                data = await stream.receive_some()
                tally.done += data == MESSAGE

    async with trio.open_nursery() as server:
        [listener] = await server.start(partial(trio.serve_tcp, host="127.0.0.1"), serve, 0)
        async with trio.open_nursery() as clients:
            for _ in range(CONNECTIONS):
                clients.start_soon(client, listener.socket.getsockname())
        server.cancel_scope.cancel()
    return tally.done
