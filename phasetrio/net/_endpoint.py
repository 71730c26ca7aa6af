"""What servers and sockets share: a place in a scope, and a safe way to call users' code.

Whatever the loop calls here is protected from Ctrl-C, and reaches users only through
`_emit` and `_call_back`. Those never raise, so no change of state is left half done.
But a listener may do anything, so code that follows one looks at the state afresh.
"""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Self

from trio.lowlevel import enable_ki_protection

from ..events import EventEmitter

if TYPE_CHECKING:
    from .. import _core
    from ._addresses import Callback


class Endpoint(EventEmitter):
    _resource: _core.Resource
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

    @enable_ki_protection
    def _emit(self, name: str, *args: object) -> None:
        resource = self._resource
        unheard = name == "error" and name not in self._listeners
        try:
            self.emit(name, *args)
        except BaseException as error:
            resource.report(error, name, unheard=unheard and error is args[0])

    @enable_ki_protection
    def _call_back(self, callback: Callback, error: BaseException | None = None) -> None:
        self._resource.call(callback, *arguments_for(callback, error))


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
