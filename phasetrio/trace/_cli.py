"""``python -m phasetrio trace``: records a script, and delivers the trace."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING

from ._program import end_with, find_module, find_script, run_to_end, without_our_frames
from ._trace import DEFAULT_LIMIT, Trace, record_everywhere, stop

if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import TextIO

_OUTPUT_FLAGS = ("--html", "--chrome")


class Terminated(BaseException):
    """Stands for SIGTERM in the trace. It is never raised."""


def main(argv: list[str]) -> None:
    parser, options = _parse(argv)
    # Absolute, since the script may change directory.
    html, chrome = (path and path.absolute() for path in (options.html, options.chrome))
    try:
        trace = Trace(options.limit)
        program = (find_module if options.module else find_script)(options.script, options.args)
        _check_outputs(program.path, [path for path in (html, chrome) if path])
    except OSError as error:
        parser.error(f"cannot open {error.filename}: {error.strerror}")
    except (ValueError, ImportError) as error:
        parser.error(str(error))

    title = options.script if options.module else program.path.name
    deliver = partial(_deliver, trace, title, html, chrome, sys.stdout, sys.stderr)
    process = os.getpid()

    def finish(ending: BaseException | None) -> bool:
        stop(trace, ending)
        # A child that the script forked also ends up here.
        return os.getpid() != process or deliver()

    handler = partial(_terminate, finish)
    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, handler)
    record_everywhere(trace, tasks=not options.no_tasks)
    ending = run_to_end(program)
    delivered = finish(ending)
    if signal.getsignal(signal.SIGTERM) is handler:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if not delivered and (ending is None or (isinstance(ending, SystemExit) and not ending.code)):
        sys.exit(1)
    if ending is not None:
        end_with(ending)


def _terminate(
    finish: Callable[[BaseException], object], signum: int, frame: FrameType | None
) -> None:
    """Write the trace, and then die as the script would have: at once, with no clean-up."""
    signal.signal(signum, signal.SIG_IGN)
    try:
        entry = None
        while frame is not None:
            entry = TracebackType(entry, frame, frame.f_lasti, frame.f_lineno)
            frame = frame.f_back
        finish(Terminated("SIGTERM").with_traceback(without_our_frames(entry)))
    finally:
        signal.signal(signum, signal.SIG_DFL)
        signal.raise_signal(signum)


def _parse(argv: list[str]) -> tuple[argparse.ArgumentParser, argparse.Namespace]:
    top = argparse.ArgumentParser(prog="python -m phasetrio")
    parser = top.add_subparsers(dest="command", required=True).add_parser(
        "trace",
        help="run a script, and show what its loops and tasks did",
        usage="python -m phasetrio trace [--limit N] [--no-tasks] (SCRIPT | -m MODULE) "
        "[--html FILE] [--chrome FILE] [--] [ARG ...]",
        description="Run SCRIPT, and show what its loops and trio tasks did: as a table on "
        "standard output, unless a file is asked for. The exit status is the script's.",
        epilog="--html and --chrome may come before or after SCRIPT. Every other argument after "
        "SCRIPT is the script's own, as is everything after the first '--'.",
        allow_abbrev=False,
    )
    parser.add_argument("script", metavar="SCRIPT", help="the Python file to run")
    parser.add_argument("-m", dest="module", action="store_true", help="run a module instead")
    parser.add_argument("--html", metavar="FILE", type=Path, help="write a page that shows it")
    parser.add_argument("--chrome", metavar="FILE", type=Path, help="write JSON for Perfetto")
    parser.add_argument("--no-tasks", action="store_true", help="leave out the steps of tasks")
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


def _deliver(
    trace: Trace,
    title: str,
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
                trace.write_html(path, title=title)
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
    except (ValueError, RuntimeError):  # Closed or detached; or a signal came in mid-write.
        return False
    except OSError as error:
        # Spare the interpreter's last flush the same error.
        with suppress(OSError), open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        return isinstance(error, BrokenPipeError)
    return True
