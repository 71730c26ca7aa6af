"""Things that differ from phasetrio's own only in the names of their parts and options."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self, TypedDict, TypeVar, TypeVarTuple, Unpack, final

from .. import _core, events
from ._options import to_keywords

if TYPE_CHECKING:
    from collections.abc import Callable, Hashable, Iterable

    from ..events._listeners import Listener
    from ._abort import AbortSignal

T_co = TypeVar("T_co", covariant=True)
Ts = TypeVarTuple("Ts")


def queueMicrotask(fn: Callable[[*Ts], object], *args: *Ts) -> None:
    """The same as `phasetrio.queue_microtask`."""
    _core.queue_microtask(fn, *args)


@final
class Process:
    """The part of Node's ``process`` that concerns the loop: ``nextTick``."""

    nextTick = staticmethod(_core.next_tick)


process = Process()


class _AnyPromise(type):
    # `then` and the rest return plain promises, which a port expects to be instances too.
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _core.Promise)


@final
class Promise(_core.Promise[T_co], metaclass=_AnyPromise):
    """`phasetrio.Promise`, with ``allSettled`` and ``withResolvers`` as further names."""

    __slots__ = ()

    allSettled = staticmethod(_core.Promise.all_settled)
    withResolvers = staticmethod(_core.Promise.with_resolvers)


class EventEmitter(events.EventEmitter):
    """`phasetrio.events.EventEmitter`, with each method under its camelCase name too."""

    eventNames = events.EventEmitter.event_names
    getMaxListeners = events.EventEmitter.get_max_listeners
    listenerCount = events.EventEmitter.listener_count
    rawListeners = events.EventEmitter.raw_listeners

    # Written out, since pyright forgets the `Self` of an alias.

    def addListener(self, name: Hashable, listener: Listener) -> Self:
        """The same as ``add_listener``."""
        return self.add_listener(name, listener)

    def prependListener(self, name: Hashable, listener: Listener) -> Self:
        """The same as ``prepend_listener``."""
        return self.prepend_listener(name, listener)

    def prependOnceListener(self, name: Hashable, listener: Listener) -> Self:
        """The same as ``prepend_once_listener``."""
        return self.prepend_once_listener(name, listener)

    def removeAllListeners(self, name: Hashable = None) -> Self:
        """The same as ``remove_all_listeners``."""
        return self.remove_all_listeners(name)

    def removeListener(self, name: Hashable, listener: Listener) -> Self:
        """The same as ``remove_listener``."""
        return self.remove_listener(name, listener)

    def setMaxListeners(self, limit: float) -> Self:
        """The same as ``set_max_listeners``."""
        return self.set_max_listeners(limit)


class _OnceOptions(TypedDict, total=False):
    signal: AbortSignal | None


class _OnOptions(_OnceOptions, total=False):
    close: Iterable[Hashable]
    highWaterMark: float
    lowWaterMark: float


class _OnKeywords(_OnOptions, total=False):
    high_water_mark: float
    low_water_mark: float


def once(
    emitter: events.EventEmitter,
    name: Hashable,
    options: _OnceOptions | None = None,
    **keywords: Unpack[_OnceOptions],
) -> _core.Promise[list[Any]]:
    """`phasetrio.events.once`, with ``signal`` in a dict or as a keyword."""
    return events.once(emitter, name, **to_keywords(options, ("signal",)), **keywords)


def on(
    emitter: events.EventEmitter,
    name: Hashable,
    options: _OnOptions | None = None,
    **keywords: Unpack[_OnKeywords],
) -> events.EventStream:
    """`phasetrio.events.on`, with Node's options in a dict or as keywords.

    They are ``signal``, ``close``, ``highWaterMark`` and ``lowWaterMark``.
    """
    return events.on(
        emitter,
        name,
        **to_keywords(options, _OnOptions.__annotations__),
        **to_keywords(keywords, _OnKeywords.__annotations__),
    )
