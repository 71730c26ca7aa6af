"""For the overloads that check listeners. Only type checkers import this.

Each class lists its events once, in a protocol, which is the type of all five ways to add
a listener.
"""

from collections.abc import Callable
from typing import Literal, TypeAlias, TypeVar

Emitter = TypeVar("Emitter", covariant=True)

Bare: TypeAlias = Callable[[], object]
OnError: TypeAlias = Callable[[BaseException], object]
EmitterEvent: TypeAlias = Literal["new_listener", "remove_listener"]
