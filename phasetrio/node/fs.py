"""`phasetrio.fs` with Node's names and error-first callbacks, which run in the poll phase.

A callback gets ``(error, value)`` where there is a value, and ``(error)`` where there is
none. Options come before the callback: an encoding, or a dict. ``fs.promises`` has the
same functions without the callback.
"""

from __future__ import annotations

from functools import partial as _partial
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, overload

import outcome as _outcome

from .. import _core
from .. import fs as _fs
from . import _files

if TYPE_CHECKING:
    import os
    from collections.abc import Callable

    from ..fs._workers import Data, Path
    from ._files import MkdirOptions, ReadBytesOptions, ReadTextOptions, WriteOptions

__all__ = [
    "appendFile",
    "mkdir",
    "promises",
    "readFile",
    "readdir",
    "rename",
    "stat",
    "unlink",
    "writeFile",
]

_T = TypeVar("_T")
_Done: TypeAlias = "Callable[[Exception | None], object]"
# The value is None beside an error. As in Node's own types, that need not be checked.
_Gets: TypeAlias = "Callable[[Exception | None, _T], object]"


def _error_first(callback: Any, *, has_value: bool) -> Callable[[_outcome.Outcome[Any]], object]:
    if not callable(callback):
        raise TypeError(
            f"expected a callback last, not {callback!r}. For a promise, use fs.promises"
        )

    def error_first(result: _outcome.Outcome[object]) -> object:
        if isinstance(result, _outcome.Error):
            return callback(result.error, None) if has_value else callback(result.error)
        return callback(None, result.unwrap()) if has_value else callback(None)

    error_first.__qualname__ = _core.name_of(callback)
    return error_first


def _start(
    operation: Callable[..., object], options: Any, callback: Any, *, has_value: bool = False
) -> None:
    if callback is None:
        options, callback = None, options
    operation(options, callback=_error_first(callback, has_value=has_value))


@overload
def readFile(path: Path, callback: _Gets[bytes], /) -> None: ...
@overload
def readFile(path: Path, options: ReadTextOptions, callback: _Gets[str]) -> None: ...
@overload
def readFile(path: Path, options: ReadBytesOptions, callback: _Gets[bytes]) -> None: ...
@overload
def readFile(path: Path, *, callback: _Gets[bytes]) -> None: ...
def readFile(path: Path, options: Any = None, callback: Any = None) -> None:
    """Call ``callback(error, data)`` with the file's bytes or, given an encoding, its text.

    Options: ``encoding``, ``flag`` and ``signal``.
    """
    _start(_partial(_files.read, path), options, callback, has_value=True)


def writeFile(
    path: Path, data: Data, options: WriteOptions | _Done = None, callback: _Done | None = None
) -> None:
    """Create or replace a file, then call ``callback(error)``.

    Options: ``encoding``, ``flag``, ``mode``, ``flush`` and ``signal``.
    """
    _start(_partial(_files.write, path, data, "w"), options, callback)


def appendFile(
    path: Path, data: Data, options: WriteOptions | _Done = None, callback: _Done | None = None
) -> None:
    """Like `writeFile`, but add to the end of the file."""
    _start(_partial(_files.write, path, data, "a"), options, callback)


def stat(path: Path, callback: _Gets[os.stat_result]) -> None:
    """Call ``callback(error, stats)`` with an `os.stat_result`."""
    _fs.stat(path, callback=_error_first(callback, has_value=True))


def readdir(path: Path, callback: _Gets[list[str]]) -> None:
    """Call ``callback(error, names)``."""
    _fs.read_dir(path, callback=_error_first(callback, has_value=True))


def mkdir(path: Path, options: MkdirOptions | _Done = None, callback: _Done | None = None) -> None:
    """Make a directory, then call ``callback(error)``. Options: ``recursive`` and ``mode``."""
    _start(_partial(_files.mkdir, path), options, callback)


def rename(path: Path, new_path: Path, callback: _Done) -> None:
    """Move a file, then call ``callback(error)``."""
    _fs.rename(path, new_path, callback=_error_first(callback, has_value=False))


def unlink(path: Path, callback: _Done) -> None:
    """Delete a file, then call ``callback(error)``."""
    _fs.unlink(path, callback=_error_first(callback, has_value=False))


class _Promises:
    @overload
    def readFile(self, path: Path, options: ReadTextOptions) -> _core.Promise[str]: ...
    @overload
    def readFile(self, path: Path, options: ReadBytesOptions = None) -> _core.Promise[bytes]: ...
    def readFile(self, path: Path, options: object = None) -> Any:
        return _files.read(path, options)

    def writeFile(
        self, path: Path, data: Data, options: WriteOptions = None
    ) -> _core.Promise[None]:
        written: _core.Promise[None] = _files.write(path, data, "w", options)
        return written

    def appendFile(
        self, path: Path, data: Data, options: WriteOptions = None
    ) -> _core.Promise[None]:
        written: _core.Promise[None] = _files.write(path, data, "a", options)
        return written

    def mkdir(self, path: Path, options: MkdirOptions = None) -> _core.Promise[None]:
        made: _core.Promise[None] = _files.mkdir(path, options)
        return made

    def stat(self, path: Path) -> _core.Promise[os.stat_result]:
        return _fs.stat(path)

    def readdir(self, path: Path) -> _core.Promise[list[str]]:
        return _fs.read_dir(path)

    def rename(self, path: Path, new_path: Path) -> _core.Promise[None]:
        return _fs.rename(path, new_path)

    def unlink(self, path: Path) -> _core.Promise[None]:
        return _fs.unlink(path)


#: The same functions, returning promises.
promises = _Promises()
