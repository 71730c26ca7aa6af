"""`EventEmitter`.

Subclasses may rely on this: every listener is added through `on` or `prepend_listener`,
and removed through `remove_listener`.
"""

from __future__ import annotations

import enum
import sys
import warnings
from types import CoroutineType
from typing import TYPE_CHECKING, Any, ClassVar, Final, Self, final

from trio.lowlevel import disable_ki_protection

from .. import _core
from .._frames import is_our_frame
from ._listeners import Wrapper, count_matches, original, with_entry, without_last

if TYPE_CHECKING:
    from collections.abc import Hashable
    from types import FrameType

    from ._listeners import Listener, Listeners


class _Symbol(enum.Enum):
    ERROR_MONITOR = enum.auto()

    def __repr__(self) -> str:
        return self.name


#: Listeners for this event hear each ``"error"`` first, but do not count as handling it.
ERROR_MONITOR: Final = _Symbol.ERROR_MONITOR

# A listener for the wrong spelling would never be called, so we emit Node's spellings too.
_ADDING = ("new_listener", "newListener")
_REMOVED = ("remove_listener", "removeListener")


@final
class MaxListenersExceededWarning(RuntimeWarning):
    """An event has more listeners than its emitter's limit, which suggests a leak."""


@final
class UnhandledErrorEvent(Exception):
    """Nothing listened for ``"error"``, and what was emitted is not an exception.

    Attributes:
        context: What was emitted.
    """

    def __init__(self, context: object) -> None:
        super().__init__(context)
        self.context = context

    def __str__(self) -> str:
        return f"nothing listened for the 'error' event, emitted with {self.context!r}"


class _Once(Wrapper):
    """Removes itself, then calls `listener`."""

    def __init__(self, emitter: EventEmitter, name: Hashable, listener: Listener) -> None:
        super().__init__(listener)
        self._emitter = emitter
        self._name = name
        self._fired = False

    def __call__(self, *args: object) -> object:
        if self._fired:  # A nested emit got here first.
            return None
        self._fired = True
        self._emitter.remove_listener(self._name, self)
        return self.listener(*args)


def _users_stack_level() -> int:
    level = 1
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and is_our_frame(frame):
        level, frame = level + 1, frame.f_back
    return level


class EventEmitter:
    """Calls the listeners of a named event, in order, as Node's ``EventEmitter`` does.

    A name is anything hashable. An ``async def`` listener is spawned in the scope that
    is current at the `emit`. Methods that add or remove listeners return the emitter.

    Args:
        capture_rejections: Emit an async listener's failure as ``"error"``. Otherwise it
            is an unhandled rejection.
    """

    #: The limit for emitters that have not had `set_max_listeners` called.
    default_max_listeners: ClassVar[float] = 10

    _listeners: dict[Hashable, Listeners]
    _max_listeners: float | None = None
    _capture_rejections = False
    _warned: frozenset[Hashable] = frozenset()

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # A subclass that is a dataclass does not call our `__init__`, so this is done here.
        self = super().__new__(cls)
        self._listeners = {}
        return self

    def __init__(self, *, capture_rejections: bool = False) -> None:
        self._capture_rejections = capture_rejections

    @disable_ki_protection
    def emit(self, name: Hashable, /, *args: object) -> bool:
        """Call each listener with `args`, now, and return whether there were any.

        A listener's exception skips the rest, and reaches the caller. Emitting
        ``"error"`` when nothing listens for it raises the error.
        """
        if name == "error":
            self._check_error_is_heard(args)
        listeners = self._listeners.get(name)
        if listeners is None:
            return False
        observers = _core.observers_here()
        for listener in listeners:
            for observer in observers:
                observer.calling(original(listener), name)
            result = listener(*args)
            if result is not None and result is not True:  # True, from `write`, is common.
                self._adopt(result, name)
        return True

    def on(self, name: Hashable, listener: Listener) -> Self:
        """Add `listener` after the event's others. Adding it twice has it called twice."""
        return self._add_listener(name, listener, first=False)

    def add_listener(self, name: Hashable, listener: Listener) -> Self:
        """The same as `on`."""
        return self.on(name, listener)

    def once(self, name: Hashable, listener: Listener) -> Self:
        """Add a listener that is removed just before its first call."""
        return self.on(name, _Once(self, name, listener))

    def prepend_listener(self, name: Hashable, listener: Listener) -> Self:
        """Add `listener` before the event's others."""
        return self._add_listener(name, listener, first=True)

    def prepend_once_listener(self, name: Hashable, listener: Listener) -> Self:
        """Like `once`, but before the event's other listeners."""
        return self.prepend_listener(name, _Once(self, name, listener))

    def remove_listener(self, name: Hashable, listener: Listener) -> Self:
        """Remove the last entry for `listener`, if there is one. An `emit` under way calls it."""
        _core.check_callable(listener)
        others, removed = without_last(self._listeners.get(name, ()), listener)
        if removed is None:
            return self
        if others:
            self._listeners[name] = others
        else:
            del self._listeners[name]
            if name in self._warned:
                self._warned -= {name}
        self._tell(_REMOVED, name, removed)
        return self

    def off(self, name: Hashable, listener: Listener) -> Self:
        """The same as `remove_listener`."""
        return self.remove_listener(name, listener)

    def remove_all_listeners(self, name: Hashable = None) -> Self:
        """Remove the listeners of one event, or of all, last to first."""
        names = sorted(self._listeners, key=_REMOVED.__contains__) if name is None else [name]
        for each in names:
            for entry in reversed(self.raw_listeners(each)):
                self.remove_listener(each, entry)
        return self

    def listeners(self, name: Hashable) -> list[Listener]:
        """The event's listeners, in the order of their calls."""
        return [original(entry) for entry in self._listeners.get(name, ())]

    def raw_listeners(self, name: Hashable) -> list[Listener]:
        """Like `listeners`, but one added by `once` is in its wrapper, as ``.listener``."""
        return list(self._listeners.get(name, ()))

    def listener_count(self, name: Hashable, listener: Listener | None = None) -> int:
        """How many listeners the event has, or how many times it has `listener`."""
        entries = self._listeners.get(name, ())
        return len(entries) if listener is None else count_matches(entries, listener)

    def event_names(self) -> list[Hashable]:
        """The events that have listeners."""
        return list(self._listeners)

    def set_max_listeners(self, limit: float) -> Self:
        """Warn when an event has more listeners than this. 0 and `math.inf` mean no limit."""
        if not limit >= 0:
            raise ValueError(f"the limit on listeners must be 0 or more, not {limit!r}")
        self._max_listeners = limit
        return self

    def get_max_listeners(self) -> float:
        """The limit from `set_max_listeners`, or else `default_max_listeners`."""
        return self.default_max_listeners if self._max_listeners is None else self._max_listeners

    def _add_listener(self, name: Hashable, listener: Listener, *, first: bool) -> Self:
        _core.check_callable(listener)
        self._tell(_ADDING, name, listener)
        entries = with_entry(self._listeners.get(name, ()), listener, first=first)
        self._listeners[name] = entries
        if 0 < self.get_max_listeners() < len(entries) and name not in self._warned:
            self._warned |= {name}
            warnings.warn(
                f"{len(entries)} listeners for {name!r} were added to one "
                f"{type(self).__name__}, which may be a leak. If they are all wanted, "
                "raise the limit with set_max_listeners()",
                MaxListenersExceededWarning,
                stacklevel=_users_stack_level(),
            )
        return self

    def _tell(self, spellings: tuple[str, ...], name: Hashable, entry: Listener) -> None:
        for spelling in spellings:
            if spelling in self._listeners:
                self.emit(spelling, name, original(entry))

    def _check_error_is_heard(self, args: tuple[object, ...]) -> None:
        if ERROR_MONITOR in self._listeners:
            self.emit(ERROR_MONITOR, *args)
        if "error" not in self._listeners:
            error = args[0] if args else None
            raise error if isinstance(error, BaseException) else UnhandledErrorEvent(error)

    def _adopt(self, result: object, name: Hashable) -> None:
        if isinstance(result, CoroutineType):
            coroutine = result
            try:
                result = _core.Promise.resolve(coroutine)
            except (_core.NoLoopError, _core.ScopeClosedError) as error:
                coroutine.close()
                error.add_note(
                    f"The listener {_core.name_of(coroutine)} for {name!r} is async, "
                    "so it needs a scope to run in"
                )
                raise
        # Emitting "error" for the failure of an "error" listener could go on for ever.
        if self._capture_rejections and name != "error" and isinstance(result, _core.Promise):
            result.catch(self._emit_rejection)

    def _emit_rejection(self, error: BaseException) -> None:
        if isinstance(error, _core.AbortError):
            raise error  # The loop ignores it if a cancellation caused it.
        _core.next_tick(self.emit, "error", error)
