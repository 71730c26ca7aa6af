"""The pipes that `trio.lowlevel.open_process` gives a child.

On Windows they are named pipes with overlapped I/O, for which trio has no public stream. That
function is async, and `spawn` is not, so we make the pipes ourselves.
"""

from typing import Any

from trio._subprocess_platform import create_pipe_from_child_output, create_pipe_to_child_stdin


def open_trio_pipe(*, to_child: bool) -> tuple[Any, int]:
    """Our end, which is a trio stream with a synchronous ``close``, and the child's descriptor."""
    return create_pipe_to_child_stdin() if to_child else create_pipe_from_child_output()
