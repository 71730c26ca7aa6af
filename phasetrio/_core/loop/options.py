"""The options of a loop, checked where they are given."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, TypeAlias

import attrs

from ..base.calling import check_optional_callables
from ..base.durations import Delay, to_seconds

if TYPE_CHECKING:
    from collections.abc import Callable

    from ..promises.promise import Promise

ErrorHandler: TypeAlias = "Callable[[Exception], object]"
RejectionHandler: TypeAlias = "Callable[[Exception, Promise[Any]], object]"


def _optional_seconds(delay: Delay | None) -> float | None:
    return None if delay is None else to_seconds(delay)


@attrs.frozen(kw_only=True)
class LoopOptions:
    startup: float = attrs.field(default=0.001, converter=to_seconds)
    poll_limit: int = 1024
    debug: bool = False
    on_error: ErrorHandler | None = None
    on_unhandled_rejection: RejectionHandler | None = None
    slow_callback: float | None = attrs.field(default=None, converter=_optional_seconds)

    def __attrs_post_init__(self) -> None:
        check_optional_callables(self.on_error, self.on_unhandled_rejection)
        if not 0 <= self.startup < math.inf:
            raise ValueError(f"startup must be finite and not negative, not {self.startup!r}")
        if not isinstance(self.poll_limit, int):
            raise TypeError(f"poll_limit must be a whole number, not {self.poll_limit!r}")
        if self.poll_limit < 1:
            raise ValueError(f"poll_limit must be at least 1, not {self.poll_limit!r}")
        if self.slow_callback is not None and self.slow_callback < 0:
            raise ValueError(f"slow_callback must not be negative, not {self.slow_callback!r}")
