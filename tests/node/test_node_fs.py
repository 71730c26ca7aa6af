"""`phasetrio.node.fs`. `test_same_as_node.py` compares its flags and encodings with Node's."""

import contextlib
import os
import stat

import pytest
import trio

import phasetrio as pt
from phasetrio.node import AbortController, AbortSignal, Promise, fs


async def test_callbacks_are_error_first_and_come_in_poll(tmp_path):
    async def call(fn, *args):
        promise, resolve, _ = Promise.withResolvers()
        assert fn(*args, lambda *results: resolve((results, pt.current_phase()))) is None
        results, phase = await promise
        assert phase is pt.Phase.POLL
        return results

    folder = tmp_path / "a" / "b"
    async with pt.open_loop():
        assert await call(fs.mkdir, folder, {"recursive": True}) == (None,)
        assert await call(fs.writeFile, folder / "x", "é") == (None,)
        assert await call(fs.appendFile, folder / "x", "!", "utf8") == (None,)
        assert await call(fs.rename, folder / "x", folder / "y") == (None,)
        assert await call(fs.readdir, folder) == (None, ["y"])
        assert await call(fs.readFile, folder / "y") == (None, "é!".encode())
        assert await call(fs.readFile, folder / "y", {"encoding": "utf8"}) == (None, "é!")
        assert await fs.promises.readFile(folder / "y", "utf8") == "é!"
        assert (await call(fs.stat, folder / "y"))[1].st_size == 3
        assert await call(fs.unlink, folder / "y") == (None,)
        error, data = await call(fs.readFile, folder / "y")
        assert (type(error), data) == (FileNotFoundError, None)
        with pytest.raises(TypeError, match=r"use fs\.promises"):
            fs.readFile(folder / "y", "utf8")


@pytest.fixture(params=["promise", "callback"])
def call(request):
    """Call a function of `fs` by name, in either form, for a promise."""

    def with_callback(name, *args):
        promise, resolve, reject = Promise.withResolvers()
        getattr(fs, name)(
            *args, lambda error, value=None: reject(error) if error else resolve(value)
        )
        return promise

    if request.param == "callback":
        return with_callback
    return lambda name, *args: getattr(fs.promises, name)(*args)


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    return path


async def test_pythons_encodings_and_numeric_flags_work_too(call, file):
    async with pt.open_loop():
        await call("writeFile", file, "é", {"encoding": "utf-16", "flush": True})
        await call("writeFile", file, "!", {"encoding": "utf-16", "flag": "a"})
        await call("writeFile", file, "?".encode("utf-16")[2:], {"flag": os.O_WRONLY | os.O_APPEND})
        assert await call("readFile", file, "utf-16") == "é!?"
        await call("writeFile", file, b"zz", "hex")  # Bytes have no encoding.
        assert await call("readFile", file, {"encoding": None}) == b"zz"


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
async def test_modes(call, tmp_path):
    async with pt.open_loop():
        await call("mkdir", tmp_path / "a", 0o700)
        await call("mkdir", tmp_path / "b" / "c", {"recursive": True, "mode": "700"})
        await call("appendFile", tmp_path / "d", "", {"mode": 0o600})
        await call("rename", tmp_path / "d", tmp_path / "e")
        stats = [await call("stat", tmp_path / name) for name in ("a", "b", "b/c", "e")]
        await call("unlink", tmp_path / "e")
        assert await call("readdir", tmp_path) == ["a", "b"]
    assert [stat.S_IMODE(each.st_mode) for each in stats] == [0o700, 0o700, 0o700, 0o600]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"flags": "a"}, TypeError, "'flags' is not supported"),
        ({"flag": "wb"}, ValueError, "'wb' is none of Node's"),
        ({"signal": AbortController()}, TypeError, "must be an AbortSignal"),
        ("base65", LookupError, "base65"),
        (5, TypeError, "options are a dict"),
    ],
)
async def test_bad_options_are_refused_at_the_call(call, file, options, error, message):
    async with pt.open_loop():
        with pytest.raises(error, match=message):
            call("readFile", file, options)
        with pytest.raises(error, match=message):
            call("writeFile", file, "new", options)
    assert file.read_text() == "old"


@pytest.mark.parametrize("already", [False, True])
@pytest.mark.parametrize("args", [["readFile"], ["writeFile", "new"], ["appendFile", "new"]])
async def test_an_early_abort_leaves_the_file_alone(call, file, args, already):
    controller, reason = AbortController(), KeyError()
    async with pt.open_loop():
        if already:
            controller.abort(reason)
        promise = call(args[0], file, *args[1:], {"signal": controller.signal})
        controller.abort(reason)
        with pytest.raises(pt.AbortError) as caught:
            await promise
    assert (caught.value.__cause__, file.read_text()) == (reason, "old")


async def test_a_signal_that_is_not_aborted_changes_nothing(call, file):
    options, data = {"signal": AbortSignal()}, bytes(range(256)) * 5000
    async with pt.open_loop():
        assert await call("writeFile", file, data, options) is None
        assert await call("readFile", file, options) == data
        with pytest.raises(FileNotFoundError):
            await call("readFile", file.parent / "missing", options)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("cancel", [False, True])
async def test_an_abort_stops_a_write_between_chunks(call, tmp_path, cancel):
    controller, size = AbortController(), 4 * 2**20
    os.mkfifo(tmp_path / "pipe")
    async with pt.open_loop(), pt.open_scope() as scope:
        promise = call("writeFile", tmp_path / "pipe", bytes(size), {"signal": controller.signal})
        async with await trio.open_file(tmp_path / "pipe", "rb") as pipe:
            await pipe.read(1)
            controller.abort()
            if cancel:
                scope.cancel_scope.cancel()  # The abort must not then be reported as a failure.
            else:
                promise = promise.catch(type)
            assert len(pipe.wrapped.read()) < size / 2
        assert await promise is pt.AbortError


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
async def test_an_abort_stops_a_read_that_has_no_end(call, tmp_path):
    controller = AbortController()
    os.mkfifo(tmp_path / "pipe")
    async with pt.open_loop():
        promise = call("readFile", tmp_path / "pipe", {"signal": controller.signal, "flag": "r+"})
        failure = promise.catch(type)
        async with await trio.open_file(tmp_path / "pipe", "wb", buffering=0) as pipe:
            controller.abort()
            with contextlib.suppress(BrokenPipeError):
                await pipe.write(b"x")
            assert await failure is pt.AbortError
