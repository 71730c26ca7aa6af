"""How debugging, tracing and test tools watch a loop without changing it."""

from __future__ import annotations

import sys
import weakref
from contextvars import ContextVar
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, final

import attrs

from ._errors import is_our_frame
from ._time import SECOND

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from types import FrameType

    import trio

    from ._engine import Engine
    from ._owner import Owner


@final
@attrs.frozen
class Origin:
    """The line that scheduled a callback."""

    filename: str
    lineno: int
    function: str

    def __str__(self) -> str:
        return f"{self.filename}:{self.lineno} in {self.function}"


def is_trios_frame(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("trio.")


def find_origin() -> Origin | None:
    """The nearest caller that is the user's, if the user is behind this call at all."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and is_our_frame(frame):
        frame = frame.f_back
    if frame is None or is_trios_frame(frame):
        return None
    return Origin(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def name_of(fn: object) -> str:
    while isinstance(fn, partial):
        fn = fn.func
    try:
        name = fn if isinstance(fn, str) else str(fn.__qualname__)  # type: ignore[attr-defined]
    except Exception:  # An object's __getattr__ may raise anything.
        name = type(fn).__qualname__
    return name.rpartition("<locals>.")[2]


def _function_behind(fn: object) -> weakref.ref[FunctionType] | None:
    while isinstance(fn, partial | MethodType):
        fn = fn.func if isinstance(fn, partial) else fn.__func__
    return weakref.ref(fn) if isinstance(fn, FunctionType) else None


class Work:
    """Anything that the loop runs: a handle, a tick, a microtask, a step of a task."""

    __slots__ = ()

    _kind: ClassVar[str]
    _owner: Owner
    _origin: Origin | None

    def _subject(self) -> object:
        """The user's function, or a string to show in its place."""
        raise NotImplementedError


@attrs.frozen
class Description:
    kind: str
    name: str
    origin: Origin | None
    loop: Engine
    function: weakref.ref[FunctionType] | None = None  # Tells namesakes apart.
    delay: float | None = None  # A timer's, in seconds.

    def __str__(self) -> str:
        where = f", scheduled at {self.origin}" if self.origin else ""
        return f"{self.kind} {self.name}{where}"


def describe(work: Work) -> Description:
    subject = work._subject()
    duration = getattr(work, "_duration", None)
    return Description(
        work._kind,
        name_of(subject),
        work._origin,
        work._owner.engine,
        _function_behind(subject),
        None if duration is None else duration / SECOND,
    )


def blame(work: Work, fn: object) -> tuple[str, ...]:
    """The notes for an error that `fn` has just raised."""
    phase = work._owner.engine.phase.value
    note = f"Raised by {name_of(fn)} ({work._kind}) in the {phase} phase"
    return (note, f"Scheduled at {work._origin}") if work._origin else (note,)


class Observer:
    """Hears what a loop does. No method may raise or schedule anything.

    Within a loop, `started` and `finished` come in pairs and never nest. A repeating
    handle is queued once and started many times; a timer is queued again by a refresh.
    An observer added to a running loop hears of work whose beginning it missed.
    """

    # For tools that own the process: a new thread inherits no context, but starts with these.
    everywhere: ClassVar[list[Observer]] = []

    def opened(self, engine: Engine) -> None: ...
    def queued(self, work: Work) -> None: ...
    def started(self, work: Work) -> None: ...
    def finished(self, work: Work) -> None: ...
    def cleared(self, work: Work) -> None: ...
    def raised(self, error: BaseException) -> None:
        """The callback, job or step of a spawned task that is running raised this."""

    def unhandled(self, error: BaseException) -> None:
        """A rejection with this reason had no handler when the drain ended."""

    def thread_jobs_changed(self, engine: Engine) -> None: ...
    def ended(self, engine: Engine) -> None: ...


# Every loop that opens in this context starts with these.
OBSERVERS: ContextVar[Sequence[Observer]] = ContextVar(
    "phasetrio observers", default=Observer.everywhere
)


def kind_of(work: Work) -> str:
    return work._kind


def loop_of(work: Work) -> Engine:
    return work._owner.engine


def origin_of(work: Work) -> Origin | None:
    return work._origin


F = TypeVar("F", bound="Callable[..., Any]")

_OWN_CODE: set[CodeType] = set()


def own_task(async_fn: F) -> F:
    """Mark an async function whose tasks are the library's own, and not the user's."""
    _OWN_CODE.add(async_fn.__code__)
    return async_fn


def is_own_task(task: trio.lowlevel.Task) -> bool:
    return getattr(task.coro, "cr_code", None) in _OWN_CODE
