"""Real SIGINTs at random moments."""

import random
import signal
import subprocess
import time

import interrupted
import pytest
from sizes import size
from systems import SignalledPython

ACTIVITIES = list(interrupted.ACTIVITIES)
COUNT = size(len(ACTIVITIES), stress=200)


@pytest.mark.parametrize(
    ("activity", "seed"), [(ACTIVITIES[seed % len(ACTIVITIES)], seed) for seed in range(COUNT)]
)
def test_ctrl_c_runs_close_callbacks_and_comes_out(activity, seed, tmp_path):
    command = [interrupted.__file__, activity]
    with SignalledPython(command, tmp_path, stdout=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline() == "ready\n"
            time.sleep(random.Random(seed).uniform(0, 0.05))
            child.send(signal.SIGINT)
            output, _ = child.communicate(timeout=90)
        finally:
            child.kill()
    assert (output.split(), child.returncode) == (["closed", "interrupted"], 0)
