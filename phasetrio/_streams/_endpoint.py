"""What sockets, servers and children share: a place in a scope, and a safe way to call users.

Whatever the loop calls in them is protected from Ctrl-C, and reaches users only through a
`Dispatcher`. That never raises, so no change of state is left half done. But a listener
may do anything, so code that follows one looks at the state afresh.
"""

import inspect
from collections.abc import Callable, Hashable
from typing import Self, TypeAlias

from trio.lowlevel import enable_ki_protection

from .. import _core
from ..events import EventEmitter

Callback: TypeAlias = Callable[..., object]


class Endpoint(EventEmitter):
    _refd = True

    @enable_ki_protection
    def ref(self) -> Self:
        """Hold the scope open while there is anything to wait for. This is the default."""
        self._refd = True
        self._update_hold()
        return self

    @enable_ki_protection
    def unref(self) -> Self:
        """Let the scope exit, and close this when it does."""
        self._refd = False
        self._update_hold()
        return self

    def has_ref(self) -> bool:
        """Whether this is ref'd, as opposed to unref'd."""
        return self._refd

    def _update_hold(self) -> None:
        raise NotImplementedError


class Dispatcher:
    """Puts `emitter` in the current scope, which gets the errors of its listeners."""

    def __init__(self, emitter: Endpoint, kind: str, on_cancel: Callable[[], object]) -> None:
        self.emitter = emitter
        self.resource = _core.Resource(kind, emitter.__repr__, on_cancel).unref()

    def hold_scope(self, wanted: bool) -> None:
        (self.resource.ref if wanted and self.emitter.has_ref() else self.resource.unref)()

    @enable_ki_protection
    def emit(self, name: Hashable, *args: object) -> None:
        unheard = name == "error" and not self.emitter.listener_count(name)
        try:
            self.emitter.emit(name, *args)
        except BaseException as error:
            self.resource.report(error, str(name), unheard=unheard and error is args[0])

    @enable_ki_protection
    def call_back(self, callback: Callback, error: BaseException | None = None) -> None:
        self.resource.call(callback, *arguments_for(callback, error))


def arguments_for(callback: Callback, error: BaseException | None) -> tuple[object, ...]:
    """As in JavaScript, a callback may take the error, or leave it out."""
    try:
        signature = inspect.signature(callback)
    except ValueError:  # Some built-in functions have none.
        return (error,)
    preferred, other = ((), (None,)) if error is None else ((error,), ())
    try:
        signature.bind(*preferred)
    except TypeError:
        return other
    return preferred
