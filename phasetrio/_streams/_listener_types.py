"""For the overloads that check listeners. Only type checkers import this."""

from collections.abc import Callable
from typing import Literal, TypeAlias, TypeVar

Method = TypeVar("Method")

Bare: TypeAlias = Callable[[], object]
OnError: TypeAlias = Callable[[BaseException], object]
EmitterEvent: TypeAlias = Literal["new_listener", "remove_listener"]


def like(model: Method) -> Callable[[object], Method]:
    """Give a method the overloads of another. Pyright would not follow ``once = on``."""
    return lambda _: model
