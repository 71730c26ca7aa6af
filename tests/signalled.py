"""Runs ``python signalled.py FILE (SCRIPT | -m MODULE) ARG...``, and raises the signal in FILE.

On Windows, one process cannot signal another alone. A console's Ctrl-C is raised on a new
thread of each process, so this does the same. See `systems.SignalledPython`.
"""

import runpy
import signal
import sys
import threading
import time
from pathlib import Path


def raise_on_request(request):
    while not (request.exists() and (signum := request.read_text())):
        time.sleep(0.005)
    signal.raise_signal(int(signum))


if __name__ == "__main__":
    request = Path(sys.argv.pop(1))
    threading.Thread(target=raise_on_request, args=[request], daemon=True).start()
    is_module = sys.argv[1] == "-m"
    del sys.argv[: 1 + is_module]
    (runpy.run_module if is_module else runpy.run_path)(sys.argv[0], run_name="__main__")
