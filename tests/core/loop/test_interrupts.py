"""Real SIGINTs at random moments."""

import random
import signal
import subprocess
import sys
import time

import interrupted
import pytest
from sizes import size

ACTIVITIES = list(interrupted.ACTIVITIES)
COUNT = size(len(ACTIVITIES), stress=200)


@pytest.mark.parametrize(
    ("activity", "seed"), [(ACTIVITIES[seed % len(ACTIVITIES)], seed) for seed in range(COUNT)]
)
def test_ctrl_c_runs_close_callbacks_and_comes_out(activity, seed):
    command = [sys.executable, interrupted.__file__, activity]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "ready\n"
            time.sleep(random.Random(seed).uniform(0, 0.05))
            child.send_signal(signal.SIGINT)
            output, _ = child.communicate(timeout=90)
        finally:
            child.kill()
    assert (output.split(), child.returncode) == (["closed", "interrupted"], 0)
