"""Every ``python`` block in the docs runs, and prints the ``text`` block that follows it.

A block that defines tests is run by pytest instead. Fragments are fenced as ``py``.
"""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def scripts():
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        blocks = list(re.finditer(r"^```(\S*).*?\n(.*?)^```$", text, re.MULTILINE | re.DOTALL))
        for block, following in zip(blocks, [*blocks[1:], None], strict=False):
            if block[1] == "python":
                output = following[2] if following and following[1] == "text" else None
                line = text.count("\n", 0, block.start()) + 1
                marks = [pytest.mark.posix("it runs tr")] if 'spawn("tr"' in block[2] else []
                yield pytest.param(block[2], output, marks=marks, id=f"{page.name}:{line}")


@pytest.mark.parametrize(("source", "output"), list(scripts()))
def test_the_code_runs(source, output, tmp_path):
    (tmp_path / "example.py").write_text(source, encoding="utf-8")
    runner = ["-m", "pytest"] if re.search(r"def test_", source) else []
    command = [sys.executable, *runner, "example.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stdout + done.stderr
    if output is not None:
        assert done.stdout == output
