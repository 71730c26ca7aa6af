"""Checks `spawn`'s arguments, and turns them into those of `subprocess.Popen`."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from typing import IO, Any, Literal, TypeAlias

from .._system import processes
from ..net._addresses import PathLike

Stream: TypeAlias = Literal["pipe", "ignore", "inherit"] | int | IO[Any]
Stdio: TypeAlias = Literal["pipe", "ignore", "inherit"] | Sequence[Stream]

STREAMS = ("stdin", "stdout", "stderr")
_MODES = {"pipe": subprocess.PIPE, "ignore": subprocess.DEVNULL, "inherit": None}


def command_line(command: PathLike, args: Sequence[PathLike]) -> list[str]:
    if isinstance(args, str | bytes):
        raise TypeError(f"args must be a list, not {args!r}: there is no shell to split it")
    if isinstance(command, list | tuple):
        raise TypeError(f"give the program, and then a list of its arguments, not {command!r}")
    processes.check_program(_text(command))
    return [_text(each) for each in (command, *args)]


def popen_options(
    cwd: PathLike | None, env: Mapping[str, str] | None, stdio: Stdio
) -> dict[str, Any]:
    streams = [stdio] * 3 if isinstance(stdio, str) else stdio
    if not isinstance(streams, Sequence) or len(streams) != 3:
        raise ValueError(f"stdio must be one mode, or one for each of {STREAMS}, not {stdio!r}")
    return {
        "cwd": None if cwd is None else _text(cwd),
        "env": None if env is None else _environment(env),
        **{name: _redirection(each) for name, each in zip(STREAMS, streams, strict=True)},
    }


def _environment(env: Mapping[str, str]) -> dict[str, str]:
    return processes.complete_environment({_text(key): _text(value) for key, value in env.items()})


def _text(value: PathLike) -> str:
    text = os.fsdecode(value)
    if "\0" in text:
        raise ValueError(f"a program cannot be given {text!r}, which has a NUL in it")
    return text


def _redirection(stream: Any) -> int | None:
    if isinstance(stream, int):  # A descriptor, or `subprocess.STDOUT`.
        return stream
    if hasattr(stream, "fileno"):
        processes.check_stream(stream)
        return int(stream.fileno())
    if isinstance(stream, str) and stream in _MODES:
        return _MODES[stream]
    raise ValueError(f"a child's stream must be a file or one of {tuple(_MODES)}, not {stream!r}")
