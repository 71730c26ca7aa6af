"""Files, read and written in worker threads.

Each function returns a promise, which settles in the poll phase. Given ``callback=``,
it returns None instead, and calls back in the poll phase with an `outcome.Outcome`:
``result.unwrap()`` gives the value or raises the error.
"""

from __future__ import annotations

import os as _os
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, overload

from . import _core

if TYPE_CHECKING:
    from collections.abc import Callable

    from outcome import Outcome

    from ._core import Promise

__all__ = [
    "append_file",
    "mkdir",
    "read_dir",
    "read_file",
    "rename",
    "stat",
    "unlink",
    "write_file",
]

_T = TypeVar("_T")
_PathLike: TypeAlias = "str | bytes | _os.PathLike[str] | _os.PathLike[bytes]"
_Data: TypeAlias = str | bytes | bytearray | memoryview
_Callback: TypeAlias = "Callable[[Outcome[_T]], object]"


def _submit(name: str, work: Callable[[], _T], callback: _Callback[_T] | None) -> Any:
    if callback is None:
        return _core.promise_from(name, lambda settle: _core.start_thread_job(settle, work, name))
    _core.start_thread_job(callback, work, f"{name} -> {_core.name_of(callback)}")
    return None


def _to_path(path: _PathLike) -> str:
    # Not pathlib, which would take "" for "." and "file/" for "file".
    return _os.fsdecode(path)


def _writer(path: _PathLike, mode: str, data: _Data, encoding: str) -> Callable[[], None]:
    target = _to_path(path)
    if not isinstance(data, _Data):
        raise TypeError(f"data must be text or bytes, not {type(data).__name__}")
    # Encoded and copied now: bad text must not cost the old file, and a buffer may change.
    content = data.encode(encoding) if isinstance(data, str) else bytes(data)

    def write() -> None:
        with open(target, mode) as file:
            file.write(content)

    return write


@overload
def read_file(path: _PathLike, *, encoding: None = None) -> Promise[bytes]: ...
@overload
def read_file(path: _PathLike, *, encoding: str, errors: str = ...) -> Promise[str]: ...
@overload
def read_file(
    path: _PathLike, *, encoding: str | None = None, errors: str = ..., callback: _Callback[Any]
) -> None: ...
def read_file(
    path: _PathLike,
    *,
    encoding: str | None = None,
    errors: str = "strict",
    callback: _Callback[Any] | None = None,
) -> Any:
    """The file's bytes or, given an `encoding`, its text. Line endings are left alone.

    `errors` is as for `bytes.decode`.
    """
    source = _to_path(path)

    def read() -> bytes | str:
        with open(source, "rb") as file:
            content = file.read()
        return content if encoding is None else content.decode(encoding, errors)

    return _submit("fs.read_file", read, callback)


@overload
def write_file(path: _PathLike, data: _Data, *, encoding: str = ...) -> Promise[None]: ...
@overload
def write_file(
    path: _PathLike, data: _Data, *, encoding: str = ..., callback: _Callback[None]
) -> None: ...
def write_file(
    path: _PathLike,
    data: _Data,
    *,
    encoding: str = "utf-8",
    callback: _Callback[None] | None = None,
) -> Any:
    """Create or replace a file."""
    return _submit("fs.write_file", _writer(path, "wb", data, encoding), callback)


@overload
def append_file(path: _PathLike, data: _Data, *, encoding: str = ...) -> Promise[None]: ...
@overload
def append_file(
    path: _PathLike, data: _Data, *, encoding: str = ..., callback: _Callback[None]
) -> None: ...
def append_file(
    path: _PathLike,
    data: _Data,
    *,
    encoding: str = "utf-8",
    callback: _Callback[None] | None = None,
) -> Any:
    """Add to the end of a file, creating it if need be."""
    return _submit("fs.append_file", _writer(path, "ab", data, encoding), callback)


@overload
def stat(path: _PathLike) -> Promise[_os.stat_result]: ...
@overload
def stat(path: _PathLike, *, callback: _Callback[_os.stat_result]) -> None: ...
def stat(path: _PathLike, *, callback: _Callback[_os.stat_result] | None = None) -> Any:
    """The file's `os.stat_result`."""
    target = _to_path(path)
    return _submit("fs.stat", lambda: _os.stat(target), callback)


@overload
def read_dir(path: _PathLike) -> Promise[list[str]]: ...
@overload
def read_dir(path: _PathLike, *, callback: _Callback[list[str]]) -> None: ...
def read_dir(path: _PathLike, *, callback: _Callback[list[str]] | None = None) -> Any:
    """The names in a directory, sorted."""
    folder = _to_path(path)
    return _submit("fs.read_dir", lambda: sorted(_os.listdir(folder)), callback)


@overload
def mkdir(path: _PathLike, *, recursive: bool = ..., mode: int = ...) -> Promise[None]: ...
@overload
def mkdir(
    path: _PathLike, *, recursive: bool = ..., mode: int = ..., callback: _Callback[None]
) -> None: ...
def mkdir(
    path: _PathLike,
    *,
    recursive: bool = False,
    mode: int = 0o777,
    callback: _Callback[None] | None = None,
) -> Any:
    """Make a directory. With `recursive`, make its parents too, and accept one that exists."""
    folder = _to_path(path)

    def make() -> None:
        if recursive:
            _os.makedirs(folder, mode, exist_ok=True)
        else:
            _os.mkdir(folder, mode)

    return _submit("fs.mkdir", make, callback)


@overload
def rename(path: _PathLike, new_path: _PathLike) -> Promise[None]: ...
@overload
def rename(path: _PathLike, new_path: _PathLike, *, callback: _Callback[None]) -> None: ...
def rename(path: _PathLike, new_path: _PathLike, *, callback: _Callback[None] | None = None) -> Any:
    """Move a file, replacing any that is at `new_path`."""
    source, target = _to_path(path), _to_path(new_path)
    return _submit("fs.rename", lambda: _os.replace(source, target), callback)


@overload
def unlink(path: _PathLike) -> Promise[None]: ...
@overload
def unlink(path: _PathLike, *, callback: _Callback[None]) -> None: ...
def unlink(path: _PathLike, *, callback: _Callback[None] | None = None) -> Any:
    """Delete a file."""
    target = _to_path(path)
    return _submit("fs.unlink", lambda: _os.unlink(target), callback)
