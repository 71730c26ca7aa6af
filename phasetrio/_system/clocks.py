"""A thread's CPU time."""

import sys
import threading
import time
from collections.abc import Callable
from functools import partial


def cpu_clock() -> Callable[[], float]:
    """This thread's CPU time, for a reader on any thread where the system allows that."""
    if sys.platform != "win32" and hasattr(time, "pthread_getcpuclockid"):
        return partial(time.clock_gettime, time.pthread_getcpuclockid(threading.get_ident()))
    return time.thread_time
