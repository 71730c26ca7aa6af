"""``python -m phasetrio trace``: runs a script as ``python`` would, and records it."""

from __future__ import annotations

import argparse
import builtins
import os
import sys
import threading
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from ._trace import DEFAULT_LIMIT, Trace, record_everywhere

if TYPE_CHECKING:
    from types import TracebackType
    from typing import TextIO

_OUTPUT_FLAGS = ("--html", "--chrome")


def main(argv: list[str]) -> None:
    parser, options = _parse(argv)
    # Absolute, since the script may change directory.
    script = Path(os.path.abspath(options.script))
    html, chrome = (path and path.absolute() for path in (options.html, options.chrome))
    try:
        trace = Trace(options.limit)
        source = script.read_bytes()
        _check_outputs(script, [path for path in (html, chrome) if path])
    except OSError as error:
        parser.error(f"cannot open {error.filename}: {error.strerror}")
    except ValueError as error:
        parser.error(str(error))

    stdout, stderr, process = sys.stdout, sys.stderr, os.getpid()
    sys.argv = [options.script, *options.args]
    ending: BaseException | None = None
    with record_everywhere(trace):
        try:
            _run_as_main(script, source)
        except BaseException as error:
            ending = error
        if not isinstance(ending, KeyboardInterrupt):
            try:
                _wait_for_threads()
            except KeyboardInterrupt as interrupt:
                ending = interrupt
    # A child that the script forked also ends up here.
    delivered = os.getpid() != process or _deliver(trace, script, html, chrome, stdout, stderr)
    if not delivered and (ending is None or (isinstance(ending, SystemExit) and not ending.code)):
        sys.exit(1)
    if ending is not None:
        # The interpreter knows best how each exception ends a process.
        _hide_our_frames_from_excepthook()
        raise ending


def _parse(argv: list[str]) -> tuple[argparse.ArgumentParser, argparse.Namespace]:
    top = argparse.ArgumentParser(prog="python -m phasetrio")
    parser = top.add_subparsers(dest="command", required=True).add_parser(
        "trace",
        help="run a script, and show what its loops did",
        usage="python -m phasetrio trace [--limit N] SCRIPT [--html FILE] [--chrome FILE] "
        "[--] [ARG ...]",
        description="Run SCRIPT, and show what its loops did: as a table on standard output, "
        "unless a file is asked for. The exit status is the script's.",
        epilog="--html and --chrome may come before or after SCRIPT. Every other argument after "
        "SCRIPT is the script's own, as is everything after '--'.",
        allow_abbrev=False,
    )
    parser.add_argument("script", metavar="SCRIPT", help="the Python file to run")
    parser.add_argument("--html", metavar="FILE", type=Path, help="write a page that replays it")
    parser.add_argument("--chrome", metavar="FILE", type=Path, help="write JSON for Perfetto")
    parser.add_argument(
        "--limit",
        metavar="N",
        type=int,
        default=DEFAULT_LIMIT,
        help="keep the last N events (default: %(default)s)",
    )
    ours, theirs = _split(argv[1:])
    options = top.parse_args(argv[:1] + ours)
    options.args = theirs
    return parser, options


def _split(argv: list[str]) -> tuple[list[str], list[str]]:
    """Separate our arguments from the script's."""
    ours: list[str] = []
    theirs: list[str] = []
    script_seen = False
    rest = iter(argv)
    for word in rest:
        if word == "--":
            theirs += rest
            if not script_seen and theirs:
                ours += ["--", theirs.pop(0)]
        elif script_seen and word.partition("=")[0] not in _OUTPUT_FLAGS:
            theirs.append(word)
        else:
            ours.append(word)
            script_seen |= not word.startswith("-")
            if word in (*_OUTPUT_FLAGS, "--limit") and (value := next(rest, None)) is not None:
                ours.append(value)
    return ours, theirs


def _check_outputs(script: Path, paths: list[Path]) -> None:
    """Fail before a long run rather than after it, and leave every file as it was."""
    if len({path.resolve() for path in paths}) < len(paths):
        raise ValueError("--html and --chrome name the same file")
    for path in paths:
        existed = path.exists()
        if existed and path.samefile(script):
            raise ValueError(f"writing the trace to {path} would overwrite the script")
        path.open("a").close()
        if not existed:
            path.resolve().unlink()


def _run_as_main(script: Path, source: bytes) -> None:
    # Not runpy, which takes __main__ away again before threads and atexit are done with it.
    module = ModuleType("__main__")
    module.__file__ = str(script)
    module.__loader__ = SourceFileLoader("__main__", str(script))
    vars(module).update(__builtins__=builtins, __cached__=None)
    sys.modules["__main__"] = module
    if not sys.flags.safe_path:
        sys.path[0] = str(script.resolve().parent)
    exec(compile(source, script, "exec", dont_inherit=True), vars(module))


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


def _deliver(
    trace: Trace,
    script: Path,
    html: Path | None,
    chrome: Path | None,
    stdout: TextIO,
    stderr: TextIO,
) -> bool:
    """Print or write the trace. One file's failure does not cost the other."""
    if not html and not chrome:
        # The script may have closed or re-wrapped its output, or filled the disk.
        streams = dict.fromkeys([stdout, sys.stdout, stderr])
        return any(_say(trace.format(), stream) for stream in streams)
    delivered = True
    summary = f"{len(trace.events):,} events"
    if trace.dropped:
        summary += f" (the {trace.dropped:,} before them were dropped)"
    for path in filter(None, (html, chrome)):
        try:
            if path is html:
                trace.write_html(path, title=script.name)
            else:
                trace.write_chrome(path)
        except OSError as error:
            delivered = False
            _say(f"phasetrio: cannot write {path}: {error.strerror}", stderr)
        else:
            _say(f"phasetrio: wrote {summary} to {path}", stderr)
    return delivered


def _say(text: str, stream: TextIO | None) -> bool:
    """Return whether the stream took the text, or as much of it as its reader wanted."""
    if stream is None:
        return False
    try:
        encoding = stream.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except ValueError:  # Closed or detached.
        return False
    except OSError as error:
        # Spare the interpreter's last flush the same error.
        with suppress(OSError), open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        return isinstance(error, BrokenPipeError)
    return True


def _hide_our_frames_from_excepthook() -> None:
    hook = sys.excepthook

    def trimmed(
        kind: type[BaseException], error: BaseException, entry: TracebackType | None
    ) -> None:
        kept = entry
        while entry is not None:
            if entry.tb_frame.f_code is _run_as_main.__code__:
                kept = entry.tb_next
            entry = entry.tb_next
        hook(kind, error.with_traceback(kept), kept)

    sys.excepthook = trimmed
