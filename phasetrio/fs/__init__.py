"""Files, read and written in worker threads.

Each function returns a promise, which settles in the poll phase. Given ``callback=``,
it returns None instead, and calls back in the poll phase with an `outcome.Outcome`:
``result.unwrap()`` gives the value or raises the error.
"""

from .._exports import publish as _publish
from ._operations import append_file, mkdir, read_dir, read_file, rename, stat, unlink, write_file

__all__ = [
    "append_file",
    "mkdir",
    "read_dir",
    "read_file",
    "rename",
    "stat",
    "unlink",
    "write_file",
]

_publish(globals())
