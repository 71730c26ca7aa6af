"""phasetrio.fs."""

import os
import stat

import pytest
from core_support import Log
from systems import WINDOWS

import phasetrio as pt
from phasetrio import fs


async def test_every_operation(tmp_path):
    folder = tmp_path / "a" / "b"
    async with pt.open_loop():
        await fs.mkdir(folder, recursive=True)
        await fs.mkdir(folder, recursive=True)
        await fs.write_file(folder / "old", "é\r\n")
        await fs.append_file(str(folder / "old"), b"x")
        await fs.rename(folder / "old", bytes(folder / "new"))
        assert await fs.read_dir(folder) == ["new"]
        assert await fs.read_file(folder / "new") == "é\r\nx".encode()
        assert await fs.read_file(folder / "new", encoding="utf-8") == "é\r\nx"
        assert (await fs.stat(folder / "new")).st_size == 5
        await fs.unlink(folder / "new")
        assert await fs.read_dir(folder) == []
        with pytest.raises(FileExistsError):
            await fs.mkdir(folder)


async def test_a_callback_gets_an_outcome_in_poll(tmp_path):
    def heard(result):
        log(pt.current_phase())
        pt.set_timeout(log, 0, "timer")
        pt.set_immediate(log, "immediate")
        with pytest.raises(FileNotFoundError):
            result.unwrap()

    log = Log()
    async with pt.open_loop():
        assert fs.read_file(tmp_path / "missing", callback=heard) is None
    assert log == [pt.Phase.POLL, "immediate", "timer"]


async def test_paths_are_taken_as_given(tmp_path):
    (tmp_path / "file").touch()
    async with pt.open_loop():
        with pytest.raises(FileNotFoundError):
            await fs.read_dir("")
        with pytest.raises(OSError if WINDOWS else NotADirectoryError):
            await fs.unlink(f"{tmp_path}/file/")


async def test_bad_data_does_not_cost_the_old_file(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    async with pt.open_loop():
        with pytest.raises(TypeError, match="text or bytes"):
            fs.write_file(path, 5)
        with pytest.raises(UnicodeEncodeError):
            fs.write_file(path, "é", encoding="ascii")
    assert path.read_text() == "old"


async def test_cancellation_aborts_promises_and_skips_callbacks(tmp_path):
    log = Log()
    async with pt.open_scope() as scope:
        before = fs.stat(tmp_path)
        fs.stat(tmp_path, callback=log)
        scope.cancel_scope.cancel()
        after = fs.write_file(tmp_path / "file", "")
    for promise in (before, after):
        with pytest.raises(pt.AbortError):
            await promise
    assert log == list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32", "utf-16-be", "utf-8"])
@pytest.mark.parametrize("texts", [["a", "b"], ["", "é", ""], ["\ufeffa", "\ufeffb"]])
async def test_appends_give_what_open_gives(tmp_path, encoding, texts):
    ours, pythons = tmp_path / "ours", tmp_path / "pythons"
    async with pt.open_loop():
        for text in texts:
            await fs.append_file(ours, text, encoding=encoding)
            with pythons.open("a", encoding=encoding) as file:
                file.write(text)
        assert ours.read_bytes() == pythons.read_bytes()
        await fs.write_file(ours, "x", encoding=encoding)
        assert ours.read_bytes() == "x".encode(encoding)


async def test_appends_at_the_same_time_write_one_byte_order_mark(tmp_path, shuffled):
    async with pt.open_loop():
        for _ in range(20):
            fs.append_file(tmp_path / "log", "a", encoding="utf-16")
    assert (tmp_path / "log").read_text("utf-16") == "a" * 20


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.parametrize("path", ["old/a/b/c", "old/a/b/c/", "old/a/../a/./b/c"])
async def test_every_new_directory_gets_the_mode(tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old").mkdir()
    (tmp_path / "old").chmod(0o755)
    async with pt.open_loop():
        await fs.mkdir(path, recursive=True, mode=0o700)
    modes = [stat.S_IMODE(each.stat().st_mode) for each in sorted(tmp_path.rglob("*"))]
    assert modes == [0o755, 0o700, 0o700, 0o700]


async def test_a_recursive_mkdir_accepts_only_directories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    async with pt.open_loop():
        await pt.Promise.all([fs.mkdir(f"a/b/{n % 3}", recursive=True) for n in range(9)])
        for path, error in [
            ("file", FileExistsError),
            ("file/a/b", FileNotFoundError if WINDOWS else NotADirectoryError),
            ("", FileNotFoundError),
        ]:
            with pytest.raises(error):
                await fs.mkdir(path, recursive=True)
