"""Anything that a loop runs, and how tools and error messages describe it."""

from __future__ import annotations

import weakref
from functools import partial
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, ClassVar, Protocol

import attrs

from ..base.origins import Origin, name_of

if TYPE_CHECKING:
    from collections.abc import Iterable
    from contextvars import Context

    import trio

    from ..base.kinds import WorkKind
    from .loop_state import LoopState


class WorkScope(Protocol):
    """A scope, as the code that runs its work sees it."""

    loop: LoopState

    @property
    def nursery(self) -> trio.Nursery | None: ...
    @property
    def stopped(self) -> bool: ...
    def report(self, error: BaseException, notes: Iterable[str] = ()) -> None: ...
    def spawn_if_async(self, result: object, context: Context, work: Work) -> object: ...
    def check_done(self) -> None: ...


class Work:
    """A handle, a tick, a microtask, or a step of a task.

    Some are public objects, so what the loop needs of them has private names.
    """

    __slots__ = ()

    _kind: ClassVar[WorkKind]
    _scope: WorkScope
    _origin: Origin | None

    def _subject(self) -> object:
        """The user's function, or a string to show in its place."""
        raise NotImplementedError

    def _delay(self) -> float | None:
        """A timer's, in seconds."""
        return None

    def _error_notes(self, fn: object) -> tuple[str, ...]:
        """The notes for an error that `fn` has just raised."""
        note = f"Raised by {name_of(fn)} ({self._kind}) in the {self._scope.loop.phase.value} phase"
        return (note, f"Scheduled at {self._origin}") if self._origin else (note,)


@attrs.frozen
class Description:
    kind: WorkKind
    name: str
    origin: Origin | None
    loop: LoopState
    function: weakref.ref[FunctionType] | None  # Tells namesakes apart.
    delay: float | None

    def __str__(self) -> str:
        where = f", scheduled at {self.origin}" if self.origin else ""
        return f"{self.kind} {self.name}{where}"


def describe(work: Work) -> Description:
    subject = fn = work._subject()
    while issubclass(type(fn), partial | MethodType):  # `isinstance` fails on a dead proxy.
        fn = fn.func if isinstance(fn, partial) else fn.__func__  # type: ignore[attr-defined]
    function = weakref.ref(fn) if type(fn) is FunctionType else None
    return Description(
        kind_of(work), name_of(subject), origin_of(work), loop_of(work), function, work._delay()
    )


def kind_of(work: Work) -> WorkKind:
    return work._kind


def origin_of(work: Work) -> Origin | None:
    return work._origin


def loop_of(work: Work) -> LoopState:
    return work._scope.loop


def nursery_of(work: Work) -> trio.Nursery | None:
    """The nursery that waits for this work. None for the shared loop's root, or after its exit."""
    return work._scope.nursery
