"""Waits for a `subprocess.Popen` to exit. Trio can do that only for a process that it started."""

from __future__ import annotations

import math
import os
from typing import TYPE_CHECKING

import trio

if TYPE_CHECKING:
    import subprocess


async def wait_for_exit(process: subprocess.Popen[bytes]) -> None:
    """Return once the process has exited and has been reaped."""
    if process.poll() is not None:
        return
    try:
        pidfd = os.pidfd_open(process.pid)
    except (AttributeError, OSError):  # Only Linux has it, and descriptors can run out.
        # A child may live for days, so its thread must not count against trio's usual limit.
        unlimited = trio.CapacityLimiter(math.inf)
        await trio.to_thread.run_sync(process.wait, abandon_on_cancel=True, limiter=unlimited)
        return
    try:
        await trio.lowlevel.wait_readable(pidfd)
    finally:
        trio.lowlevel.notify_closing(pidfd)
        os.close(pidfd)
    process.wait()  # It has exited, so this does not block.
