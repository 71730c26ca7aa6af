"""The flag reaches each way of writing a trio test, and its command replays what it finds."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

RACE = """
async def racy(log):
    await trio.sleep(0.001)
    await race(log.append)
    assert log == ["a", "b"] or not is_virtual()
"""

FIXTURE = """
@pytest.fixture
async def log():
    async with trio.open_nursery() as nursery:
        nursery.start_soon(trio.sleep, 0.0001)
        yield []
        await race(id)
"""

ON_TRIO = """
@pytest.fixture
def anyio_backend():
    return "trio"
"""

HOME_MADE = """
import inspect, pytest, trio.testing

@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if inspect.iscoroutinefunction(pyfuncitem.obj):
        pyfuncitem.obj = trio.testing.trio_test(pyfuncitem.obj)
"""

AWAITING = "async def test_it(log): await racy(log)"

WAYS = {
    "pytest-trio": (FIXTURE + AWAITING, ["-o", "trio_mode=true"]),
    "anyio": (f"{FIXTURE}{ON_TRIO}@pytest.mark.anyio\n{AWAITING}", []),
    "anyio in auto mode": (FIXTURE + ON_TRIO + AWAITING, ["-p", "no:trio", "-oanyio_mode=auto"]),
    "anyio and our mark": (
        f"{FIXTURE}{ON_TRIO}@pytest.mark.anyio\n@pytest.mark.phasetrio\n{AWAITING}",
        ["-p", "no:trio"],
    ),
    "trio.run": ("def test_it(): trio.run(racy, [])", ["-p", "no:trio"]),
    "a name imported early": ("from trio import run\ndef test_it(): run(racy, [])", []),
    "anyio.run": ("def test_it(): anyio.run(racy, [], backend='trio')", []),
    "phasetrio.run": ("def test_it(): pt.run(racy, [])", []),
    "the last of three runs": (
        "def test_it():\n  trio.run(race, id, 0)\n  trio.run(trio.sleep, 0)\n  trio.run(racy, [])",
        [],
    ),
    "a fixture's run": (
        "@pytest.fixture\ndef done():\n  trio.run(racy, [])\ndef test_it(done): pass",
        [],
    ),
    "a fixture's teardown": (
        "@pytest.fixture\nasync def log():\n  yield\n  await racy([])\n"
        f"{ON_TRIO}@pytest.mark.anyio\nasync def test_it(log): pass",
        [],
    ),
    "unittest": (
        "class TestIt(unittest.TestCase):\n  def setUp(self): self.log = []\n"
        "  def test_it(self): trio.run(racy, self.log)",
        [],
    ),
    "an odd id": (
        "@pytest.mark.parametrize('x', ['$a b\\'c'])\ndef test_it(x): trio.run(racy, [])",
        ["-k", "test_it", "--rootdir", ".", "."],
    ),
    "a file of arguments": ("def test_it(): trio.run(racy, [])\ndef test_other(): pass", ["@args"]),
    "a home-made plugin": ("async def test_it(): await racy([])", ["-p", "home_made"]),
    "pytest-xdist": (FIXTURE + AWAITING, ["-o", "trio_mode=true", "-n", "1"]),
}


def shell(command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "PYTEST_ADDOPTS": "-pno:asyncio -pno:hypothesispytest"}
    return subprocess.run(command, shell=True, env=env, capture_output=True, text=True).stdout


@pytest.mark.parametrize("way", WAYS)
def test_a_race_is_found_and_the_printed_command_replays_it(run, pytester, way):
    source, options = WAYS[way]
    pytester.makepyfile(home_made=HOME_MADE)
    (pytester.path / "args").write_text("test_it.py")
    result = run(
        RACE + source, "--phasetrio-explore=40", *options, subprocess=True, trio_mode=False
    )
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*`note` (test_it.py:*) *ran before `note`*", "explored 1 test*"])
    [command] = set(re.findall(r"(?:reproduce it|Or): (p.*)", result.stdout.str()))
    replayed = shell(command)
    assert re.search(r"\b1 (failed|error)\b", replayed), replayed
    assert "assert (['b', 'a'] ==" in replayed
    assert "ScheduleError" not in replayed


def test_the_command_keeps_the_configuration_that_was_used(run, pytester):
    pytester.makeini("[pytest]\ntrio_mode = true")
    run(RACE + FIXTURE + AWAITING, "--collect-only")
    nested = pytester.mkdir("nested")
    (nested / "pytest.ini").write_text("[pytest]")
    (pytester.path / "test_it.py").rename(nested / "test_it.py")
    [command] = set(re.findall(r"reproduce it: (.*)", shell("pytest --phasetrio-explore=40")))
    assert "assert (['b', 'a'] ==" in shell(command)


def test_the_mark_runs_an_anyio_test_in_a_loop_and_skips_other_backends(run):
    result = run(
        """
        from phasetrio.testing import advance

        @pytest.fixture
        async def beats():
            beats = []
            pt.set_interval(beats.append, 1, "beat")
            yield beats

        @pytest.mark.anyio
        @pytest.mark.parametrize("n", [pytest.param(n, marks=pytest.mark.phasetrio(explore=n))
                                       for n in (0, 5)])
        async def test_it(beats, order, n):
            assert pt.current_phase() is pt.Phase.MAIN
            pt.set_timeout(order, 10.5, "fired")
            await advance(10.7)
            assert order.labels == ["fired"] and len(beats) == 10
        """,
        "-rs",
        trio_mode=False,
    )
    result.assert_outcomes(passed=2, skipped=2)
    result.stdout.fnmatch_lines(["*needs anyio's trio backend, not asyncio"])


STUCK = {
    "deadlock": "await trio.Event().wait()",
    "runaway": "while True: await trio.sleep(0)",
    "shielded deadlock": "with trio.CancelScope(shield=True): await trio.Event().wait()",
    "swallowing": "while True:\n  with suppress(Exception), trio.CancelScope(shield=True):\n"
    "    await trio.Event().wait()",
}


@pytest.mark.parametrize("how", STUCK)
@pytest.mark.parametrize("where", ["body", "set-up", "teardown"])
def test_a_stuck_anyio_test_is_reported_and_the_next_one_runs(run, how, where):
    source = f"""
from contextlib import suppress
{ON_TRIO}
async def stuck(here):
    if here == {where!r}:
{textwrap.indent(STUCK[how], " " * 8)}

@pytest.fixture
async def outer():
    yield

@pytest.fixture
async def inner(outer):
    await stuck("set-up")
    yield
    await stuck("teardown")

@pytest.mark.anyio
@pytest.mark.phasetrio(max_iterations=100)
async def test_it(inner):
    await stuck("body")

@pytest.mark.anyio
async def test_next():
    await trio.sleep(0)
"""
    result = run(source, "-v", trio_mode=False)
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*test_next PASSED*", "*StuckError*", "*stuck, at *test_it.py*"])


@pytest.mark.parametrize(
    "test",
    [
        "def test_it(): trio.run(main)",
        "class TestIt(unittest.TestCase):\n  def test_it(self): trio.run(main)",
        f"{ON_TRIO}@pytest.mark.anyio\nasync def test_it(): await main()",
    ],
)
def test_a_deadlock_in_one_order_is_found(run, test):
    source = """
async def main():
    log = []
    await race(log.append)
    if log == ["b", "a"] and is_virtual():
        await trio.Event().wait()
"""
    result = run(source + test, "--phasetrio-explore=10", trio_mode=False)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*StuckError: Deadlock*", "*--phasetrio-schedule=pt2*"])


def test_an_error_in_a_callback_of_an_anyio_fixture_is_not_lost(run):
    source = f"""{ON_TRIO}
@pytest.fixture
async def broken():
    pt.set_timeout(lambda: 1 / 0, 1)
    yield

@pytest.mark.anyio
@pytest.mark.phasetrio
async def test_it(broken):
    await trio.sleep(2)
"""
    result = run(source, trio_mode=False)
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*ZeroDivisionError*"])


def test_hypothesis_beside_anyio(run):
    source = f"""{ON_TRIO}
from hypothesis import HealthCheck, given, settings, strategies as st

@pytest.mark.anyio
@pytest.mark.phasetrio(explore=10)
@settings(max_examples=5, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.integers(0, 3))
async def test_it(checkpoints):
    log = []
    await race(log.append, checkpoints)
    assert log == ["a", "b"]
"""
    result = run(source, "-pno:trio", plugins=["hypothesispytest"], subprocess=True)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*ran before*", "explored 1 test*"])


def test_a_test_keeps_its_own_clock(run):
    result = run(
        """
        def test_it():
            clock = trio.testing.MockClock(autojump_threshold=0)

            async def main():
                assert trio.lowlevel.current_clock() is clock
                for _ in range(3):
                    await trio.sleep(1)
                assert trio.current_time() == 3
                with trio.move_on_at(4.005):
                    await trio.sleep(1)

            trio.run(main, clock=clock)
        """,
        "--phasetrio-explore=50",
    )
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*not exhaustive, since late wake-ups could matter*"])


def test_a_page_is_written_for_a_test_that_starts_trio_itself(run, pytester):
    source = f"{RACE}{FIXTURE}{ON_TRIO}@pytest.mark.anyio\n{AWAITING}\n"
    source += "from trio import run\ndef test_sync(): run(racy, [])"
    result = run(source, "--phasetrio-explore=40", "--phasetrio-trace=pages", trio_mode=False)
    result.assert_outcomes(failed=2)
    pages = [page.read_text(encoding="utf-8") for page in (pytester.path / "pages").iterdir()]
    assert [bool(re.search(r'"parting": ?\d', page)) for page in pages] == [True, True]
