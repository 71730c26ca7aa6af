"""The Node program and its port print the same: output.txt, which Node wrote."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "examples" / "port"
NODE = shutil.which("node")


@pytest.mark.parametrize(
    "command",
    [
        [sys.executable, "-W", "error", FOLDER / "jobs.py"],
        pytest.param(
            [NODE, FOLDER / "jobs.js"],
            marks=pytest.mark.skipif(NODE is None, reason="Node is not installed"),
        ),
    ],
    ids=["port", "original"],
)
def test_output(command):
    output = subprocess.check_output(command, text=True, timeout=50)
    assert output == (FOLDER / "output.txt").read_text()
