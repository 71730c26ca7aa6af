"""A thread's CPU time."""

import sys
import threading
import time
from collections.abc import Callable
from functools import partial


def cpu_clock() -> Callable[[], float]:
    """This thread's CPU time, for a reader on any thread."""
    if sys.platform != "win32" and hasattr(time, "pthread_getcpuclockid"):
        return partial(time.clock_gettime, time.pthread_getcpuclockid(threading.get_ident()))
    return _EstimatingClock().read


class _EstimatingClock:
    """For systems on which a thread can read only its own CPU time.

    Another thread gets the owner's last reading, plus all that the process has used since.
    """

    def __init__(self) -> None:
        self._owner = threading.get_ident()
        self._last = time.thread_time(), time.process_time()

    def read(self) -> float:
        if threading.get_ident() == self._owner:
            self._last = time.thread_time(), time.process_time()
            return self._last[0]
        thread, process = self._last
        return thread + time.process_time() - process
