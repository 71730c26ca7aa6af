"""What sockets, servers and children share: a place in a scope, and a safe way to call users.

A listener's error must not escape into a socket's own code, or it would leave a change of state
half done. So that code is protected from Ctrl-C, and calls listeners only through a
`ScopedEmitter`, which gives their errors to the scope.

A listener may still do anything to the socket, such as destroy it. So code that follows an
`emit` must look at the state again.
"""

import contextlib
import inspect
import re
import sys
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from trio.lowlevel import enable_ki_protection

from .. import _core
from ..events import EventEmitter
from ..events._signals import Signal, abort_error

Callback: TypeAlias = Callable[..., object]

if sys.version_info >= (3, 14):
    from annotationlib import Format

    _UNEVALUATED = {"annotation_format": Format.STRING}  # Evaluating one could raise.
else:
    _UNEVALUATED: dict[str, Any] = {}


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

    if not TYPE_CHECKING:  # A type checker would take this to allow any attribute.

        def __setattr__(self, name, value):
            """Refuse Node's spelling of an attribute, which nothing would ever read."""
            if not (name.islower() or hasattr(type(self), name)):
                ours = re.sub(r"(?<=[a-z])[A-Z]", r"_\g<0>", name).lower()
                if "_" in ours and hasattr(type(self), ours):
                    raise AttributeError(f"{name} is Node's spelling. Here it is {ours}")
            super().__setattr__(name, value)


class ScopedEmitter:
    """Puts `emitter` in the current scope, which gets the errors of its listeners."""

    def __init__(self, emitter: Endpoint, kind: str, on_cancel: Callable[[], object]) -> None:
        self.emitter = emitter
        self.resource = _core.Resource(kind, emitter.__repr__, on_cancel).unref()
        self._abort_listener: tuple[Signal, Callback] | None = None

    def hold_scope(self, wanted: bool) -> None:
        (self.resource.ref if wanted and self.emitter.has_ref() else self.resource.unref)()

    @enable_ki_protection
    def emit(self, name: Hashable, *args: object) -> None:
        is_unhandled = name == "error" and not self.emitter.listener_count(name)
        try:
            self.emitter.emit(name, *args)
        except BaseException as error:
            self.resource.report(error, str(name), is_unhandled=is_unhandled and error is args[0])

    @enable_ki_protection
    def emit_close(self, *args: object) -> None:
        self.forget_signal()
        self.emit("close", *args)

    @enable_ki_protection
    def call_back(self, callback: Callback, error: BaseException | None = None, *more: int) -> None:
        for observer in _core.observers_here():
            observer.calling(callback)
        self.resource.call(callback, *arguments_for(callback, error, *more))

    def on_abort(self, signal: Signal | None, fn: Callable[[BaseException], object]) -> None:
        """Call `fn` with an `AbortError` if `signal` is aborted, now or before ``"close"``."""
        if signal is None or self.resource.stopped:
            return
        if signal.aborted:
            fn(abort_error(signal))
        else:
            self._abort_listener = signal, enable_ki_protection(lambda _: fn(abort_error(signal)))
            signal.on("abort", self._abort_listener[1])

    def forget_signal(self) -> None:
        if self._abort_listener is not None:
            (signal, listener), self._abort_listener = self._abort_listener, None
            signal.off("abort", listener)


def check_callback(callback: object) -> None:
    if isinstance(callback, str):
        raise TypeError(
            f"expected a function, but got {callback!r}. "
            f"Give an encoding by name, as in write(data, encoding={callback!r})"
        )
    _core.check_callable(callback)


def arguments_for(callback: Callback, error: BaseException | None, *more: int) -> tuple[Any, ...]:
    """As in JavaScript, a callback may take the error and what follows it, or leave them out."""
    try:
        signature = inspect.signature(callback, **_UNEVALUATED)
    except ValueError:  # Some built-in functions have none.
        return (error,)
    choices = [(), (None,), (None, *more)] if error is None else [(error,), (), (error, *more)]
    for arguments in choices:
        with contextlib.suppress(TypeError):
            signature.bind(*arguments)
            return arguments
    return (error,)  # The call will say what is wrong.
