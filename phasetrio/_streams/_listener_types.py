"""For the overloads that check listeners. Only type checkers import this."""

from collections.abc import Callable
from typing import Literal, TypeAlias

Bare: TypeAlias = Callable[[], object]
OnError: TypeAlias = Callable[[BaseException], object]
EmitterEvent: TypeAlias = Literal["new_listener", "remove_listener"]
