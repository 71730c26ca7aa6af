"""The supervisor example: its logic on virtual time, and the whole of it for real."""

import itertools
import os
import runpy
import signal
import socket
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import trio
from node_peer.rigs import certificate, client_context, read_all, record
from systems import PYTHON, WINDOWS, SignalledPython, python_arguments
from trio.testing import lockstep_stream_pair, memory_stream_pair

import phasetrio as pt
from phasetrio import child_process, events, net, timers
from phasetrio.testing import advance

SCRIPT = Path(__file__).parents[2] / "examples" / "supervisor.py"
example = SimpleNamespace(**runpy.run_path(str(SCRIPT)))


class FakeChild(events.EventEmitter):
    """It crashes after `lifetime`, or ends a millisecond after it is told to stop."""

    pid = 1

    def __init__(self, lifetime):
        super().__init__()
        self.began, self.running = trio.current_time(), True
        self.stdout = self.stderr = events.EventEmitter()
        self.stdout.destroy = lambda: None
        self._ending = pt.set_timeout(self._exit, lifetime, 1, None)

    def stop(self):
        if self.running:
            self._ending.cancel()
            pt.set_timeout(self._exit, 0.001, None, signal.SIGTERM)

    def _exit(self, *status):
        self.running = False
        self.emit("exit", *status)
        pt.set_immediate(self.emit, "close", *status)


def supervise(lifetimes, log=lambda _: None, **timing):
    children, lifetimes = [], iter(lifetimes)

    def start():
        children.append(FakeChild(next(lifetimes)))
        return children[-1]

    return example.Supervisor(start, log, **timing), children


@pytest.mark.phasetrio
async def test_the_delay_doubles_up_to_its_limit_and_starts_over_after_a_long_run():
    supervisor, children = supervise([1, 1, 1, 1, 60, 1, 1000], first_delay=1, max_delay=4)
    await advance(100)
    assert [child.began for child in children] == [0, 2, 5, 10, 15, 76, 79]
    supervisor.stop()
    await events.once(supervisor, "stopped")


@pytest.mark.phasetrio(explore=100)
@pytest.mark.parametrize("when", [1, 1.5], ids=["the crash", "the restart"])
async def test_no_child_outlives_a_stop_that_races_with(when):
    supervisor, children = supervise(itertools.repeat(1), first_delay=0.5)
    stops = record(supervisor, "stopped")
    for _ in range(2):  # An impatient operator.
        pt.set_timeout(supervisor.stop, when)
    await events.once(supervisor, "stopped")
    count = len(children)
    assert not any(child.running for child in children)
    await timers.sleep(100)
    assert (len(children), stops) == (count, ["stopped"])


@pytest.mark.phasetrio(explore=50)
async def test_a_reader_that_joins_during_the_shutdown_gets_the_whole_log():
    log, written = example.Log(), []
    supervisor, _ = supervise([100], lambda data: (written.append(data), log.write(data)))
    supervisor.on("stopped", log.close)
    ours, theirs = memory_stream_pair()
    pt.set_timeout(supervisor.stop, 1)
    pt.set_timeout(lambda: log.add_reader(net.from_stream(ours)), 1.001)
    async with theirs:
        assert await read_all(theirs) == b"".join(written) == b"* ended by signal 15\n* stopped\n"
    await timers.sleep(10)


@pytest.mark.phasetrio
async def test_a_reader_that_never_reads_is_dropped_or_cut_off():
    log = example.Log(grace=5)
    flooded, lingering = (net.from_stream(lockstep_stream_pair()[0]) for _ in range(2))
    log.add_reader(flooded)
    for _ in range(20):
        log.write(bytes(example.MAX_KEPT))
    log.add_reader(lingering)
    assert (flooded.destroyed, lingering.writable_length) == (True, example.MAX_KEPT)
    log.close()
    await events.once(lingering, "close")
    assert trio.current_time() == 5


async def test_a_program_that_cannot_start_is_tried_again(tmp_path):
    lines = []

    def log(line):
        lines.append(line.decode().split()[1])
        if len(lines) == 3:
            supervisor.stop()

    async with pt.open_loop():
        supervisor = example.Supervisor(
            lambda: child_process.spawn(tmp_path / "missing"), log, first_delay=0.001
        )
    assert lines == ["cannot", "restarting", "cannot", "stopped"]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_the_real_thing(stop, tmp_path):
    certificate().private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    crashes_once = (
        "if not os.path.exists('ran'): open('ran', 'w'); sys.exit('crash')\n"
        "print(os.getpid(), flush=True); time.sleep(100)"
    )
    command = [SCRIPT, "--cert", "server.pem", "--port", "0", "--"]
    command += [PYTHON, *python_arguments(crashes_once)]
    with SignalledPython(command, tmp_path, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        try:
            host, port = process.stdout.readline().split()[-1].split(":")
            plain = socket.create_connection((host, int(port)), timeout=60)
            with (
                client_context().wrap_socket(plain, server_hostname=host) as secure,
                secure.makefile() as file,
            ):
                lines = map(str.strip, file)
                *first_run, started, pid = itertools.islice(lines, 6)
                assert first_run[1:] == ["crash", "* exited with 1", "* restarting in 0.5 s"]
                assert started == f"* started as {pid}"
                process.send(stop)
                assert list(lines) == ["* ended by signal 15", "* stopped"]
            assert process.wait(timeout=60) == 0
        finally:
            process.kill()
    if not WINDOWS:  # There, `os.kill` cannot just ask.
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)
