"""`phasetrio.fs` with Node's names and error-first callbacks, which run in the poll phase.

A callback gets ``(error, value)`` where there is a value, and ``(error)`` where there is
none. `error` is None or an `OSError`. Options come before the callback: an encoding, or a
dict. ``fs.promises`` has the same functions without the callback.
"""

from __future__ import annotations

from functools import partial as _partial
from types import SimpleNamespace as _SimpleNamespace
from typing import TYPE_CHECKING, Any

import outcome as _outcome

from .. import _core
from .. import fs as _fs

if TYPE_CHECKING:
    from collections.abc import Callable

    from ..fs import _Data, _PathLike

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


_OPTIONS: dict[object, set[str]] = {
    _fs.read_file: {"encoding"},
    _fs.write_file: {"encoding"},
    _fs.append_file: {"encoding"},
    _fs.mkdir: {"recursive", "mode"},
}


def _keywords(operation: object, options: object) -> dict[str, Any]:
    keywords = {"encoding": options} if isinstance(options, str) else options or {}
    if not isinstance(keywords, dict):
        raise TypeError(f"options are an encoding or a dict, not {options!r}")
    known = _OPTIONS.get(operation, set())
    if unknown := sorted(keywords.keys() - known):
        raise TypeError(f"the option {unknown[0]!r} is not supported here, only {sorted(known)}")
    # Node reads bytes that are not text as U+FFFD.
    return keywords | {"errors": "replace"} if operation is _fs.read_file else keywords


def _promised(operation: Callable[..., object], *args: object, options: object) -> object:
    return operation(*args, **_keywords(operation, options))


def _start(
    operation: _partial[Any], options: Any, callback: Any, *, has_value: bool = False
) -> None:
    if callback is None:
        options, callback = None, options
    if not callable(callback):
        raise TypeError(
            f"expected a callback last, not {callback!r}. For a promise, use fs.promises"
        )

    def error_first(result: _outcome.Outcome[object]) -> object:
        if isinstance(result, _outcome.Error):
            return callback(result.error, None) if has_value else callback(result.error)
        return callback(None, result.unwrap()) if has_value else callback(None)

    error_first.__qualname__ = _core.name_of(callback)
    operation(callback=error_first, **_keywords(operation.func, options))


def readFile(path: _PathLike, options: Any = None, callback: Any = None) -> None:
    """Call ``callback(error, data)`` with the file's bytes or, given an encoding, its text."""
    _start(_partial(_fs.read_file, path), options, callback, has_value=True)


def writeFile(path: _PathLike, data: _Data, options: Any = None, callback: Any = None) -> None:
    """Create or replace a file, then call ``callback(error)``."""
    _start(_partial(_fs.write_file, path, data), options, callback)


def appendFile(path: _PathLike, data: _Data, options: Any = None, callback: Any = None) -> None:
    """Add to the end of a file, then call ``callback(error)``."""
    _start(_partial(_fs.append_file, path, data), options, callback)


def stat(path: _PathLike, callback: Callable[..., object]) -> None:
    """Call ``callback(error, stats)`` with an `os.stat_result`."""
    _start(_partial(_fs.stat, path), None, callback, has_value=True)


def readdir(path: _PathLike, callback: Callable[..., object]) -> None:
    """Call ``callback(error, names)``."""
    _start(_partial(_fs.read_dir, path), None, callback, has_value=True)


def mkdir(path: _PathLike, options: Any = None, callback: Any = None) -> None:
    """Make a directory, then call ``callback(error)``. Options: ``recursive`` and ``mode``."""
    _start(_partial(_fs.mkdir, path), options, callback)


def rename(path: _PathLike, new_path: _PathLike, callback: Callable[..., object]) -> None:
    """Move a file, then call ``callback(error)``."""
    _start(_partial(_fs.rename, path, new_path), None, callback)


def unlink(path: _PathLike, callback: Callable[..., object]) -> None:
    """Delete a file, then call ``callback(error)``."""
    _start(_partial(_fs.unlink, path), None, callback)


#: The same functions, returning promises.
promises = _SimpleNamespace(
    readFile=lambda path, options=None: _promised(_fs.read_file, path, options=options),
    writeFile=lambda path, data, options=None: _promised(
        _fs.write_file, path, data, options=options
    ),
    appendFile=lambda path, data, options=None: _promised(
        _fs.append_file, path, data, options=options
    ),
    mkdir=lambda path, options=None: _promised(_fs.mkdir, path, options=options),
    stat=_fs.stat,
    readdir=_fs.read_dir,
    rename=_fs.rename,
    unlink=_fs.unlink,
)
