"""Works out which variables and objects a line's dotted names stand for, as the line begins."""

from __future__ import annotations

import ast
import sys
from collections import deque
from inspect import getattr_static
from types import MemberDescriptorType, ModuleType
from typing import TYPE_CHECKING

from ...._trio_internals.channels import channel_behind
from ..._search.steps import READ, Effect

if TYPE_CHECKING:
    from collections.abc import Hashable, Iterator, Mapping
    from types import CodeType, FrameType

    from .uses import Use

_CONTAINERS = list, dict, set, deque, bytearray
NOT_TRACED = sys.stdlib_module_names | {"trio", "_pytest", "pluggy", "hypothesis", "coverage"}


class State:
    """It keeps every object that it has seen alive, so that no two of them share an `id`.

    `parents` maps the lineage of each task to that of the task that started it.
    """

    def __init__(self, parents: Mapping[int, int]) -> None:
        self._parents = parents
        self._kept: dict[int, object] = {}
        self._calls: dict[tuple[int | None, Hashable], int] = {}

    def call_entered(self, frame: FrameType, lineage: int) -> None:
        """A closure's frame does not show which call of the outer function it belongs to.

        We take it to be the latest call by the same task, or else by the nearest of its ancestors.
        """
        for name in frame.f_code.co_cellvars:
            variable = _variable(frame.f_code, name)
            self._calls[lineage, variable] = self._calls[None, variable] = self._id(frame)

    def resolve(
        self, frame: FrameType, variables: Mapping[str, object], use: Use, lineage: int
    ) -> Iterator[tuple[Hashable, str, Effect, Hashable]]:
        """Each piece of state that a use leads through, with its name, effect and key."""
        code, (name, *attributes) = frame.f_code, use.names
        effect = READ if attributes else use.on_name
        value = variables.get(name)
        if name in code.co_cellvars:
            yield (self._id(frame), name), name, effect, None
        elif name in code.co_freevars:
            yield (self._outer_call(_variable(code, name), lineage), name), name, effect, None
        elif name not in code.co_varnames:
            yield (self._id(frame.f_globals), name), name, effect, None
            value = frame.f_globals.get(name)
        for count, attribute in enumerate(attributes, 1):
            effect = use.on_name if count == len(attributes) else READ
            if value is None:
                return
            if _is_trios(type(value)):  # Its methods may change any of its attributes.
                yield self._id(channel_behind(value)), name, effect, None
            owner = vars(value) if type(value) is ModuleType else value
            kind = value if issubclass(type(value), type) else type(value)
            name = f"{kind.__name__}.{attribute}"  # type: ignore[attr-defined]
            yield (self._id(owner), attribute), name, effect, None
            is_needed = count < len(attributes) or use.on_value is not None
            value = _peek(value, attribute) if is_needed else None
        # We do not trace the methods of these, so a call has to stand for what they do.
        is_opaque = issubclass(type(value), _CONTAINERS) or (use.is_call and _is_trios(type(value)))
        if use.on_value is not None and is_opaque:
            key = _key(use, variables) if issubclass(type(value), dict | set) else None
            yield self._id(channel_behind(value)), name, use.on_value, key

    def _outer_call(self, variable: Hashable, lineage: int | None) -> Hashable:
        while lineage is not None and (lineage, variable) not in self._calls:
            lineage = self._parents.get(lineage)
        return self._calls.get((lineage, variable), variable)  # It may be from before the run.

    def _id(self, value: object) -> int:
        self._kept[id(value)] = value
        return id(value)


def may_be_shared(frame: FrameType, use: Use) -> bool:
    """False for most uses: of a local variable itself, a function, or a module such as trio."""
    code, name = frame.f_code, use.names[0]
    if name in code.co_freevars or name in code.co_cellvars:
        return True
    if name in code.co_varnames:
        return len(use.names) > 1 or use.on_value is not None
    if name not in frame.f_globals or name not in code.co_names:
        return False  # A builtin, or a variable of a comprehension or a lambda in this line.
    if use.on_name is not READ:
        return True
    value = frame.f_globals[name]
    if type(value) is ModuleType:
        return value.__name__.partition(".")[0] not in NOT_TRACED
    return len(use.names) > 1 or not callable(value)


def _key(use: Use, variables: Mapping[str, object]) -> Hashable:
    """The key, if it is a known str, int or bytes. Otherwise None, for the whole container."""
    key: object = use.key.value if isinstance(use.key, ast.Constant) else None
    if isinstance(use.key, ast.Name):
        key = variables.get(use.key.id)
    return key if type(key) in (str, int, bytes) else None


def _variable(code: CodeType, name: str) -> Hashable:
    return code.co_filename, code.co_qualname.partition(".<")[0], name


def _peek(owner: object, name: str) -> object:
    """An attribute's value, without running a property or `__getattr__`."""
    value = getattr_static(owner, name, None)
    if type(value) is not MemberDescriptorType:
        return value
    try:
        return value.__get__(owner)
    except (AttributeError, TypeError):  # The slot is empty, or the owner is the class itself.
        return None


def _is_trios(kind: type) -> bool:
    return str(kind.__module__).partition(".")[0] in ("trio", "anyio")
