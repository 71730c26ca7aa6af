"""Things that differ from phasetrio's own only in their names."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar, TypeVarTuple, final

from .. import _core, events

if TYPE_CHECKING:
    from collections.abc import Callable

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

    addListener = events.EventEmitter.add_listener
    eventNames = events.EventEmitter.event_names
    getMaxListeners = events.EventEmitter.get_max_listeners
    listenerCount = events.EventEmitter.listener_count
    prependListener = events.EventEmitter.prepend_listener
    prependOnceListener = events.EventEmitter.prepend_once_listener
    rawListeners = events.EventEmitter.raw_listeners
    removeAllListeners = events.EventEmitter.remove_all_listeners
    removeListener = events.EventEmitter.remove_listener
    setMaxListeners = events.EventEmitter.set_max_listeners
