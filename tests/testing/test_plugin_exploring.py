"""The plugin's flags, and the plugin beside other plugins."""

import re
import shlex
import textwrap

import pytest

UNMARKED = """
@pytest.fixture
async def log():
    yield []

async def test_racy(log, nursery):
    await trio.sleep(0.001)
    await race(log.append)
    assert log == ["a", "b"] or not is_virtual()
"""


def test_the_flag_explores_an_unmarked_test_and_says_how_to_replay(run):
    result = run(UNMARKED, "--phasetrio-explore=20")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*`note` (test_it.py:*) *ran before `note`*"])
    command = shlex.split(re.search(r"To reproduce it: pytest (.*)", result.stdout.str())[1])
    result = run(UNMARKED, *command)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["E * assert (?'b', 'a'? ==*"])


@pytest.mark.parametrize("xdist", [False, True])
def test_tests_that_cannot_be_explored_keep_their_plain_result(run, xdist):
    result = run(
        """
        calls = []

        async def test_fine(autojump_clock):
            assert trio.lowlevel.current_clock() is autojump_clock
            with pytest.raises(pt.NoLoopError):
                pt.current_loop()
            await race(calls.append)

        async def test_real_time():
            start = time.perf_counter()
            await trio.sleep(0.2)
            assert time.perf_counter() - start > 0.19

        async def test_broken():
            raise KeyError("always")

        @pytest.mark.parametrize("left", [[1]])
        async def test_only_once(left):
            left.pop()

        @pytest.mark.parametrize("runs", [[]])
        async def test_restless(runs):
            runs.append(None)
            await race(id, len(runs))

        @pytest.mark.phasetrio(clock="real")
        async def test_real_clock(): ...

        @pytest.mark.trio(run=lambda *args, **kwargs: trio.run(*args, **kwargs))
        async def test_own_runner(): ...

        @pytest.mark.skip
        async def test_skipped(): ...

        def test_sync(): ...
        """,
        "--phasetrio-explore=20",
        *["-n2"] * xdist,
        subprocess=xdist,
    )
    result.assert_outcomes(passed=7, failed=1, skipped=1)
    result.stdout.fnmatch_lines_random(
        [
            "*test_fine: 4 run(s), exhaustive within max_lag=0 and max_stall=0.002 (2 ms)",
            "*test_real_time: not explored, since its default run does not pass, nor any*: Assert*",
            "*test_broken: not explored, since it fails without being explored",
            "*test_only_once*: not explored, since its default run does not pass*: IndexE*",
            "*test_restless*: not explored, since its default run does not repeat*",
            "*test_real_clock: not explored, since it asks for the real clock",
            "*test_own_runner: 1 run(s), exhaustive*",
            "explored 2 test(s) in 5 run(s), 2 of them exhaustively within max_lag=0 and*",
            "to try slow I/O too, add --phasetrio-max-lag=8",
            "5 test(s) ran trio but were not explored:",
            "  2, since its default run does not pass, nor any other that was tried",
            "2 test(s) never ran trio",
        ]
    )


def test_the_flags_for_lag_and_seed(run):
    source = """
        async def test_it():
            log = []
            async with trio.open_nursery() as nursery:
                nursery.start_soon(race, log.append, 1)
                await race(lambda _: log.append("late"), 5)
            assert log[0] != "late"
        """
    run(source, "--phasetrio-explore=60").assert_outcomes(passed=1)
    result = run(source, "--phasetrio-explore=200", "--phasetrio-max-lag=8", "--phasetrio-seed=3")
    result.assert_outcomes(failed=1)
    [flag] = set(re.findall(r"--phasetrio-schedule=\S+", result.stdout.str()))
    run(source, flag).stdout.fnmatch_lines(["*passes behind*"])


@pytest.mark.parametrize(
    "flag",
    ["explore=0", "max-lag=-1", "seed=x", "max-stall=-1", "max-stall=nan", "schedule=pt2:oops"],
)
def test_a_bad_flag_is_a_usage_error(run, flag):
    result = run("", f"--phasetrio-{flag}")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([f"*--phasetrio-{flag.partition('=')[0]}*"])


def test_a_suite_that_does_not_ask_loads_none_of_the_tools(pytester):
    pytester.makepyfile(
        """
        import sys

        def test_it():
            loaded = {name for name in sys.modules if name.startswith("phasetrio.t")}
            plugin = "phasetrio.testing._plugin"
            assert loaded == {"phasetrio.testing", plugin, f"{plugin}.pytest_internals"}
        """
    )
    result = pytester.runpytest_subprocess("-pno:asyncio")
    result.assert_outcomes(passed=1)
    result.stdout.no_fnmatch_line("=* phasetrio *=")


def test_choices_in_fixtures_are_explored_and_fixtures_add_none_of_their_own(run):
    result = run(
        """
        from phasetrio.testing import choose
        seen = set()

        @pytest.fixture
        def size():
            return choose([1, 2])

        @pytest.fixture
        async def base():
            yield choose("xy")

        @pytest.fixture
        async def one(base): yield

        @pytest.fixture
        async def other(base): yield

        @pytest.mark.phasetrio(explore=50)
        async def test_it(size, base, one, other, nursery):
            seen.add((size, base))

        def test_afterwards():
            assert len(seen) == 4
        """
    )
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["*test_it: 4 run(s), exhaustive *"])


@pytest.mark.posix("without SIGALRM, pytest-timeout ends the whole process")
def test_an_order_that_blocks_times_out(run):
    result = run(
        """
        @pytest.mark.timeout(1)
        @pytest.mark.phasetrio(explore=10, patience=600)
        @pytest.mark.parametrize("in_trio", [False, True])
        async def test_it(order, in_trio):
            await race(order, 0)
            if order.labels == ["b", "a"]:
                await trio.to_thread.run_sync(time.sleep, 3) if in_trio else time.sleep(600)
        """,
        subprocess=True,
    )
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(
        ["FAILED *False* - Failed: Timeout*", "FAILED *True* - Failed: Timeout*"]
    )


def test_the_debugger_is_entered_once_for_the_run_that_counts(run, pytester):
    pytester.makeconftest("def pytest_exception_interact(): print('INTERACT')")
    result = run(UNMARKED, "--phasetrio-explore=20", "-s")
    assert result.stdout.str().count("INTERACT") == 1


def test_unittest(run):
    source = """
        class TestIt(unittest.TestCase):
            @pytest.mark.phasetrio(explore=10)
            def test_it(self):
                self.log = log = getattr(self, "log", [])
                pt.set_timeout(log.append, 0, "timer").unref()
                self.assertEqual(log, [])
        """
    run(source, "--setup-only").stdout.fnmatch_lines(["*TestIt::test_it*"])
    assert run(source, "--setup-only").ret == 0
    run(source).assert_outcomes(passed=1)


@pytest.mark.parametrize("auto", [False, True])
def test_pytest_asyncios_claim_is_an_error_that_names_both(run, auto):
    pytest.importorskip("pytest_asyncio")
    result = run(
        f"""
        {"" if auto else "@pytest.mark.asyncio"}
        @pytest.mark.phasetrio
        async def test_it(): ...
        """,
        "-otrio_mode=false",
        "-oasyncio_default_fixture_loop_scope=function",
        *["-oasyncio_mode=auto"] * auto,
        plugins=["asyncio"],
    )
    assert result.parseoutcomes().keys() - {"warnings"} == {"errors"}
    result.stdout.fnmatch_lines(["*both phasetrio and pytest-asyncio would run*"])


def test_hypothesis(run):
    result = run(
        """
        from hypothesis import HealthCheck, given, settings, strategies as st

        examples = settings(
            max_examples=10, deadline=None, database=None, suppress_health_check=list(HealthCheck)
        )

        @pytest.mark.phasetrio
        @pytest.mark.parametrize("twice", [0, 1])
        @examples
        @given(st.integers(1, 100))
        async def test_each_example_is_fresh(order, phase_loop, twice, delay):
            assert (trio.current_time(), order.labels, phase_loop.iteration) == (0, [], 0)
            assert pt.current_loop() is phase_loop
            pt.set_timeout(order, delay, "fired")
            await trio.sleep(delay + 1)
            assert order.labels == ["fired"]

        @pytest.mark.phasetrio
        @examples
        @given(st.integers())
        def test_sync(number):
            assert pt.current_phase() is pt.Phase.MAIN

        @pytest.mark.phasetrio(explore=10)
        @examples
        @given(st.integers(0, 3))
        async def test_racy(checkpoints):
            log = []
            await race(log.append, checkpoints)
            assert checkpoints < 1 or log == ["a", "b"]
        """,
        plugins=["hypothesispytest"],
        subprocess=True,
    )
    result.assert_outcomes(passed=3, failed=1)
    result.stdout.fnmatch_lines(["*ran before*", "*checkpoints=1*"])


def test_a_page_is_written_for_each_failure(run, pytester):
    source = UNMARKED + textwrap.dedent(
        """
        @pytest.mark.phasetrio
        @pytest.mark.parametrize("name", ["../a", "..:a"])
        async def test_plain(name):
            raise KeyError("<always>")

        async def test_fine(order): ...
        """
    )
    result = run(source, "--phasetrio-explore=20", "--phasetrio-trace=pages/new")
    result.assert_outcomes(failed=3, passed=1)
    pages = sorted((pytester.path / "pages" / "new").iterdir())
    assert len(pages) == 3
    result.stdout.fnmatch_lines_random(list(map(str, pages)))
    assert re.search(r'"parting": ?\d', pages[-1].read_text(encoding="utf-8"))
    result = run(source, "-ktest_plain", "--phasetrio-trace=test_it.py")
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(["The page could not be written*"])


def test_a_fixtures_timer_races_the_body_in_format_2(run):
    result = run(
        """
        @pytest.fixture
        async def expiry(order):
            async with pt.open_scope():
                pt.set_timeout(order, 0, "expired")
                yield

        @pytest.mark.phasetrio(explore=100)
        async def test_it(order, expiry):
            pt.set_immediate(order, "used")
            await trio.sleep(1)
            assert order.labels == ["used", "expired"]
        """
    )
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*schedule='pt2:*"])


def test_the_loop_that_an_unmarked_test_opens_is_explored(run):
    result = run(
        """
        async def test_it():
            log = []
            async with pt.open_nursery():
                pt.run_in_thread(int, 1).then(log.append)
                pt.run_in_thread(lambda: time.sleep(0.05) or 2).then(log.append)
            assert log == [1, 2]
        """,
        "--phasetrio-explore=20",
    )
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*thread job *overtook thread job int*"])


def test_a_failure_that_does_not_repeat_leaves_an_unmarked_test_alone(run):
    result = run(
        """
        @pytest.mark.parametrize("runs", [[]])
        async def test_it(runs):
            runs.append(None)
            await race(id)
            assert len(runs) != 4
        """,
        "--phasetrio-explore=20",
    )
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(
        ["*in test_it", "*assert len(runs) != 4", "*not explored, since a failure did not repeat*"]
    )


def test_pytest_timeouts_thread_does_not_put_off_the_report_of_a_deadlock(run):
    result = run(
        """
        @pytest.mark.timeout(60, method="thread")
        @pytest.mark.phasetrio
        async def test_it():
            await trio.Event().wait()
        """,
        subprocess=True,
    )
    result.stdout.fnmatch_lines(["*Deadlock: every task is waiting, and nothing can wake one*"])
