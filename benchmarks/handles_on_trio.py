"""The TLS and UDP workloads on plain trio."""

from functools import partial

import trio
from common import CONNECTIONS, MESSAGE, Tally
from handles_common import CLIENT_CONTEXT, SERVER_CONTEXT

run = trio.run


async def tls_echo(count):
    tally = Tally()

    async def serve(stream):
        async for data in stream:
            await stream.send_all(data)

    async def client(address):
        stream = await trio.open_ssl_over_tcp_stream(*address, ssl_context=CLIENT_CONTEXT)
        async with stream:
            for _ in range(count // CONNECTIONS):
                await stream.send_all(MESSAGE)
                data = await stream.receive_some()
                tally.done += data == MESSAGE

    async with trio.open_nursery() as server:
        listen = partial(trio.serve_ssl_over_tcp, host="127.0.0.1")
        [listener] = await server.start(listen, serve, 0, SERVER_CONTEXT)
        async with trio.open_nursery() as clients:
            for _ in range(CONNECTIONS):
                clients.start_soon(client, listener.transport_listener.socket.getsockname())
        server.cancel_scope.cancel()
    return tally.done


async def udp_ping_pong(count):
    tally = Tally()
    rounds = count // CONNECTIONS // 2

    async def bounce(sock, serves_to):
        with sock:
            for _ in range(rounds):
                if serves_to:
                    await sock.sendto(MESSAGE, serves_to)
                data, address = await sock.recvfrom(65536)
                tally.done += 1
                if not serves_to:
                    await sock.sendto(data, address)

    async with trio.open_nursery() as nursery:
        for _ in range(CONNECTIONS):
            first, second = (trio.socket.socket(type=trio.socket.SOCK_DGRAM) for _ in range(2))
            await first.bind(("127.0.0.1", 0))
            await second.bind(("127.0.0.1", 0))
            nursery.start_soon(bounce, first, second.getsockname())
            nursery.start_soon(bounce, second, None)
    return tally.done
