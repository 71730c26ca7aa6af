"""A line-based chat server: heartbeats, idle timeouts, debounced saves, clean shutdown.

    python examples/chat_server.py --port 7000 --history chat.json
    nc 127.0.0.1 7000

`Room` holds all the logic, and knows a client only as an emitter with ``write``, ``end``
and ``destroy``. So a test can drive it on virtual time, with no sockets and no files.
"""

import argparse
import json
import signal
from pathlib import Path

import trio

import phasetrio as pt
from phasetrio import events, fs, net, timers

MAX_LINE = 4096  # Characters.
MAX_UNSENT = 1 << 20  # Bytes that a client may fall behind by.
MAX_HISTORY = 1000  # Messages.
HISTORY_VERSION = 1


class Room:
    """Relays each client's lines to the others. Times are in seconds.

    Args:
        save: Called with the list of messages. It may be async; saves never overlap.
        history: Earlier messages.
        heartbeat: How often clients are sent ``PING``. They may answer ``PONG``.
        idle_timeout: A client that sends no line for this long is dismissed.
        save_delay: The history is saved once the room has been quiet for this long,
        max_save_delay: or this often if it never is.
        grace: How long a dismissed client has to hang up before it is cut off.
    """

    def __init__(
        self,
        save,
        history=(),
        *,
        heartbeat=15,
        idle_timeout=60,
        save_delay=2,
        max_save_delay=10,
        grace=5,
    ):
        self.history = list(history)
        self.members = {}  # Each client's name, until it is dismissed or leaves.
        self._timers = {}  # Each open client's timer: for idleness, and then for grace.
        self._guests = 0
        self._closed = False
        self._idle_timeout = idle_timeout
        self._grace = grace
        self._save = save
        self._saving = trio.Lock()
        self._save_soon = timers.debounce(self._save_now, save_delay, max_wait=max_save_delay)
        self._heartbeat = pt.set_interval(self._broadcast, heartbeat, "PING").unref()

    def join(self, client):
        """Admit a client that emits ``"data"``, with text, and ``"close"``."""
        if self._closed:
            client.destroy()
            return
        self._guests += 1
        name = f"guest{self._guests}"
        self._broadcast(f"* {name} joined")
        self.members[client] = name
        self._timers[client] = pt.set_timeout(self._dismiss, self._idle_timeout, client, "idle")
        unfinished = ""

        def on_data(text):
            nonlocal unfinished
            *lines, unfinished = (unfinished + text).split("\n")
            for line in lines:
                self._hear(client, line.removesuffix("\r"))
            if len(unfinished) > MAX_LINE:
                unfinished = ""
                self._dismiss(client, "line too long")

        client.on("data", on_data)
        client.on("end", lambda: self._leave(client))
        client.on("close", lambda *_: self._forget(client))
        client.write(f"* welcome, {name}\n")

    async def close(self):
        """Say goodbye to everybody, and save what is unsaved."""
        self._closed = True
        self._heartbeat.cancel()
        for client in list(self.members):
            self._dismiss(client, "shutting down")
        await self._save_soon.flush()

    def _hear(self, client, line):
        if client not in self.members:
            return
        self._timers[client].refresh()
        if len(line) > MAX_LINE:
            self._dismiss(client, "line too long")
        elif line and line != "PONG":
            message = f"{self.members[client]}: {line}"
            self.history.append(message)
            del self.history[:-MAX_HISTORY]
            self._broadcast(message, sender=client)
            self._save_soon()

    def _broadcast(self, line, sender=None):
        for client in list(self.members):
            if client is sender:
                continue
            # One client that does not read must not stall the room, nor fill its memory.
            if client.write(line + "\n") is False and client.writable_length > MAX_UNSENT:
                client.destroy()

    def _dismiss(self, client, reason):
        if client in self.members:
            self._leave(client)
            client.end(f"* goodbye: {reason}\n")

    def _leave(self, client):
        if client in self.members:
            name = self.members.pop(client)
            self._timers[client].cancel()
            self._timers[client] = pt.set_timeout(client.destroy, self._grace)
            if not self._closed:
                self._broadcast(f"* {name} left")

    def _forget(self, client):
        self._leave(client)
        self._timers.pop(client).cancel()

    async def _save_now(self):
        async with self._saving:
            await pt.Promise.resolve(self._save(list(self.history)))


async def load_history(path):
    try:
        saved = json.loads(await fs.read_file(path))
    except FileNotFoundError:
        return []
    if not isinstance(saved, dict) or saved.get("version") != HISTORY_VERSION:
        raise ValueError(f"{path} is not a chat history of version {HISTORY_VERSION}")
    return saved["messages"]


async def save_history(path, messages):
    # By way of another file, so that a crash never leaves half a history.
    draft = f"{path}.new"
    await fs.write_file(draft, json.dumps({"version": HISTORY_VERSION, "messages": messages}))
    await fs.rename(draft, path)


async def main(port, path):
    room = Room(lambda messages: save_history(path, messages), await load_history(path))
    server = net.create_server(lambda socket: room.join(socket.set_encoding("utf-8")))
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        await events.once(server.listen(port), "listening")
        print("listening on {}:{}".format(*server.address()), flush=True)
        await anext(signals)
    server.close()
    await room.close()  # The loop then ends by itself, when the last client has gone.


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="A line-based chat server.")
    parser.add_argument("--port", type=int, default=7000)
    parser.add_argument("--history", type=Path, default=Path("chat.json"))
    options = parser.parse_args()
    pt.run(main, options.port, options.history)
