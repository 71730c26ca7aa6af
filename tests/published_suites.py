"""Explores the tests of published libraries, unchanged. `nox -s published` runs this.

It takes a folder with the source archives of those libraries. Each suite runs plain and then with
``--phasetrio-explore=10``. It fails if too few of the trio tests were explored, if one is not
accounted for, or if a test has a different result with the flag.

Then it runs trio's tests of nurseries and cancellation with `phasetrio.open_nursery` in place of
trio's. It fails unless just those fail that ``trio_stand_in.py`` lists.
"""

import argparse
import os
import subprocess
import sys
import tarfile
import xml.etree.ElementTree as ET
from pathlib import Path

LEAST_EXPLORED = 0.9

# The library, a name for the table, and pytest's arguments.
SUITES = [
    ("anyio", "test_synchronization.py", ["tests/test_synchronization.py"]),
    ("anyio", "test_taskgroups.py", ["tests/test_taskgroups.py"]),
    ("anyio", "streams/test_memory.py", ["tests/streams/test_memory.py"]),
    ("httpcore", "test_cancellations.py", ["tests/test_cancellations.py"]),
    ("httpcore", "_async", ["tests/_async", "--ignore=tests/_async/test_integration.py"]),
    # Trio's tests are installed with it, and have a plugin of their own.
    ("trio", "test_sync", ["-pno:trio", "--pyargs", "trio._tests.test_sync"]),
    ("trio", "test_channel", ["-pno:trio", "--pyargs", "trio._tests.test_channel"]),
]

STAND_IN_MODULES = {
    "trio._core._tests": """
        run cancelled exceptiongroup_gc asyncgen ki instrumentation parking_lot guest_mode local
        mock_clock
    """,
    "trio._tests": """
        timeouts sync channel tracing scheduler_determinism threads testing
        highlevel_serve_listeners deprecate_strict_exception_groups_false
    """,
}


def unpack(folder, library):
    [archive] = folder.glob(f"{library}-*.tar.gz")
    with tarfile.open(archive) as opened:
        opened.extractall(folder, filter="data")
    return folder / archive.name.removesuffix(".tar.gz")


def run_pytest(source, arguments, env=None):
    """For each test, how it ended and its JUnit properties."""
    report = source / "report.xml"
    report.unlink(missing_ok=True)
    command = [sys.executable, "-m", "pytest", "-q", "-c", "pyproject.toml", *arguments]
    command.append(f"--junitxml={report}")
    done = subprocess.run(command, cwd=source, env=env, capture_output=True)
    if done.returncode:
        sys.stdout.buffer.write(done.stdout + done.stderr)
    return {
        f"{case.get('classname')}::{case.get('name')}": (
            [each.tag for each in case if each.tag in ("failure", "error", "skipped")],
            {each.get("name"): each.get("value") for each in case.iter("property")},
        )
        for case in ET.parse(report).iter("testcase")
    }


def check(source, name, arguments, options):
    """Print a row of the table, and yield each problem."""
    plain = run_pytest(source, arguments)
    explored = run_pytest(source, [*arguments, "--phasetrio-explore=10", *options])
    on_trio = {test: found for test, (_, found) in explored.items() if found}
    count = sum("phasetrio_runs" in found for found in on_trio.values())
    ended = sum(found.get("phasetrio_exhaustive") == "True" for found in on_trio.values())
    others = len(explored) - len(on_trio)
    print(
        f"| {source.name} | `{name}` | {len(on_trio)} | {count} | {ended} | {others} |", flush=True
    )
    if not count or count < LEAST_EXPLORED * len(on_trio):
        yield f"{name}: only {count} of {len(on_trio)} were explored"
    for test, (result, found) in explored.items():
        if result != plain[test][0]:
            yield f"{test}: {result or 'passed'} with the flag, but {plain[test][0] or 'passed'}"
        if "trio" in test.partition("[")[2] and not found and result != ["skipped"]:
            yield f"{test}: it has the trio backend, but was not seen to run trio"


def check_stand_in(source):
    modules = [
        f"{package}.test_{name}"
        for package, names in STAND_IN_MODULES.items()
        for name in names.split()
    ]
    arguments = ["-pno:trio", "-ptrio_stand_in", "--run-slow", "--skip-optional-imports"]
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parent.resolve())}
    results = run_pytest(source, [*arguments, "--pyargs", *modules], env)
    used = [result for result, found in results.values() if "stand_in" in found]
    print(f"\n{len(used)} of trio's tests used our open_nursery, and {used.count([])} passed")
    if not used:
        yield "none of trio's tests used our open_nursery"
    for test, (result, _) in results.items():
        if result not in ([], ["skipped"]):
            yield f"{test}: {result} with our open_nursery"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    known, options = parser.parse_known_args()
    print("| Library | Tests | Ran trio | Explored | Exhaustive | Never ran trio |")
    print("|---|---|---|---|---|---|")
    problems = [
        problem
        for library, name, arguments in SUITES
        for problem in check(unpack(known.folder.resolve(), library), name, arguments, options)
    ]
    problems += check_stand_in(unpack(known.folder.resolve(), "trio"))
    sys.exit("\n".join(problems) or None)
