"""Children, and `exec_file`."""

import errno
import os
import subprocess
import threading
from signal import SIGINT, SIGKILL, SIGTERM

import pytest
import trio
from node_peer.rigs import has_children, open_descriptors, read_all, record, until

import phasetrio as pt
from phasetrio import Phase, events, timers
from phasetrio.child_process import MaxBufferError, exec_file, spawn
from phasetrio.node import AbortController

STUBBORN = "trap '' TERM; echo ready; exec sleep 100"


@pytest.fixture(autouse=True)
def _nothing_left_behind():
    before = open_descriptors()
    yield
    assert (has_children(), open_descriptors() <= before) == (False, True)


def shell(script, **options):
    return spawn("sh", ["-c", script], **options)


def story(child):
    told = []
    for name in ("spawn", "error", "exit", "close"):
        child.on(name, lambda *args, name=name: told.append((name, *args)))
    return told


async def test_a_childs_life(shuffled):
    phases = []
    async with pt.open_loop():
        child = shell("cat; echo oops >&2; exit 3")
        told = story(child)
        for name in ("exit", "close"):
            child.on(name, lambda *_: phases.append(pt.current_phase()))
        child.stdin.end("early")
        assert [await read_all(child.stdout), await read_all(child.stderr)] == [b"early", b"oops\n"]
    assert told == [("spawn",), ("exit", 3, None), ("close", 3, None)]
    assert phases == [Phase.POLL, Phase.CLOSE]
    assert (child.exit_code, child.signal_code, child.kill()) == (3, None, False)


async def test_a_child_has_its_pid_at_once_and_says_so_on_a_tick(shuffled, tmp_path):
    async with pt.open_nursery():
        child, missing = shell("echo $$"), spawn(tmp_path / "missing")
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
        spawn("true")
    assert threads == [threading.get_ident()]


async def test_children_are_reaped_on_a_system_without_pidfd(monkeypatch):
    monkeypatch.delattr(os, "pidfd_open", raising=False)
    async with pt.open_loop():
        exits, stubborn = shell("read line; exit 3"), shell(STUBBORN, kill_after=0.01)
        await events.once(stubborn.stdout, "data")
        stubborn.stop()
        exits.stdin.end()
    assert (exits.exit_code, stubborn.signal_code) == (3, SIGKILL)


async def test_a_child_that_is_cancelled_at_once_still_tells_its_story(shuffled, tmp_path):
    async with pt.open_nursery() as nursery:
        told, failed = story(spawn("sleep", ["100"])), story(spawn(tmp_path / "missing"))
        nursery.cancel_scope.cancel()
    assert told == [("spawn",), ("exit", None, SIGTERM), ("close", None, SIGTERM)]
    assert [name for name, *_ in failed] == ["error", "close"]


async def test_arguments_directory_and_environment_are_taken_as_given(tmp_path):
    async with pt.open_loop():
        env = {"WORD": "then"}
        script = 'printf "%s|" "$$" "$WORD" "$HOME" "$(pwd -P)" "$0"'
        child = spawn("/bin/sh", ["-c", script, "$WORD; *"], cwd=tmp_path, env=env)
        env["WORD"] = "later"
        output = await read_all(child.stdout)
    assert output.decode() == f"{child.pid}|then||{tmp_path.resolve()}|$WORD; *|"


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
        child = spawn("sleep", ["100"])
        if not early:
            await events.once(child, "spawn")
        assert child.kill(0)
        assert child.kill(*args)
        code, reported = await events.once(child, "close")
    assert (code, reported) == (None, signum)
    assert reported.name == signum.name


@pytest.mark.parametrize("how", ["cancel", "cancel the loop", "error", "unref", "stop"])
@pytest.mark.parametrize("stubborn", [False, True])
async def test_a_child_is_reaped_before_its_block_exits(how, stubborn):
    async with pt.open_loop() as loop:
        try:
            async with pt.open_scope() as scope:
                script = STUBBORN if stubborn else "echo ready; exec sleep 100"
                child = shell(script, kill_after=0.02 if stubborn else 100)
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
    signum = SIGKILL if stubborn else SIGTERM
    assert left == (False, [("spawn",), ("exit", None, signum), ("close", None, signum)])
    assert closes == ["close"]


async def test_a_cancelled_scope_starts_nothing_and_restarting_ends():
    made = []

    def start(*_):
        made.append(spawn("sleep", ["100"]).on("close", start))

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
        child = shell("head -c 100000 /dev/zero; printf late >&2")
        await events.once(child, "close")
        assert await read_all(child.stdout) == bytes(100_000)
        assert [text async for text in child.stderr.set_encoding()] == ["late"]


async def test_close_waits_for_a_grandchild_that_has_the_pipe(tmp_path):
    os.mkfifo(tmp_path / "go")
    async with pt.open_loop():
        child = shell("cat go &", cwd=tmp_path)
        told = story(child)
        await events.once(child, "exit")
        await timers.sleep(0.01)
        assert told[-1] == ("exit", 0, None)
        await trio.Path(tmp_path / "go").write_text("last word")
        assert await read_all(child.stdout) == b"last word"
    assert told[-1] == ("close", 0, None)


async def test_backpressure_holds_through_a_childs_pipes():
    async with pt.open_loop():
        child = spawn("cat")
        assert not child.stdin.write(bytes(8 << 20))
        await until(lambda: child.stdout.readable_length >= 65536)
        await timers.sleep(0.02)
        assert child.stdout.readable_length <= 2 * 65536
        assert child.stdin.writable_length > 4 << 20
        child.stdin.end()
        counter = spawn("wc", ["-c"])
        child.stdout.pipe(counter.stdin)
        assert int(await read_all(counter.stdout)) == 8 << 20


async def test_writing_to_a_child_that_has_closed_its_stdin_is_an_error():
    async with pt.open_loop():
        child = shell("exec <&-; echo closed; exec sleep 100").unref()
        await events.once(child.stdout, "data")
        child.stdin.write("x")
        (error,) = await events.once(child.stdin, "error")
    assert (type(error), repr(child.stdin)) == (
        BrokenPipeError,
        "<Socket closed, peer stdin of sh>",
    )


@pytest.mark.posix("Windows has no os.pipe in a child's streams")
@pytest.mark.parametrize("pipes_left", [0, 1, 2])
async def test_running_out_of_descriptors_for_the_pipes_hangs_nothing(monkeypatch, pipes_left):
    def pipe(left=iter(range(pipes_left)), make=os.pipe):  # noqa: B008
        if next(left, None) is None:
            raise OSError(errno.EMFILE, "Too many open files")
        return make()

    async with pt.open_loop():
        monkeypatch.setattr(os, "pipe", pipe)
        child = spawn("cat")
        told, heard = story(child), record(child.stdin, "close")
    monkeypatch.undo()
    assert ([event[0] for event in told], heard) == (["error", "close"], ["close"])
    assert told[0][1].errno == errno.EMFILE


async def test_a_pipe_may_be_destroyed_at_once():
    async with pt.open_loop():
        child = spawn("cat")
        child.stdin.destroy()
        assert await events.once(child, "close") == [0, None]


async def test_stdio_takes_a_file_that_is_closed_straight_after(tmp_path, capfd):
    async with pt.open_loop():
        with (tmp_path / "out").open("wb") as file:
            child = shell("cat; echo out; echo err >&2", stdio=["ignore", file, "inherit"])
        assert (child.stdin, child.stdout, child.stderr) == (None, None, None)
        merged = shell("echo merged >&2", stdio=["ignore", "pipe", subprocess.STDOUT])
        assert await read_all(merged.stdout) == b"merged\n"
    assert ((tmp_path / "out").read_text(), capfd.readouterr().err) == ("out\n", "err\n")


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
        (lambda: spawn("true").kill("SIGNOPE"), ValueError, "not a signal"),
        (lambda: spawn("true").kill(999), ValueError, "not a signal"),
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
        done = await exec_file("sh", ["-c", "cat; echo b >&2"])
        assert (done.args[0], done.returncode, done.stdout, done.stderr) == ("sh", 0, b"", b"b\n")
        assert (await exec_file("cat", input="é", encoding="utf-8")).stdout == "é"
        assert (await exec_file("true", input=bytes(1 << 20))).returncode == 0
        assert (await exec_file("printf", ["abc"], max_buffer=3)).stdout == b"abc"
        assert (await exec_file("sh", ["-c", "kill -INT $$"], check=False)).returncode == -SIGINT


async def test_exec_file_rejects_only_once_the_child_has_gone(tmp_path):
    async with pt.open_loop():
        with pytest.raises(subprocess.CalledProcessError) as failed:
            await exec_file("sh", ["-c", "echo why >&2; exit 2"])
        assert (failed.value.returncode, failed.value.stderr) == (2, b"why\n")
        with pytest.raises(FileNotFoundError):
            await exec_file(tmp_path / "missing")
        with pytest.raises(MaxBufferError, match="over 6 bytes to stdout") as flooded:
            await exec_file("yes", max_buffer=6)
        assert flooded.value.stdout == b"y\ny\ny\n"
        with pytest.raises(subprocess.TimeoutExpired):
            await exec_file("sh", ["-c", STUBBORN], timeout=0.02, kill_after=0.02)
        controller = AbortController()
        pt.set_immediate(controller.abort)
        with pytest.raises(pt.AbortError):
            await exec_file("sleep", ["100"], signal=controller.signal)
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
                await exec_file("sleep", ["100"])
        assert not has_children()
