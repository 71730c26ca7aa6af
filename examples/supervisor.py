"""Keeps a program running, serves its log over TLS, and shuts down cleanly on SIGTERM.

    python -m trustme
    python examples/supervisor.py --cert server.pem --key server.key -- vmstat 1
    openssl s_client -quiet -CAfile client.pem -connect 127.0.0.1:7443

`Supervisor` and `Log` know children and readers only by their events and a few methods.
So a test can drive them on virtual time, with no processes and no sockets.
"""

import argparse
import signal
import ssl

import trio

import phasetrio as pt
from phasetrio import child_process, events, net

MAX_KEPT = 1 << 16  # Bytes of the log that a new reader is sent.
MAX_UNSENT = 1 << 20  # Bytes that a reader may fall behind by.


class Log:
    """Sends each reader the recent past, and then whatever is written."""

    def __init__(self, grace=5):
        self._recent = bytearray()
        self._readers = set()
        self._grace = grace
        self._closed = False

    def write(self, data):
        self._recent += data
        del self._recent[:-MAX_KEPT]
        for reader in list(self._readers):
            # One that does not read must not stall the child, nor fill our memory.
            if reader.writable and not reader.write(data) and reader.writable_length > MAX_UNSENT:
                reader.destroy()

    def add_reader(self, reader):
        self._readers.add(reader)
        reader.on("close", lambda _: self._readers.discard(reader))
        reader.resume().write(self._recent)
        if self._closed:
            self._dismiss(reader)

    def close(self):
        """End every reader. One that has not hung up after the grace period is cut off."""
        self._closed = True
        for reader in self._readers:
            self._dismiss(reader)

    def _dismiss(self, reader):
        reader.end()
        pt.set_timeout(reader.destroy, self._grace).unref()


class Supervisor(events.EventEmitter):
    """Starts a child again whenever it ends. Emits ``"stopped"`` once, some time after `stop`.

    Args:
        start: Spawns a child.
        log: Is given the children's output, and a line for each start and end.
        first_delay: Seconds before a restart. It doubles each time,
        max_delay: up to this,
        stable_after: and starts over once a child has lasted this long.
    """

    def __init__(self, start, log, *, first_delay=0.5, max_delay=30, stable_after=10):
        super().__init__()
        self._spawn = start
        self._log = log
        self._first_delay = self._delay = first_delay
        self._max_delay = max_delay
        self._stable_after = stable_after
        self._child = self._restart = None
        self._stopping = False
        self._start()

    def stop(self):
        if self._stopping:
            return
        self._stopping = True
        pt.clear_timeout(self._restart)
        if self._child is None:
            pt.next_tick(self._finish)
        else:
            self._child.stop()

    def _start(self):
        child = self._child = self._spawn()
        began = trio.current_time()
        child.on("spawn", lambda: self._note(f"started as {child.pid}"))
        child.on("error", lambda error: self._note(f"cannot start: {error}"))
        child.on("exit", lambda code, signum: self._on_exit(child, code, signum))
        child.on("close", lambda *_: self._on_close(trio.current_time() - began))
        child.stdout.on("data", self._log)
        child.stderr.on("data", self._log)

    def _on_exit(self, child, code, signum):
        self._note(f"exited with {code}" if signum is None else f"ended by signal {signum}")
        for pipe in (child.stdout, child.stderr):
            # Something that it started may still have them, which would hold back "close".
            pt.set_timeout(pipe.destroy, 1).unref()

    def _on_close(self, lifetime):
        self._child = None
        if self._stopping:
            self._finish()
            return
        if lifetime >= self._stable_after:
            self._delay = self._first_delay
        self._note(f"restarting in {self._delay:g} s")
        self._restart = pt.set_timeout(self._start, self._delay)
        self._delay = min(2 * self._delay, self._max_delay)

    def _finish(self):
        self._note("stopped")
        self.emit("stopped")

    def _note(self, text):
        self._log(f"* {text}\n".encode())


async def main(command, port, ssl_context, **timing):
    def start():
        return child_process.spawn(command[0], command[1:], stdio=["ignore", "pipe", "pipe"])

    log = Log()
    server = net.create_server(log.add_reader, ssl_context=ssl_context)
    await events.once(server.listen(port), "listening")
    supervisor = Supervisor(start, log.write, **timing)
    for signum in (signal.SIGTERM, signal.SIGINT):
        pt.on_signal(signum, supervisor.stop)
    print("serving the log on {}:{}".format(*server.address()), flush=True)
    await events.once(supervisor, "stopped")
    server.close()
    log.close()  # The loop then ends by itself, when the last reader has gone.


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Keep a program running, and serve its log.")
    parser.add_argument("--cert", required=True, help="a PEM file with the server's certificate")
    parser.add_argument("--key", help="its private key, if that is in another file")
    parser.add_argument("--port", type=int, default=7443)
    parser.add_argument("command", nargs="+")
    options = parser.parse_args()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(options.cert, options.key)
    pt.run(main, options.command, options.port, context)
