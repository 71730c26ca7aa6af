"""Node's ``child_process`` module: programs that a scope owns, started without a shell."""

from .._exports import publish as _publish
from ._child import ChildProcess, spawn
from ._exec_file import MaxBufferError, exec_file

__all__ = ["ChildProcess", "MaxBufferError", "exec_file", "spawn"]

_publish(globals())
