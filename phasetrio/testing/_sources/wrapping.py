"""Wraps the functions through which a program reads a real clock or gets random bytes.

A function is wrapped in its own module, and in the globals of each module of the program that
has imported it by name. A reference that is kept anywhere else is missed, and so is a call from C.

Finding those modules takes milliseconds, so the wrappers stay in place for a whole search. Each
passes a call on unchanged, unless the calling context has a handler for it.
"""

from __future__ import annotations

import os
import random
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from types import BuiltinFunctionType, MappingProxyType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

import attrs

from ..._core import run_in_thread
from ..._frames import package_of
from .._runtime.waits import line_at

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping
    from types import FrameType

CLOCKS = ("monotonic", "perf_counter", "time", "monotonic_ns", "perf_counter_ns", "time_ns")
OTHER_CLOCKS = ("clock_gettime", "clock_gettime_ns", "process_time", "process_time_ns")

# What these read does not steer the program under test. Nor does what pytest's plugins read.
_TOOLS = frozenset(
    {"logging", "trio", "phasetrio", "pytest", "_pytest", "pluggy", "xdist", "execnet"}
    | {"coverage", "freezegun", "hypothesis"}
)

_THREAD_JOBS_FILE = run_in_thread.__code__.co_filename


@attrs.frozen
class Call:
    """A call of a wrapped function by the program."""

    name: str
    original: Callable[..., Any]
    caller: FrameType
    through: str | None  # The function of the standard library that the program itself called.

    @property
    def is_by_tool(self) -> bool:
        return _is_tool(package_of(self.caller))

    @property
    def line(self) -> str:
        """A library's ``client.py`` could be taken for the user's, so this names its package."""
        place = line_at(self.caller).place
        is_in_package = self.caller.f_globals.get("__package__")
        return f"{place} in {package_of(self.caller)}" if is_in_package else place

    def __str__(self) -> str:
        through = f" (through {self.through})" if self.through else ""
        return f"{self.name}{through} at {self.line}"


# It is given the `Call` and then the arguments, and returns the result.
Handler: TypeAlias = "Callable[..., Any]"

_HANDLERS: ContextVar[Mapping[str, Handler]] = ContextVar(
    "phasetrio handlers", default=MappingProxyType({})
)


class _Wrapper:
    """Not a function, since a builtin that is kept in a class must not become a method."""

    def __init__(self, owner: Any, name: str) -> None:
        self.owner = owner
        self.full_name = f"{owner.__name__}.{name}"
        self.__module__, self.__name__, self.__qualname__ = owner.__name__, name, name
        self.__wrapped__: Any = getattr(owner, name)

    def __call__(self, *args: object, **kwargs: object) -> Any:
        call = _find_caller(self, sys._getframe(1))
        if call is not None:
            # freezegun replaces each reference that it knows, and it does not know this one.
            current = getattr(self.owner, self.__name__)
            if getattr(current, "__module__", None) == "freezegun.api":
                return current(*args, **kwargs)
            if (handler := _HANDLERS.get().get(self.full_name)) is not None:
                return handler(call, *args, **kwargs)
        return self.__wrapped__(*args, **kwargs)

    def __get__(self, instance: object, _: object = None) -> Any:
        is_method = instance is not None and isinstance(self.owner, type)
        return MethodType(self, instance) if is_method else self

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        return _look_up, (self.full_name,)


def _look_up(full_name: str) -> object:
    module, _, name = full_name.partition(".")
    return getattr(sys.modules[module], name)


def _is_tool(package: str) -> bool:
    return package in _TOOLS or package.startswith("pytest_")


def _find_caller(wrapper: _Wrapper, frame: FrameType | None) -> Call | None:
    # We must hear of a seed whoever sets it. And `run_in_thread(time.time)` is the program's
    # reading, although we make the call.
    if frame and (wrapper.owner is random or frame.f_code.co_filename == _THREAD_JOBS_FILE):
        return Call(wrapper.full_name, wrapper.__wrapped__, frame, None)
    through = None
    while frame is not None and not _is_tool(package := package_of(frame)):
        if package not in sys.stdlib_module_names:
            return Call(wrapper.full_name, wrapper.__wrapped__, frame, through)
        through, frame = frame.f_code.co_qualname, frame.f_back
    return None


_WRAPPERS = [
    *(_Wrapper(time, name) for name in (*CLOCKS, *OTHER_CLOCKS, "sleep") if hasattr(time, name)),
    *(_Wrapper(os, name) for name in ("urandom", "getrandom") if hasattr(os, name)),
    _Wrapper(random, "seed"),
    _Wrapper(random, "setstate"),
]
# Every draw from a `Random` ends in one of the last two.
_METHODS = [_Wrapper(random.Random, name) for name in ("seed", "random", "getrandbits")]

_lock = threading.Lock()
_users = 0
_restore = ExitStack()


@contextmanager
def wrapped() -> Iterator[None]:
    """Keep the wrappers in place. Only the outermost of these blocks is slow."""
    global _users
    with _lock:
        _users += 1
        if _users == 1:
            _install()
        else:
            _wrap_in_own_modules()  # A test may have put an original back.
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _restore.close()


@contextmanager
def handling(handlers: Mapping[str, Handler]) -> Iterator[None]:
    """Send this context's calls of these functions, by full name, to their handlers."""
    token = _HANDLERS.set({**_HANDLERS.get(), **handlers})
    try:
        yield
    finally:
        _HANDLERS.reset(token)


def _wrap_in_own_modules() -> None:
    for wrapper in _WRAPPERS:
        current = getattr(wrapper.owner, wrapper.__name__)
        # Anything else is a fake of the test's, which is no real clock.
        if type(current) in (BuiltinFunctionType, MethodType):
            wrapper.__wrapped__ = current
            setattr(wrapper.owner, wrapper.__name__, wrapper)


def _install() -> None:
    _wrap_in_own_modules()
    in_use = [each for each in _WRAPPERS if getattr(each.owner, each.__name__) is each]
    _replace(_programs_modules(), {id(each.__wrapped__): each for each in in_use})
    for method in _METHODS:
        name = method.__name__
        method.__wrapped__ = getattr(random.Random, name)
        if name in vars(random.Random):
            _restore.callback(setattr, random.Random, name, method.__wrapped__)
        else:  # It is inherited.
            _restore.callback(delattr, random.Random, name)
        setattr(random.Random, name, method)
    _restore.callback(_uninstall)


def _uninstall() -> None:
    # A module that was imported meanwhile has wrappers too.
    _replace([time, os, *_programs_modules()], {id(each): each.__wrapped__ for each in _WRAPPERS})


def _programs_modules() -> list[ModuleType]:
    """With `random`, since `secrets` and `SystemRandom` get their bytes through its globals."""
    return [random] + [
        module
        for name, module in list(sys.modules.items())
        if (package := name.partition(".")[0]) not in sys.stdlib_module_names
        if not _is_tool(package) and type(module) is ModuleType  # A lazy one would be loaded.
    ]


def _replace(modules: list[ModuleType], by_id: Mapping[int, object]) -> None:
    for module in modules:
        if not by_id.keys().isdisjoint(map(id, vars(module).values())):
            for name, value in list(vars(module).items()):
                if id(value) in by_id:
                    vars(module)[name] = by_id[id(value)]
