"""Real time, for the test tools' own limits.

A test may freeze the clocks. freezegun replaces the functions of `time` in every module that
has imported them, so no name that we bind is safe from it. If our limits read a frozen clock, a
stuck test would hang. So we load a second copy of the module, whose functions nobody else knows.
"""

from __future__ import annotations

import time
from importlib.util import module_from_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Callable

assert time.__spec__ is not None
assert time.__spec__.loader is not None
_time = module_from_spec(time.__spec__)
time.__spec__.loader.exec_module(_time)

real_seconds: Callable[[], float] = _time.perf_counter
cpu_seconds: Callable[[], float] = _time.thread_time
really_sleep: Callable[[float], None] = _time.sleep
