"""`Observer`: the one way to watch a loop.

Traces, the test tools and ``slow_callback`` are all observers. A loop that has none pays almost
nothing for them, because having one is what turns its fast paths off.

Add one to a running loop with `LoopState.observe`, or to loops yet to open with `OBSERVERS`.
"""

from __future__ import annotations

import weakref
from contextvars import ContextVar
from functools import partial
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, ClassVar

import attrs

from ..base.origins import Origin, name_of

if TYPE_CHECKING:
    from collections.abc import Callable, Hashable, Sequence
    from contextvars import Context

    import trio

    from ..base.kinds import WorkKind
    from .loop_state import LoopState
    from .work import Work


class Observer:
    """No method may schedule anything, and one that raises crashes the loop.

    Within a loop, `started` and `finished` come in pairs and never nest. A repeating handle is
    queued once and started many times, and a timer is queued again by a refresh. An observer
    that joins a running loop will see work start that it never saw queued.
    """

    # The default of `OBSERVERS`. A new thread inherits no context, so it starts with these.
    everywhere: ClassVar[list[Observer]] = []

    def opened(self, loop: LoopState) -> None:
        """This has been added to `loop`.

        If that was through `OBSERVERS`, the loop has yet to run, and a test tool may now set
        `TimerQueue.time`, `Poller.phase` and `ThreadJobs.held` to take control of its timing.
        """

    def ended(self, loop: LoopState) -> None: ...
    def queued(self, work: Work) -> None: ...
    def started(self, work: Work) -> None: ...
    def finished(self, work: Work) -> None: ...
    def cleared(self, work: Work) -> None: ...

    def withdrawn(self, work: Work) -> None:
        """A resource has stopped waiting for its descriptor."""

    def calling(self, fn: Callable[..., object], event: Hashable = None) -> None:
        """A callback of ours is about to call the user's `fn`, perhaps as a listener for `event`.

        Without this, a trace could name only our wrapper.
        """

    def raised(self, error: BaseException) -> None:
        """The callback, job, spawned task or block's body that is running raised this."""

    def unhandled(self, error: BaseException) -> None:
        """A rejection with this reason had no handler when the drain ended."""


# Every loop that opens in this context starts with these.
OBSERVERS: ContextVar[Sequence[Observer]] = ContextVar(
    "phasetrio observers", default=Observer.everywhere
)


@attrs.frozen
class Description:
    kind: WorkKind
    name: str
    origin: Origin | None
    function: weakref.ref[FunctionType] | None  # Tells apart two functions of one name.
    delay: float | None

    def __str__(self) -> str:
        where = f", scheduled at {self.origin}" if self.origin else ""
        return f"{self.kind} {self.name}{where}"


def describe(work: Work) -> Description:
    subject = fn = work._subject()
    while issubclass(type(fn), partial | MethodType):  # `isinstance` fails on a dead proxy.
        fn = fn.func if isinstance(fn, partial) else fn.__func__  # type: ignore[attr-defined]
    function = weakref.ref(fn) if type(fn) is FunctionType else None
    return Description(work._kind, name_of(subject), work._origin, function, work._delay())


def kind_of(work: Work) -> WorkKind:
    return work._kind


def context_of(work: Work) -> Context | None:
    return getattr(work, "_context", None)


def is_in_cancelled_scope(work: Work) -> bool:
    return work._scope.is_cancelled()


def loop_of(work: Work) -> LoopState:
    return work._scope.loop


def nursery_of(work: Work) -> trio.Nursery | None:
    """The nursery that waits for this work. None for the shared loop's root, or after its exit."""
    return work._scope.nursery
