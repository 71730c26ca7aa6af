"""Hooks for `os.fork`, which Windows lacks."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Collection


def after_fork_in_child(
    fn: Callable[[], object], *, holding: Callable[[], Collection[int]] | None = None
) -> None:
    """Call `fn` in each forked child. The signals that `holding` gives wait until it has run.

    Without that wait, a signal that is sent to a child just after the fork would be lost.
    """
    if sys.platform == "win32" or not hasattr(os, "register_at_fork"):
        return
    os.register_at_fork(after_in_child=fn)
    if holding is None:
        return
    forking_thread = threading.local()

    def hold() -> None:
        forking_thread.mask = signal.pthread_sigmask(signal.SIG_BLOCK, holding())

    def release() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, forking_thread.mask)

    os.register_at_fork(before=hold, after_in_parent=release, after_in_child=release)
