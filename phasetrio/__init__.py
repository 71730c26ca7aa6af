"""Node.js's event loop as a structured-concurrency runtime on trio."""

import importlib as _importlib
from typing import TYPE_CHECKING

from ._core import (
    AbortError,
    AggregateError,
    Handle,
    Immediate,
    Loop,
    LoopStatistics,
    NoLoopError,
    Origin,
    Phase,
    Promise,
    Scope,
    ScopeClosedError,
    Task,
    Thenable,
    Timeout,
    Watcher,
    async_function,
    clear_immediate,
    clear_interval,
    clear_timeout,
    current_loop,
    current_phase,
    current_scope,
    flush,
    next_tick,
    on_idle,
    on_prepare,
    on_signal,
    open_loop,
    open_nursery,
    open_scope,
    queue_microtask,
    run,
    run_in_thread,
    scope_of,
    set_immediate,
    set_interval,
    set_pending,
    set_timeout,
    spawn,
    watch_readable,
    watch_writable,
)
from ._exports import publish as _publish

if TYPE_CHECKING:
    from . import child_process, dgram, events, fs, net, node, timers, trace
else:

    def __getattr__(name: str) -> object:
        """Load each subpackage at its first use."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return _importlib.import_module(f".{name}", __name__)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__version__ = "0.1.0"

__all__ = [
    "AbortError",
    "AggregateError",
    "Handle",
    "Immediate",
    "Loop",
    "LoopStatistics",
    "NoLoopError",
    "Origin",
    "Phase",
    "Promise",
    "Scope",
    "ScopeClosedError",
    "Task",
    "Thenable",
    "Timeout",
    "Watcher",
    "async_function",
    "child_process",
    "clear_immediate",
    "clear_interval",
    "clear_timeout",
    "current_loop",
    "current_phase",
    "current_scope",
    "dgram",
    "events",
    "flush",
    "fs",
    "net",
    "next_tick",
    "node",
    "on_idle",
    "on_prepare",
    "on_signal",
    "open_loop",
    "open_nursery",
    "open_scope",
    "queue_microtask",
    "run",
    "run_in_thread",
    "scope_of",
    "set_immediate",
    "set_interval",
    "set_pending",
    "set_timeout",
    "spawn",
    "timers",
    "trace",
    "watch_readable",
    "watch_writable",
]

_publish(globals())
