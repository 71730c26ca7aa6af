"""The functions of `phasetrio.fs`.

Paths go through `os.fsdecode`, not pathlib, which takes "" for "." and "file/" for "file".
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, overload

from . import _workers
from ._workers import Callback, Content, Data, Path, submit

if TYPE_CHECKING:
    from collections.abc import Callable

    from .._core import Promise


def _writer(path: Path, flags: int, data: Data, encoding: str) -> Callable[[], None]:
    target, content = os.fsdecode(path), Content.of(data, encoding)

    def write() -> None:
        _workers.write(target, content, flags)

    return write


@overload
def read_file(path: Path, *, encoding: None = None) -> Promise[bytes]: ...
@overload
def read_file(path: Path, *, encoding: str, errors: str = ...) -> Promise[str]: ...
@overload
def read_file(path: Path, *, encoding: str | None, errors: str = ...) -> Promise[str | bytes]: ...
@overload
def read_file(
    path: Path, *, encoding: None = None, errors: str = ..., callback: Callback[bytes]
) -> None: ...
@overload
def read_file(path: Path, *, encoding: str, errors: str = ..., callback: Callback[str]) -> None: ...
@overload
def read_file(
    path: Path, *, encoding: str | None, errors: str = ..., callback: Callback[str | bytes]
) -> None: ...
def read_file(
    path: Path,
    *,
    encoding: str | None = None,
    errors: str = "strict",
    callback: Callback[Any] | None = None,
) -> Any:
    """The file's bytes or, given an `encoding`, its text. Line endings are left alone.

    `errors` is as for `bytes.decode`.
    """
    source = os.fsdecode(path)

    def read() -> bytes | str:
        content = _workers.read(source)
        return content if encoding is None else content.decode(encoding, errors)

    return submit("fs.read_file", read, callback)


@overload
def write_file(path: Path, data: Data, *, encoding: str = ...) -> Promise[None]: ...
@overload
def write_file(
    path: Path, data: Data, *, encoding: str = ..., callback: Callback[None]
) -> None: ...
def write_file(
    path: Path,
    data: Data,
    *,
    encoding: str = "utf-8",
    callback: Callback[None] | None = None,
) -> Any:
    """Create or replace a file."""
    return submit("fs.write_file", _writer(path, _workers.REPLACE, data, encoding), callback)


@overload
def append_file(path: Path, data: Data, *, encoding: str = ...) -> Promise[None]: ...
@overload
def append_file(
    path: Path, data: Data, *, encoding: str = ..., callback: Callback[None]
) -> None: ...
def append_file(
    path: Path,
    data: Data,
    *,
    encoding: str = "utf-8",
    callback: Callback[None] | None = None,
) -> Any:
    """Add to the end of a file, creating it if need be. Only an empty one gets a BOM."""
    return submit("fs.append_file", _writer(path, _workers.APPEND, data, encoding), callback)


@overload
def stat(path: Path) -> Promise[os.stat_result]: ...
@overload
def stat(path: Path, *, callback: Callback[os.stat_result]) -> None: ...
def stat(path: Path, *, callback: Callback[os.stat_result] | None = None) -> Any:
    """The file's `os.stat_result`."""
    target = os.fsdecode(path)
    return submit("fs.stat", lambda: os.stat(target), callback)


@overload
def read_dir(path: Path) -> Promise[list[str]]: ...
@overload
def read_dir(path: Path, *, callback: Callback[list[str]]) -> None: ...
def read_dir(path: Path, *, callback: Callback[list[str]] | None = None) -> Any:
    """The names in a directory, sorted."""
    folder = os.fsdecode(path)
    return submit("fs.read_dir", lambda: sorted(os.listdir(folder)), callback)


@overload
def mkdir(path: Path, *, recursive: bool = ..., mode: int = ...) -> Promise[None]: ...
@overload
def mkdir(
    path: Path, *, recursive: bool = ..., mode: int = ..., callback: Callback[None]
) -> None: ...
def mkdir(
    path: Path,
    *,
    recursive: bool = False,
    mode: int = 0o777,
    callback: Callback[None] | None = None,
) -> Any:
    """Make a directory. With `recursive`, accept one that exists, and make missing parents.

    Every directory that is made gets `mode`.
    """
    folder = os.fsdecode(path)

    def make() -> None:
        if recursive:
            _workers.make_directories(folder, mode)
        else:
            os.mkdir(folder, mode)

    return submit("fs.mkdir", make, callback)


@overload
def rename(path: Path, new_path: Path) -> Promise[None]: ...
@overload
def rename(path: Path, new_path: Path, *, callback: Callback[None]) -> None: ...
def rename(path: Path, new_path: Path, *, callback: Callback[None] | None = None) -> Any:
    """Move a file, replacing any that is at `new_path`."""
    source, target = os.fsdecode(path), os.fsdecode(new_path)
    return submit("fs.rename", lambda: os.replace(source, target), callback)


@overload
def unlink(path: Path) -> Promise[None]: ...
@overload
def unlink(path: Path, *, callback: Callback[None]) -> None: ...
def unlink(path: Path, *, callback: Callback[None] | None = None) -> Any:
    """Delete a file."""
    target = os.fsdecode(path)
    return submit("fs.unlink", lambda: os.unlink(target), callback)
