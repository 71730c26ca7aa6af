"""The examples in the manual run, and print what it shows.

A ``python`` block is a program, and must print the ``text`` block that follows it. One that defines
tests is run by pytest instead. A ``console`` block that starts with ``$ pytest`` is run on the last
``python`` block, and must print those lines in that order. Fragments are fenced as ``py``.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
OUTSIDE_DOCS = [ROOT / "README.md", ROOT / "CHANGELOG.md"]
MANUAL = [*OUTSIDE_DOCS, *sorted((ROOT / "docs").rglob("*.md"))]
RELEASED = Path(__file__).with_name("released_examples.md")


def blocks(page):
    """Yield the language, text and place of each fenced block."""
    text = page.read_text(encoding="utf-8")
    for block in re.finditer(r"^```(\S*).*?\n(.*?)^```$", text, re.MULTILINE | re.DOTALL):
        line = text.count("\n", 0, block.start()) + 1
        yield block[1], block[2], f"{page.relative_to(ROOT).as_posix()}:{line}"


def programs(*pages):
    for page in pages:
        found = list(blocks(page))
        for (language, source, place), following in zip(found, [*found[1:], None], strict=False):
            if language == "python":
                output = following[1] if following and following[0] == "text" else None
                marks = [pytest.mark.posix("it runs tr")] if 'spawn("tr"' in source else []
                yield pytest.param(source, output, marks=marks, id=place)


def transcripts():
    for page in MANUAL:
        source = None
        for language, text, place in blocks(page):
            if language == "python":
                source = text
            elif language == "console" and text.startswith("$ pytest "):
                marks = [pytest.mark.posix("the replay command is quoted for a POSIX shell")]
                yield pytest.param(source, text, marks=marks, id=place)


def python(*arguments, cwd):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=100)


def output_of(source, folder):
    (folder / "example.py").write_text(source, encoding="utf-8")
    runner = ["-m", "pytest"] if "def test_" in source else []
    done = python(*runner, "example.py", cwd=folder)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(("source", "shown"), list(programs(*MANUAL)))
def test_a_program_prints_what_the_manual_shows(source, shown, tmp_path):
    printed = output_of(source, tmp_path)
    if shown is not None:
        assert printed == shown


@pytest.mark.parametrize(("source", "transcript"), list(transcripts()))
def test_pytest_prints_what_the_manual_shows(source, transcript, tmp_path):
    command, *shown = transcript.splitlines()
    arguments = shlex.split(command)[1:]
    (tmp_path / arguments[1]).write_text(source, encoding="utf-8")
    printed = python("-m", *arguments, cwd=tmp_path).stdout

    remaining = iter(printed.splitlines())
    for line in shown:
        pattern = ".*".join(map(re.escape, line.split("...")))  # "..." stands for what is left out.
        if line not in ("", "..."):
            assert any(re.fullmatch(pattern, each) for each in remaining), f"{line}\n\n{printed}"


@pytest.mark.parametrize(("source", "shown"), list(programs(RELEASED)))
def test_a_released_example_prints_what_it_did(source, shown, tmp_path):
    def without_what_may_change(text):
        """Remove schedule strings, and the count from `print(found.runs, found.exhaustive)`."""
        return re.sub(r"\bpt\d[\w:.,=-]*|^\d+(?= True$)", "", text, flags=re.MULTILINE)

    printed = output_of(source, tmp_path)
    if shown is not None:
        assert without_what_may_change(printed) == without_what_may_change(shown)


@pytest.mark.parametrize("page", OUTSIDE_DOCS, ids=lambda page: page.name)
def test_links_that_sphinx_does_not_check_lead_somewhere(page):
    links = re.findall(r"\]\((?!https:)([^)#]+)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    assert links
    for path, anchor in links:
        assert (ROOT / path).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", (ROOT / path).read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
