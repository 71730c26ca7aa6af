"""An HTTP/2 client takes a stream's number a step before it queues to write the headers.

A later request that gets through that step first makes the server see the numbers go down.
It needs one ordering: a request must lag in that window until a rival, well behind, has passed it.
https://github.com/joedevivo/chatterbox/issues/136
"""

import trio

from .busy import busy_app, io

LOOKUPS = {"/users": 2, "/orders": 14, "/stock": 26}


class Server:
    def __init__(self):
        self.highest = 0
        self.streams = {}

    async def receive_headers(self, stream_id, path):
        await io(1)
        if stream_id <= self.highest:
            raise ConnectionError(f"protocol error: stream {stream_id} after {self.highest}")
        self.highest = stream_id
        self.streams[stream_id] = path

    async def respond(self, stream_id):
        await io(3)
        return f"200 {self.streams.pop(stream_id)}"


class Connection:
    def __init__(self, server, metrics):
        self.server = server
        self.metrics = metrics
        self.next_id = 1
        self.events = []
        self.write_lock = trio.StrictFIFOLock()
        self.slots = trio.Semaphore(8)

    def new_stream(self):
        stream_id = self.next_id
        self.next_id += 2
        return stream_id

    async def trace(self, event):
        await io(1)
        self.events.append(event)

    async def open_stream(self, path):
        stream_id = self.new_stream()
        await self.trace(f"opening {path}")
        async with self.write_lock:
            await self.server.receive_headers(stream_id, path)
        return stream_id

    async def request(self, path):
        async with self.slots:
            stream_id = await self.open_stream(path)
            self.metrics.bump("requests")
            return await self.server.respond(stream_id)


async def fetch(connection, path, lookup):
    await io(lookup)
    assert await connection.request(path) == f"200 {path}"
    await io(3)


async def main(cls=Connection):
    async with busy_app(14) as app:
        connection = cls(Server(), app.metrics)
        await fetch(connection, "/login", 0)
        async with trio.open_nursery() as nursery:
            for path, lookup in LOOKUPS.items():
                nursery.start_soon(fetch, connection, path, lookup)
        await fetch(connection, "/logout", 0)
        assert not connection.server.streams


async def broken():
    await main()


class MendedConnection(Connection):
    async def open_stream(self, path):
        await self.trace(f"opening {path}")
        async with self.write_lock:
            stream_id = self.new_stream()
            await self.server.receive_headers(stream_id, path)
        return stream_id


async def mended():
    await main(MendedConnection)
