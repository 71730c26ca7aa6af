"""Which variables, attributes and containers each line of a source file uses.

This reads the source, since bytecode differs between versions of Python. It follows only dotted
names, such as ``self.pool.free``. In ``peers[n].state = x`` it sees a read of ``peers`` alone.
"""

from __future__ import annotations

import ast
import linecache
import warnings
from collections import defaultdict
from functools import lru_cache
from typing import Any, NamedTuple

from ..._search.steps import COUNT, READ, WRITE, Effect

# Any other method of a container, or of one of trio's objects, is taken to change it.
_READING_METHODS = frozenset(
    {"get", "keys", "values", "items", "copy", "count", "index"}
    | {"is_set", "wait", "locked", "statistics"}
)
_KEYED_METHODS = frozenset({"get", "pop", "setdefault", "add", "remove", "discard"})


class Use(NamedTuple):
    """``self.free.pop()`` has the names ("self", "free"), reads the last, and writes its value.

    Attributes:
        is_call: It calls a method of the value, and does not only pass the value on.
        comes_last: Its effect comes after any await in the line.
        key: If the value is a dict or a set, the one item that it uses.
    """

    names: tuple[str, ...]
    on_name: Effect
    on_value: Effect | None
    is_call: bool = False
    comes_last: bool = False
    key: ast.expr | None = None


def uses_by_line(filename: str) -> dict[int, list[Use]]:
    """Empty if the file has no source."""
    return _parse("".join(linecache.getlines(filename)))


@lru_cache(maxsize=256)
def _parse(source: str) -> dict[int, list[Use]]:
    finder = _UseFinder()
    try:
        with warnings.catch_warnings(action="ignore"):  # Importing the file has given them.
            finder.visit(ast.parse(source))
    except (SyntaxError, RecursionError):
        return {}  # Such as a template that was compiled to Python.
    return dict(finder.uses)


def _has_await(*nodes: ast.AST) -> bool:
    return any(isinstance(each, ast.Await) for node in nodes for each in ast.walk(node))


class _UseFinder(ast.NodeVisitor):
    def __init__(self) -> None:
        self.uses: dict[int, list[Use]] = defaultdict(list)
        self._class = ""

    def _add(self, node: ast.expr, on_name: Effect, on_value: Effect | None, **more: Any) -> None:
        names: list[str] = []
        while isinstance(node, ast.Attribute):
            is_private = node.attr.startswith("__") and not node.attr.endswith("__")
            names.insert(0, self._class * is_private + node.attr)  # As Python renames it.
            node = node.value
        if isinstance(node, ast.Name):
            self.uses[node.lineno].append(Use((node.id, *names), on_name, on_value, **more))
        else:
            self.visit(node)

    def _add_target(self, node: ast.expr, effect: Effect) -> None:
        if isinstance(node, ast.Subscript):
            self._add(node.value, READ, effect, comes_last=True, key=node.slice)
            self.visit(node.slice)
        else:
            self._add(node, effect, None, comes_last=True)

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        outer, self._class = self._class, f"_{node.name.lstrip('_')}"
        self.generic_visit(node)
        self._class = outer

    def visit_Name(self, node: ast.Name | ast.Attribute | ast.Subscript) -> None:
        if not isinstance(node.ctx, ast.Load):
            self._add_target(node, WRITE)
        elif isinstance(node, ast.Subscript):
            self._add(node.value, READ, READ, key=node.slice)
            self.visit(node.slice)
        else:
            self._add(node, READ, READ)

    visit_Attribute = visit_Subscript = visit_Name

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        if _has_await(node.value):  # As in ``self.total += await f()``, which can lose an update.
            self._add_target(node.target, READ)
            self._add_target(node.target, WRITE)
        else:
            is_count = isinstance(node.op, ast.Add | ast.Sub)
            self._add_target(node.target, COUNT if is_count else WRITE)
        self.visit(node.value)

    def visit_Call(self, node: ast.Call) -> None:
        if isinstance(node.func, ast.Attribute):
            effect = READ if node.func.attr in _READING_METHODS else WRITE
            comes_last = _has_await(*node.args, *node.keywords)
            key = node.args[0] if node.args and node.func.attr in _KEYED_METHODS else None
            self._add(node.func.value, READ, effect, is_call=True, comes_last=comes_last, key=key)
        else:
            self.visit(node.func)
        for argument in *node.args, *node.keywords:
            self.visit(argument)

    def visit_Compare(self, node: ast.Compare) -> None:
        if len(node.ops) == 1 and isinstance(node.ops[0], ast.In | ast.NotIn):
            self._add(node.comparators[0], READ, READ, key=node.left)
            self.visit(node.left)
        else:
            self.generic_visit(node)

    def visit_withitem(self, node: ast.withitem) -> None:
        self._add(node.context_expr, READ, WRITE, is_call=True)  # Such as a lock.
        if node.optional_vars is not None:
            self.visit(node.optional_vars)
