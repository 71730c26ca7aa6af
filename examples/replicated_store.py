"""One value, kept on three replicas, in plain trio over UDP. It imports nothing of phasetrio's.

A write waits until a majority has saved it, and a read takes the newest answer of a majority. Any
two majorities share a replica, so a read sees every write that has finished. Each of the three
subclasses at the end breaks that in one way, and `test_replicated_store.py` finds them.
"""

import itertools
import json
import random

import trio

REPLICAS = ["a", "b", "c"]
MAJORITY = 2
PORT = 7000


def udp_socket():
    return trio.socket.socket(type=trio.socket.SOCK_DGRAM)


async def send(sock, message, address):
    await sock.sendto(json.dumps(message).encode(), address)


async def receive(sock):
    data, address = await sock.recvfrom(1024)
    return json.loads(data), address


class Replica:
    """A record is ``[version, value]``. The dict `disk` is all that survives a restart."""

    def __init__(self, disk):
        self.disk = disk
        self.record = disk.get("record", [0, None])

    async def serve(self):
        with udp_socket() as sock:
            await sock.bind(("0.0.0.0", PORT))
            while True:
                request, client = await receive(sock)
                is_newer = "put" in request and request["put"][0] > self.record[0]
                if is_newer:
                    self.record = request["put"]
                reply = {"id": request["id"], "has": self.record}
                if is_newer:
                    await self.save_and_reply(sock, reply, client)
                else:
                    await send(sock, reply, client)

    async def save_and_reply(self, sock, reply, client):
        await self.save()
        await send(sock, reply, client)

    async def save(self):
        await trio.sleep(0.005)
        self.disk["record"] = self.record


class Client:
    """Only one client may write."""

    def __init__(self, sock):
        self.sock = sock
        self.ids = itertools.count(1)

    async def put(self, value):
        version, _ = await self.ask({})
        await self.ask({"put": [version + 1, value]})

    async def get(self):
        _, value = await self.ask({})
        return value

    async def ask(self, request):
        """Send `request` until enough replicas have answered, and return their newest record."""
        request, answers = {"id": next(self.ids), **request}, {}
        attempts = 0
        while len(answers) < self.enough(attempts):
            attempts += 1
            for name in REPLICAS:
                await send(self.sock, request, (name, PORT))
            with trio.move_on_after(random.uniform(0.15, 0.3)):
                while len(answers) < self.enough(attempts):
                    reply, replica = await receive(self.sock)
                    if self.is_answer(reply, request):
                        answers[replica] = reply["has"]
        return max(answers.values(), key=lambda record: record[0])

    def is_answer(self, reply, request):
        return reply["id"] == request["id"]

    def enough(self, attempts):
        return MAJORITY


class TakesAnyReply(Client):
    """A late reply to an earlier request counts towards the majority."""

    def is_answer(self, reply, request):
        return True


class SettlesForOne(Client):
    """It takes replicas that stay silent for dead, though they may only be out of reach."""

    def enough(self, attempts):
        return MAJORITY if attempts < 3 else 1


class RepliesBeforeSaving(Replica):
    """A crash just after the reply loses a write that the client takes as done."""

    async def save_and_reply(self, sock, reply, client):
        await send(sock, reply, client)
        await self.save()
