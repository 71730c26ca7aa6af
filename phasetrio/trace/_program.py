"""Runs a script or a module as ``python`` would.

Not with runpy, which takes ``__main__`` away again before threads and atexit are done with it.
"""

from __future__ import annotations

import builtins
import importlib.util
import os
import sys
import threading
from functools import partial
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType, TracebackType
from typing import TYPE_CHECKING, NoReturn

import attrs

if TYPE_CHECKING:
    from collections.abc import Callable


@attrs.frozen
class Program:
    path: Path
    module: ModuleType
    get_code: Callable[[], CodeType]


def find_script(name: str, args: list[str]) -> Program:
    path = Path(os.path.abspath(name))
    source = path.read_bytes()
    module = ModuleType("__main__")
    module.__loader__ = SourceFileLoader("__main__", str(path))
    vars(module).update(__file__=str(path), __cached__=None)
    sys.argv = [name, *args]
    if not sys.flags.safe_path:
        sys.path[0] = str(path.resolve().parent)
    return Program(path, module, partial(compile, source, path, "exec", dont_inherit=True))


def find_module(name: str, args: list[str]) -> Program:
    sys.argv = ["-m", *args]  # For the packages above it, which are imported now.
    spec = importlib.util.find_spec(name)
    if spec is not None and spec.submodule_search_locations is not None:
        name += ".__main__"
        spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        raise ImportError(f"No module named {name!r}")
    get_code = getattr(spec.loader, "get_code", None)
    if get_code is None or not spec.origin.endswith((".py", ".pyc", "frozen")):
        raise ImportError(f"the module {name!r} has no Python code to run")
    module = importlib.util.module_from_spec(spec)
    module.__name__ = "__main__"
    sys.argv[0] = spec.origin
    return Program(Path(spec.origin), module, partial(get_code, name))


def run_to_end(program: Program) -> BaseException | None:
    """Run the program and wait for its threads. Return what it raised."""
    ending = None
    try:
        _run_as_main(program)
    except BaseException as error:
        ending = error.with_traceback(without_our_frames(error.__traceback__))
    if not isinstance(ending, KeyboardInterrupt):
        try:
            _wait_for_threads()
        except KeyboardInterrupt as interrupt:
            ending = interrupt
    return ending


def _run_as_main(program: Program) -> None:
    sys.modules["__main__"] = program.module
    vars(program.module)["__builtins__"] = builtins
    exec(program.get_code(), vars(program.module))


def _wait_for_threads() -> None:
    """Wait, as the interpreter would, for the script's threads, which may yet run loops."""
    while threads := [thread for thread in threading.enumerate() if _is_scripts(thread)]:
        threads[0].join()


def _is_scripts(thread: threading.Thread) -> bool:
    if thread.daemon or thread is threading.current_thread() or not thread.is_alive():
        return False
    # An executor's idle workers leave only when the interpreter tells them to.
    worker = getattr(thread, "_target", thread)
    return not str(getattr(worker, "__module__", "")).startswith("concurrent.futures")


def without_our_frames(entry: TracebackType | None) -> TracebackType | None:
    """The part of a traceback that is the program's."""
    kept = entry
    while entry is not None:
        if entry.tb_frame.f_code is _run_as_main.__code__:
            kept = entry.tb_next
        entry = entry.tb_next
    return kept


def end_with(ending: BaseException) -> NoReturn:
    """Raise it again, since the interpreter knows best how each exception ends a process."""
    hook, kept = sys.excepthook, ending.__traceback__
    sys.excepthook = lambda kind, error, _: hook(kind, error.with_traceback(kept), kept)
    raise ending
