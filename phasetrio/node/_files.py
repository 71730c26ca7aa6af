"""Node's options for files. Each function here gives a promise, or calls back with an outcome."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, Literal, Required, TypeAlias, TypedDict, TypeVar

import outcome

from .. import _core, fs
from .._system.descriptors import O_SYNC
from ..events._signals import Signal, abort_error, check_signal
from ..fs import _workers
from . import _encodings
from ._options import to_keywords

if TYPE_CHECKING:
    from collections.abc import Callable

    from ..fs._workers import Callback, Data, Path

T = TypeVar("T")


class _OpenOptions(TypedDict, total=False):
    flag: str | int
    signal: Signal | None


class _ReadBytesOptions(_OpenOptions, total=False):
    encoding: None


class _ReadTextOptions(_OpenOptions, total=False):
    encoding: Required[str]


class _WriteOptions(_OpenOptions, total=False):
    encoding: str | None
    mode: int | str
    flush: bool


class _MkdirOptions(TypedDict, total=False):
    recursive: bool
    mode: int | str


ReadBytesOptions: TypeAlias = _ReadBytesOptions | None
ReadTextOptions: TypeAlias = _ReadTextOptions | str
WriteOptions: TypeAlias = _WriteOptions | str | None
MkdirOptions: TypeAlias = _MkdirOptions | int | str | None

_FLAGS = {
    name: flags
    for names, flags in [
        ("r", os.O_RDONLY),
        ("rs sr", os.O_RDONLY | O_SYNC),
        ("w", _workers.REPLACE),
        ("wx xw", _workers.REPLACE | os.O_EXCL),
        ("a", _workers.APPEND),
        ("ax xa", _workers.APPEND | os.O_EXCL),
        ("as sa", _workers.APPEND | O_SYNC),
    ]
    for name in names.split()
}
_FLAGS |= {f"{name}+": flags & ~os.O_WRONLY | os.O_RDWR for name, flags in _FLAGS.items()}


def _to_flags(flag: str | int) -> int:
    if isinstance(flag, int):
        return flag
    if flag not in _FLAGS:
        raise ValueError(f"the flag {flag!r} is none of Node's: {', '.join(_FLAGS)}")
    return _FLAGS[flag]


def _to_mode(mode: int | str) -> int:
    return int(mode, 8) if isinstance(mode, str) else mode


def _file_keywords(options: object, *known: str) -> dict[str, Any]:
    named = {"encoding": options} if isinstance(options, str) else options
    keywords = to_keywords(named, ("encoding", "flag", "signal", *known))
    check_signal(keywords.get("signal"))
    return keywords


def _submit(
    name: str,
    work: Callable[[], T],
    signal: Signal | None,
    was_cut_short: Callable[[], bool],
    callback: Callback[T] | None,
) -> Any:
    """`fs._workers.submit`, but failing if an abort of `signal` has cut the work short."""
    if signal is None:
        return _workers.submit(name, work, callback)
    if signal.aborted:
        if callback is None:
            return _core.Promise.reject(abort_error(signal))
        return _core.next_tick(callback, outcome.Error(abort_error(signal)))

    # Raised here and not in the thread, whose error a cancelled scope would report.
    def check(value: T) -> T:
        if was_cut_short():
            raise abort_error(signal)
        return value

    if callback is None:
        return _workers.submit(name, work, None).then(check)

    def checked(result: outcome.Outcome[T]) -> object:
        if isinstance(result, outcome.Value):
            result = outcome.capture(check, result.value)
        return callback(result)

    checked.__qualname__ = _core.name_of(callback)
    return _workers.submit(name, work, checked)


def read(path: Path, options: object, *, callback: Callback[Any] | None = None) -> Any:
    keywords = _file_keywords(options)
    source, flags = os.fsdecode(path), _to_flags(keywords.get("flag", "r"))
    signal = keywords.get("signal")
    decode = _encodings.decoder(keywords["encoding"]) if "encoding" in keywords else bytes

    def work() -> str | bytes:
        return decode(_workers.read(source, flags, signal))

    return _submit("fs.read_file", work, signal, lambda: keywords["signal"].aborted, callback)


def write(
    path: Path,
    data: Data,
    default_flag: Literal["w", "a"],
    options: object,
    *,
    callback: Callback[Any] | None = None,
) -> Any:
    keywords = _file_keywords(options, "mode", "flush")
    target, flags = os.fsdecode(path), _to_flags(keywords.get("flag", default_flag))
    content = _encodings.encode(data, keywords.get("encoding", "utf8"))
    mode, sync = _to_mode(keywords.get("mode", 0o666)), keywords.get("flush", False)
    signal = keywords.get("signal")
    finished = False

    def work() -> None:
        nonlocal finished
        finished = _workers.write(target, content, flags, mode=mode, sync=sync, signal=signal)

    name = "fs.append_file" if default_flag == "a" else "fs.write_file"
    return _submit(name, work, signal, lambda: not finished, callback)


def mkdir(path: Path, options: object, *, callback: Any = None) -> Any:
    named = {"mode": options} if isinstance(options, int | str) else options
    keywords = to_keywords(named, ("recursive", "mode"))
    mode, recursive = _to_mode(keywords.get("mode", 0o777)), keywords.get("recursive", False)
    return fs.mkdir(path, recursive=recursive, mode=mode, callback=callback)
