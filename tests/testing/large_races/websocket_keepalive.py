"""A watchdog compares the last ping with the last pong, though the pong may still be on its way.

It then drops a healthy connection. It needs the ping's timer and the watchdog's, 1 ms apart, to
expire together, and an ordering: the check, well behind by default, lands between ping and pong.
https://github.com/websocket-client/websocket-client/issues/327
"""

import trio

from .busy import busy_app, io

PING_INTERVAL, PING_TIMEOUT = 1, 0.4
POLL = 21


class Socket:
    def __init__(self):
        self.to_peer, self.at_peer = trio.open_memory_channel(16)
        self.to_client, self.at_client = trio.open_memory_channel(16)

    async def run_peer(self):
        async with self.to_client:
            async for kind, body in self.at_peer:
                await self.to_client.send(("pong" if kind == "ping" else kind, body))


class WebSocket:
    def __init__(self, socket):
        self.socket = socket
        self.opened = self.last_ping = self.last_pong = trio.current_time()
        self.messages = []

    async def read(self):
        async for kind, body in self.socket.at_client:
            if kind == "pong":
                self.last_pong = trio.current_time()
            else:
                self.messages.append(body)

    async def keep_alive(self):
        await trio.sleep_until(self.opened + PING_INTERVAL)
        self.last_ping = trio.current_time()
        await self.socket.to_peer.send(("ping", ""))

    def is_silent(self):
        return self.last_ping - self.last_pong > PING_TIMEOUT

    async def watch(self):
        for check in range(1, 4):
            await trio.sleep_until(self.opened + 0.001 + check / 2)
            await io(POLL)
            if self.is_silent():
                raise TimeoutError("the peer did not answer a ping")

    async def chat(self, name):
        for line in range(3):
            await io(3)
            await self.socket.to_peer.send(("text", f"{name} {line}"))
            await trio.sleep(0.3)


async def main(cls=WebSocket):
    socket = Socket()
    async with busy_app(15), trio.open_nursery() as background:
        websocket = cls(socket)
        background.start_soon(socket.run_peer)
        background.start_soon(websocket.read)
        async with socket.to_peer, trio.open_nursery() as nursery:
            nursery.start_soon(websocket.keep_alive)
            nursery.start_soon(websocket.watch)
            nursery.start_soon(websocket.chat, "ann")
            nursery.start_soon(websocket.chat, "bob")
    assert len(websocket.messages) == 6


async def broken():
    await main()


class MendedWebSocket(WebSocket):
    def is_silent(self):
        overdue = trio.current_time() - self.last_ping > PING_TIMEOUT
        return overdue and self.last_pong < self.last_ping


async def mended():
    await main(MendedWebSocket)
