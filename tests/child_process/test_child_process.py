"""Children, and `exec_file`."""

import errno
import os
import signal
import socket
import subprocess
import threading
import time
from signal import SIGINT, SIGTERM

import pytest
import trio
from node_peer.rigs import read_all, record, until
from systems import PYTHON, SIGKILL, WINDOWS, has_children, open_descriptors, python_arguments

import phasetrio as pt
from phasetrio import Phase, events, timers
from phasetrio.child_process import MaxBufferError, exec_file, spawn
from phasetrio.node import AbortController

CAT = "while data := os.read(0, 65536): os.write(1, data)"
SLEEP = "time.sleep(100)"
READY = f"os.write(1, b'ready'); {SLEEP}"
STUBBORN = f"import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN); {READY}"
ENDS_THE_STUBBORN = SIGTERM if WINDOWS else SIGKILL  # Windows does not ask first.


@pytest.fixture(autouse=True)
def _nothing_left_behind():
    before = open_descriptors()
    yield
    assert (has_children(), open_descriptors() <= before) == (False, True)


def python(script, *args, **options):
    return spawn(PYTHON, python_arguments(script, *args), **options)


def exec_python(script, **options):
    return exec_file(PYTHON, python_arguments(script), **options)


def story(child):
    told = []
    for name in ("spawn", "error", "exit", "close"):
        child.on(name, lambda *args, name=name: told.append((name, *args)))
    return told


async def test_a_childs_life(shuffled):
    phases = []
    async with pt.open_loop():
        child = python(f"{CAT}\nos.write(2, b'oops'); sys.exit(3)")
        told = story(child)
        for name in ("exit", "close"):
            child.on(name, lambda *_: phases.append(pt.current_phase()))
        child.stdin.end("early")
        assert [await read_all(child.stdout), await read_all(child.stderr)] == [b"early", b"oops"]
    assert told == [("spawn",), ("exit", 3, None), ("close", 3, None)]
    assert phases == [Phase.POLL, Phase.CLOSE]
    assert (child.exit_code, child.signal_code, child.kill()) == (3, None, False)


async def test_a_child_has_its_pid_at_once_and_says_so_on_a_tick(shuffled, tmp_path):
    async with pt.open_nursery():
        child, missing = python("print(os.getpid())"), spawn(tmp_path / "missing")
        pid, told, failed = child.pid, story(child), story(missing)
        assert not missing.kill()
        await pt.Promise(lambda resolve, _: pt.next_tick(resolve, None))
        assert (told, failed[0][0]) == ([("spawn",)], "error")
        assert int(await read_all(child.stdout)) == pid


async def test_a_child_is_started_by_the_callers_thread(monkeypatch):
    """Linux can kill a child when the thread that started it ends, so no helper thread will do."""

    def popen(*args, start=subprocess.Popen, **options):
        threads.append(threading.get_ident())
        return start(*args, **options)

    threads = []
    monkeypatch.setattr(subprocess, "Popen", popen)
    async with pt.open_loop():
        python("")
    assert threads == [threading.get_ident()]


async def test_children_are_reaped_on_a_system_without_pidfd(monkeypatch):
    monkeypatch.delattr(os, "pidfd_open", raising=False)
    async with pt.open_loop():
        exits, stubborn = python("os.read(0, 1); sys.exit(3)"), python(STUBBORN, kill_after=0.01)
        await events.once(stubborn.stdout, "data")
        stubborn.stop()
        exits.stdin.end()
    assert (exits.exit_code, stubborn.signal_code) == (3, ENDS_THE_STUBBORN)


async def test_a_child_that_is_cancelled_at_once_still_tells_its_story(shuffled, tmp_path):
    async with pt.open_nursery() as nursery:
        told, failed = story(python(SLEEP)), story(spawn(tmp_path / "missing"))
        nursery.cancel_scope.cancel()
    assert told == [("spawn",), ("exit", None, SIGTERM), ("close", None, SIGTERM)]
    assert [name for name, *_ in failed] == ["error", "close"]


async def test_arguments_directory_and_environment_are_taken_as_given(tmp_path, monkeypatch):
    monkeypatch.setenv("KEPT", "from the child")
    async with pt.open_loop():
        env = {"WORD": "then"}
        script = (
            "print([os.getpid(), *map(os.getenv, ['WORD', 'KEPT']), os.getcwd(), *sys.argv[1:]])"
        )
        args = ["$WORD; *", '%WORD% & "a b\\', ""]
        child = python(script, *args, cwd=tmp_path, env=env)
        env["WORD"] = "later"
        output = await read_all(child.stdout)
    assert output.decode().strip() == str([child.pid, "then", None, str(tmp_path.resolve()), *args])


@pytest.mark.parametrize("stdio", ["pipe", "ignore"])
async def test_a_missing_program_is_an_error_and_then_a_close(stdio, tmp_path):
    async with pt.open_loop():
        child = spawn(tmp_path / "missing", stdio=stdio)
        told = story(child)
        if child.stdout:
            assert await read_all(child.stdout) == b""
    (_, error), close = told
    assert (type(error), close) == (FileNotFoundError, ("close", -errno.ENOENT, None))
    assert (child.pid, child.kill()) == (None, False)


@pytest.mark.parametrize("early", [True, False])
@pytest.mark.parametrize(("args", "signum"), [((), SIGTERM), (("SIGKILL",), SIGKILL)])
async def test_kill(early, args, signum):
    async with pt.open_loop():
        child = python(SLEEP)
        if not early:
            await events.once(child, "spawn")
        assert child.kill(0)
        assert child.kill(*args)
        code, reported = await events.once(child, "close")
    assert (code, reported) == (None, signum)
    if not WINDOWS:  # There, Python has no name for SIGKILL.
        assert reported is signal.Signals(signum)


@pytest.mark.parametrize("how", ["cancel", "cancel the loop", "error", "unref", "stop"])
@pytest.mark.parametrize("stubborn", [False, True])
async def test_a_child_is_reaped_before_its_block_exits(how, stubborn):
    async with pt.open_loop() as loop:
        try:
            async with pt.open_scope() as scope:
                script = STUBBORN if stubborn else READY
                child = python(script, kill_after=0.02 if stubborn else 100)
                told, closes = story(child), record(child.stdout, "close")
                await events.once(child.stdout, "data")
                {
                    "cancel": scope.cancel_scope.cancel,
                    "cancel the loop": loop.root_scope.cancel_scope.cancel,
                    "error": lambda: 1 / 0,
                    "unref": child.unref,
                    "stop": child.stop,
                }[how]()
        except* ZeroDivisionError:
            assert how == "error"
        finally:
            left = has_children(), list(told)
    signum = ENDS_THE_STUBBORN if stubborn else SIGTERM
    assert left == (False, [("spawn",), ("exit", None, signum), ("close", None, signum)])
    assert closes == ["close"]


async def test_a_cancelled_scope_starts_nothing_and_restarting_ends():
    made = []

    def start(*_):
        made.append(python(SLEEP).on("close", start))

    async with pt.open_loop():
        async with pt.open_scope() as scope:
            scope.cancel_scope.cancel()
            start()
    assert [child.pid for child in made] == [None, None]


async def test_trying_a_missing_program_again_on_close_starves_nothing(tmp_path):
    order = []

    def start(*_):
        order.append("start")
        if len(order) < 4:
            spawn(tmp_path / "missing", stdio="ignore").on("error", id).on("close", start)

    async with pt.open_loop():
        pt.set_immediate(order.append, "immediate")
        start()
    assert order == ["start", "immediate", "start", "start"]


async def test_output_that_nobody_reads_does_not_hold_back_close_and_is_kept():
    async with pt.open_loop():
        size = 70_000 if WINDOWS else 100_000  # More than we read ahead, but not with the pipe.
        child = python(f"os.write(1, bytes({size})); os.write(2, b'late')")
        await events.once(child, "close")
        assert await read_all(child.stdout) == bytes(size)
        assert [text async for text in child.stderr.set_encoding()] == ["late"]


def leaving_a_grandchild(script):
    """A script that starts `script`, with the same output, and exits."""
    command = [PYTHON, *python_arguments(script)]
    return f"import subprocess; subprocess.Popen({command}, stdout=1, stderr=2); os._exit(0)"


UNTIL_GO = "while not os.path.exists('go'): time.sleep(0.005)"


async def test_close_waits_for_a_grandchild_that_has_the_pipe(tmp_path):
    async with pt.open_loop():
        child = python(leaving_a_grandchild(f"{UNTIL_GO}\nos.write(1, b'last')"), cwd=tmp_path)
        told = story(child)
        await events.once(child, "exit")
        await timers.sleep(0.01)
        assert told[-1] == ("exit", 0, None)
        (tmp_path / "go").touch()
        assert await read_all(child.stdout) == b"last"
    assert told[-1] == ("close", 0, None)


async def test_backpressure_holds_through_a_childs_pipes():
    async with pt.open_loop():
        child = python(CAT)
        assert not child.stdin.write(bytes(8 << 20))
        await until(lambda: child.stdout.readable_length >= 65536)
        await timers.sleep(0.02)
        assert child.stdout.readable_length <= 2 * 65536
        assert child.stdin.writable_length > 4 << 20
        child.stdin.end()
        counter = python("print(len(sys.stdin.buffer.read()))")
        child.stdout.pipe(counter.stdin)
        assert int(await read_all(counter.stdout)) == 8 << 20


async def test_writing_to_a_child_that_has_closed_its_stdin_is_an_error():
    async with pt.open_loop():
        child = python(f"os.close(0); {READY}").unref()
        await events.once(child.stdout, "data")
        child.stdin.write("x")
        (error,) = await events.once(child.stdin, "error")
    assert type(error) is BrokenPipeError
    assert repr(child.stdin) == f"<Socket closed, peer stdin of {PYTHON}>"


@pytest.mark.posix("Windows has no limit on pipes")
@pytest.mark.parametrize("pipes_left", [0, 1, 2])
async def test_running_out_of_descriptors_for_the_pipes_hangs_nothing(monkeypatch, pipes_left):
    def pipe(left=iter(range(pipes_left)), make=os.pipe):  # noqa: B008
        if next(left, None) is None:
            raise OSError(errno.EMFILE, "Too many open files")
        return make()

    async with pt.open_loop():
        monkeypatch.setattr(os, "pipe", pipe)
        child = python(CAT)
        told, heard = story(child), record(child.stdin, "close")
    monkeypatch.undo()
    assert ([event[0] for event in told], heard) == (["error", "close"], ["close"])
    assert told[0][1].errno == errno.EMFILE


async def test_a_pipe_may_be_destroyed_at_once():
    async with pt.open_loop():
        child = python(CAT)
        child.stdin.destroy()
        assert await events.once(child, "close") == [0, None]


async def test_stdio_takes_a_file_that_is_closed_straight_after(tmp_path, capfd):
    async with pt.open_loop():
        with (tmp_path / "out").open("wb") as file:
            child = python(
                f"{CAT}\nos.write(1, b'out'); os.write(2, b'err')",
                stdio=["ignore", file, "inherit"],
            )
        assert (child.stdin, child.stdout, child.stderr) == (None, None, None)
        merged = python("os.write(2, b'merged')", stdio=["ignore", "pipe", subprocess.STDOUT])
        assert await read_all(merged.stdout) == b"merged"
    assert ((tmp_path / "out").read_text(), capfd.readouterr().err) == ("out", "err")


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: spawn("ls", "-l"), TypeError, "no shell to split it"),
        (lambda: spawn(["ls", "-l"]), TypeError, "and then a list"),
        (lambda: spawn("ls", [1]), TypeError, "not int"),
        (lambda: spawn("ls", ["a\0"]), ValueError, "NUL"),
        (lambda: spawn("ls", env={"A": None}), TypeError, "not NoneType"),
        (lambda: spawn("ls", stdio="pip"), ValueError, "a file or one of"),
        (lambda: spawn("ls", stdio=["pipe"]), ValueError, "one for each"),
        (lambda: spawn("ls", kill_after=-1), ValueError, "0 or more"),
        (lambda: python("").kill("SIGNOPE"), ValueError, "not a signal"),
        (lambda: python("").kill(999), ValueError, "not a signal"),
        (lambda: exec_file("ls", max_buffer=-1), ValueError, "0 or more"),
        (lambda: exec_file("ls", encoding="hex"), LookupError, "not a text encoding"),
    ],
)
async def test_bad_arguments_fail_at_the_call(call, kind, message):
    async with pt.open_loop():
        with pytest.raises(kind, match=message):
            call()


async def test_exec_file_gives_the_output():
    async with pt.open_loop():
        done = await exec_python(f"{CAT}\nos.write(2, b'b')")
        assert (done.args[0], done.returncode, done.stdout, done.stderr) == (PYTHON, 0, b"", b"b")
        assert (await exec_python(CAT, input="é", encoding="utf-8")).stdout == "é"
        assert (await exec_python("", input=bytes(1 << 20))).returncode == 0
        assert (await exec_python("os.write(1, b'abc')", max_buffer=3)).stdout == b"abc"


@pytest.mark.posix("only there does a process die of a signal")
async def test_exec_file_gives_a_signal_as_a_negative_code():
    async with pt.open_loop():
        assert (await exec_file("sh", ["-c", "kill -INT $$"], check=False)).returncode == -SIGINT


async def test_exec_file_rejects_only_once_the_child_has_gone(tmp_path):
    async with pt.open_loop():
        with pytest.raises(subprocess.CalledProcessError) as failed:
            await exec_python("os.write(2, b'why'); sys.exit(2)")
        assert (failed.value.returncode, failed.value.stderr) == (2, b"why")
        with pytest.raises(FileNotFoundError):
            await exec_file(tmp_path / "missing")
        with pytest.raises(MaxBufferError, match="over 6 bytes to stdout") as flooded:
            await exec_python("while True: os.write(1, b'y' * 4)", max_buffer=6)
        assert flooded.value.stdout == b"yyyyyy"
        with pytest.raises(subprocess.TimeoutExpired):
            await exec_python(STUBBORN, timeout=0.02, kill_after=0.02)
        controller = AbortController()
        pt.set_immediate(controller.abort)
        with pytest.raises(pt.AbortError):
            await exec_python(SLEEP, signal=controller.signal)
        assert not has_children()


@pytest.mark.parametrize("what", ["the await", "the scope", "the scope, first"])
async def test_cancelling_exec_file_stops_the_child(what):
    async with pt.open_loop():
        async with pt.open_scope() as scope:
            if what == "the scope, first":
                scope.cancel_scope.cancel()
            with trio.CancelScope() as waiting:
                pt.set_timeout(
                    (waiting if what == "the await" else scope.cancel_scope).cancel, 0.02
                )
                await exec_python(SLEEP)
        assert not has_children()


async def test_a_scope_warns_and_waits_for_a_child_that_refuses_signals(monkeypatch, tmp_path):
    def refuse(*_):
        refusals.append(None)
        if len(refusals) == 2:
            (tmp_path / "go").touch()
        raise PermissionError(errno.EPERM, "Operation not permitted")

    refusals = []
    for method in ("send_signal", "terminate"):
        monkeypatch.setattr(subprocess.Popen, method, refuse)
    with pytest.warns(RuntimeWarning, match="could not stop .* waits for it to exit"):  # noqa: PT031
        async with pt.open_nursery() as nursery:
            child = python(UNTIL_GO, cwd=tmp_path, kill_after=0.01)
            nursery.cancel_scope.cancel()
    assert (child.exit_code, len(refusals)) == (0, 2)


async def test_a_child_that_finished_while_the_loop_was_blocked_has_not_timed_out(tmp_path):
    def block():
        while not (tmp_path / "done").exists():
            time.sleep(0.01)
        time.sleep(0.5)

    async with pt.open_loop():
        done = exec_python("os.write(1, b'hi'); open('done', 'w')", timeout=0.01, cwd=tmp_path)
        block()
        assert (await done).stdout == b"hi"


async def test_a_timeout_still_ends_the_wait_for_a_grandchilds_output(tmp_path):
    async with pt.open_loop():
        with pytest.raises(subprocess.TimeoutExpired):
            await exec_python(leaving_a_grandchild(UNTIL_GO), timeout=0.2, cwd=tmp_path)
        (tmp_path / "go").touch()


@pytest.mark.posix("only there can a socket be a child's stream")
async def test_a_child_can_wait_for_input_on_a_socket_that_did_not_block():
    theirs, ours = socket.socketpair()
    with theirs, ours:
        theirs.setblocking(False)
        async with pt.open_loop():
            spawn("/no/such/program", stdio=[theirs, "pipe", "pipe"]).on("error", id)
            assert not os.get_blocking(theirs.fileno())
            script = "print(os.get_blocking(0), flush=True); os.write(1, os.read(0, 9))"
            child = python(script, stdio=[theirs, "pipe", "inherit"])
            assert (await events.once(child.stdout, "data"))[0].strip() == b"True"
            ours.send(b"late")
            assert (await read_all(child.stdout)).strip() == b"late"


@pytest.mark.skipif(not WINDOWS, reason="about Windows")
async def test_what_windows_cannot_do_fails_at_the_call():
    async with pt.open_loop():
        for name in ("build.BAT. ", "build.cmd/.", "build.bat/x/.."):
            with pytest.raises(ValueError, match="batch file"):
                spawn(name, ["a & b"])
        with socket.socket() as sock, pytest.raises(ValueError, match="cannot be a socket"):
            python("", stdio=[sock, "pipe", "pipe"])
        with pytest.raises(ValueError, match="not a signal that Windows can send"):
            python("").kill("SIGHUP")
