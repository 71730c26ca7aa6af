"""Node.js's event loop as a structured-concurrency runtime on trio."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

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
    open_loop,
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
    "Timeout",
    "Watcher",
    "async_function",
    "clear_immediate",
    "clear_interval",
    "clear_timeout",
    "current_loop",
    "current_phase",
    "current_scope",
    "flush",
    "next_tick",
    "on_idle",
    "on_prepare",
    "open_loop",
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
    "watch_readable",
    "watch_writable",
]

_publish(globals())

if _TYPE_CHECKING:
    from . import events as events
    from . import fs as fs
    from . import net as net
    from . import node as node
    from . import testing as testing
    from . import timers as timers
    from . import trace as trace
else:

    def __getattr__(name):
        """Import a submodule on first use, so that ``pt.fs`` works and costs others nothing."""
        if name in ("events", "fs", "net", "node", "testing", "timers", "trace"):
            return _import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
