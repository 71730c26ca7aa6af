"""The pytest plugin, tested by running small test files through pytest."""

import re
import textwrap

import pytest

HEADER = """\
import threading
import pytest, trio
import phasetrio as pt
from phasetrio.testing import advance, run_until_idle
"""

RACY = """
async def test_racy(order):
    pt.set_timeout(order.callback("timer"))
    pt.set_immediate(order.callback("immediate"))
    await advance(1)
    assert order.labels == ["immediate", "timer"]
"""


@pytest.fixture
def run(pytester):
    def run(source, *args, subprocess=False):
        pytester.makepyfile(test_it=HEADER + textwrap.dedent(source))
        runner = pytester.runpytest_subprocess if subprocess else pytester.runpytest
        return runner(
            "--strict-markers", "-Werror", "-p", "no:hypothesispytest", "-p", "no:asyncio", *args
        )

    return run


@pytest.mark.parametrize("args", [[], ["-o", "trio_mode=true"]])
def test_the_plugin_needs_no_configuration(run, args):
    result = run(
        """
        @pytest.fixture
        async def greeting():
            await trio.sleep(1)
            yield "hello"

        @pytest.mark.phasetrio(poll_limit=3)
        async def test_marked(greeting, nursery):
            assert (greeting, trio.current_time()) == ("hello", 1)
            assert pt.current_phase() is pt.Phase.MAIN
            pt.scope_of(nursery).set_interval(print, 1).unref()

        async def test_clock_fixture(phase_loop, mock_clock):
            assert trio.lowlevel.current_clock() is mock_clock

        @pytest.fixture
        def indirect(order):
            return order

        class TestGroup:
            def test_sync(self, indirect):
                assert pt.set_timeout(print).unref().origin is not None

        @pytest.mark.phasetrio
        async def test_skip():
            pt.set_immediate(pytest.skip)
            await run_until_idle()
        """,
        *args,
    )
    result.assert_outcomes(passed=3, skipped=1)


def test_the_plugin_leaves_other_tests_alone(run):
    result = run(
        """
        @pytest.fixture
        def order():
            return "two pizzas"

        def test_own_fixture(order):
            assert order == "two pizzas" and not trio.lowlevel.in_trio_run()

        @pytest.mark.trio
        async def test_plain_trio():
            with pytest.raises(pt.NoLoopError):
                pt.current_loop()
        """
    )
    result.assert_outcomes(passed=2)


def test_without_pytest_trio_only_marked_tests_notice(run):
    result = run(
        """
        def test_plain(): assert True

        @pytest.mark.phasetrio
        async def test_marked(): ...
        """,
        "-p",
        "no:trio",
    )
    result.assert_outcomes(passed=1, errors=1)
    result.stdout.fnmatch_lines(["*needs pytest-trio*"])


@pytest.mark.parametrize("how", ["check()", "pt.set_timeout(check, 0.5)", "pt.spawn(acheck)"])
def test_a_failed_assert_reads_as_one_with_a_table(run, how):
    result = run(
        f"""
        async def test_it(order):
            def check(): assert 1 + 1 == 3
            async def acheck(): check()
            pt.set_timeout(order, 0.25, "[first]")
            await advance(0.25)
            {how}
            await advance(1)
        """
    )
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(
        ["E * assert (1 + 1) == 3", "*phasetrio order*", "phase *iteration *time *label"]
    )
    result.stdout.re_match_lines([r"timers +2 +0\.250 +\[first\]"])
    assert "Group" not in result.stdout.str()


def test_work_left_behind_fails_the_test(run):
    result = run(
        """
        @pytest.mark.phasetrio
        async def test_it():
            def check(): assert False
            pt.set_timeout(check, 5)
            pt.spawn(trio.sleep_forever)
            pt.set_interval(print, 1).unref()
            pt.spawn(trio.sleep_forever, name="cancelled").cancel()
        """
    )
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(
        [
            "*ref'd work left:",
            "*- <timeout check, deadline 5.000, set at *test_it.py:9 in test_it>",
            "*- <task sleep_forever, set at *test_it.py:10 in test_it>",
            "*Wait for it*",
        ],
        consecutive=True,
    )


@pytest.mark.parametrize(
    ("mark", "body", "expected"),
    [
        ("", "await never()", "*Deadlock*"),
        ("clock='real'", "await pt.spawn(never)", "*never, at *test_it.py:*"),
        ("clock='manual'", "await trio.sleep(1)", "*The clock is manual*"),
        ("patience=0.2", "await silent_socket()", "*<watcher print, set at*"),
        ("patience=0.2", "await pt.run_in_thread(event.wait)", "*<thread Event.wait*"),
        ("max_iterations=200", "again(pt.set_immediate); await trio.sleep(1)", "*immediate again*"),
        ("max_iterations=200", "pt.set_interval(int, 1); await never()", "*interval int, sch*"),
        ("max_iterations=200", "await spin()", "*spin, at *test_it.py:*"),
        ("", "again(pt.next_tick)", "*tick again, scheduled at *test_it.py:*"),
    ],
)
def test_nothing_hangs(run, mark, body, expected):
    result = run(
        f"""
        async def never():
            await pt.Promise.with_resolvers()[0]

        async def spin():
            while True:
                await trio.sleep(1)

        async def silent_socket():
            a, b = trio.socket.socketpair()
            with a, b:
                pt.watch_readable(a, print)
                await never()

        def again(schedule):
            schedule(again, schedule)

        # A thread that is left waiting would make every later deadlock wait out its patience.
        @pytest.fixture
        def event():
            event = threading.Event()
            yield event
            event.set()

        @pytest.mark.phasetrio({mark})
        async def test_it(event):
            {body}
        """
    )
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["E *StuckError*"])
    result.stdout.fnmatch_lines([expected])


def test_a_slow_thread_is_no_deadlock(run):
    result = run(
        """
        @pytest.mark.phasetrio
        async def test_it():
            promise, resolve, _ = pt.Promise.with_resolvers()
            threading.Timer(0.4, pt.current_scope().call_threadsafe, [resolve]).start()
            await promise
            await trio.testing.wait_all_tasks_blocked(0.3)
        """
    )
    result.assert_outcomes(passed=1)


def test_fixtures_with_scopes(run):
    result = run(
        """
        @pytest.fixture
        async def fired():
            fired = []
            async with pt.open_scope():
                pt.set_timeout(fired.append, 1, "fired")
                yield fired

        @pytest.mark.phasetrio
        @pytest.mark.parametrize("repeat", range(20))
        async def test_its_timer(fired, repeat):
            await advance(1)
            assert fired == ["fired"]

        @pytest.fixture
        async def forgotten():
            async with pt.open_scope():
                pt.set_interval(int, 1)
                yield

        @pytest.mark.phasetrio(max_iterations=100)
        async def test_forgotten(forgotten): ...
        """
    )
    result.assert_outcomes(passed=20, failed=1)
    result.stdout.fnmatch_lines(["*interval int*"])


@pytest.mark.parametrize(
    ("mark", "message"),
    [
        ("clock='fast'", "clock must be one of"),
        ("explor=3", "no argument 'explor'"),
        ("'manual'", "must be named"),
        ("explore=5, clock='real'", "need virtual time"),
        ("schedule='oops'", "not a schedule"),
    ],
)
def test_a_bad_mark_fails_only_its_test(run, mark, message):
    result = run(
        f"""
        @pytest.mark.phasetrio({mark})
        async def test_bad(order): ...

        def test_good(order): ...
        """
    )
    result.assert_outcomes(passed=1, errors=1)
    result.stdout.fnmatch_lines([f"*{message}*"])


@pytest.mark.parametrize("xdist", [False, True])
def test_explore_finds_a_race_that_schedule_reproduces(run, xdist):
    args = ["-n", "2"] if xdist else []
    result = run("@pytest.mark.phasetrio(explore=50)" + RACY, *args, subprocess=xdist)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*1 ms passed before the first timers phase*", "timers * timer"])
    schedule = re.search(r"schedule=('.*?')", result.stdout.str())[1]

    result = run(f"@pytest.mark.phasetrio(schedule={schedule})" + RACY)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["E * assert ?'timer', 'immediate'? ==*"])

    result = run(f"@pytest.mark.phasetrio(schedule={schedule})\ndef test_other(): ...")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*ScheduleError*no longer fits*"])


def test_each_explored_run_has_fresh_fixtures(run):
    result = run(
        """
        log, orders = [], set()

        @pytest.fixture(scope="module")
        def wide():
            log.append("wide")

        @pytest.fixture
        async def narrow():
            log.append("up")
            yield []
            log.append("down")

        @pytest.mark.phasetrio(explore=50)
        async def test_it(wide, narrow, order, tmp_path):
            assert (narrow, order.labels, list(tmp_path.iterdir())) == ([], [], [])
            narrow.append("used")
            writes = [pt.fs.write_file(tmp_path / n, "").then(order.callback(n)) for n in "ab"]
            await pt.Promise.all(writes)
            orders.add("".join(order.labels))

        def test_afterwards():
            assert orders == {"ab", "ba"}
            assert log == ["wide"] + ["up", "down"] * 3
        """
    )
    result.assert_outcomes(passed=2)


def test_a_failure_that_does_not_come_back_is_still_reported(run):
    result = run(
        """
        runs = []

        @pytest.mark.phasetrio(explore=5)
        def test_it():
            runs.append(None)
            assert len(runs) > 1
        """
    )
    result.assert_outcomes(passed=1, errors=1)
    result.stdout.fnmatch_lines(["*state kept between runs*"])


def test_a_body_that_is_cut_short_does_not_pass(run):
    result = run(
        """
        async def test_cut(phase_loop):
            pt.set_timeout(pt.current_scope().cancel_scope.cancel, 1)
            await advance(2)

        async def test_tidying_up(phase_loop):
            pt.set_interval(print, 1)
            pt.current_scope().cancel_scope.cancel()
        """
    )
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*the rest of its body did not run*"])


def test_exploring_gives_a_fresh_self_and_goes_on_past_a_skip(run):
    result = run(
        """
        @pytest.mark.phasetrio(explore=10)
        class TestIt:
            used = False

            async def race(self, order):
                assert not self.used
                self.used = True
                await pt.Promise.all([pt.run_in_thread(int, n).then(order) for n in (1, 2)])

            async def test_fresh(self, order):
                await self.race(order)

            async def test_skips(self, order):
                await self.race(order)
                if order.labels == [1, 2]:
                    pytest.skip()
                raise KeyError
        """
    )
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["FAILED *test_skips - KeyError*"])


def test_exploring_says_when_a_replay_differs(run):
    result = run(
        """
        import os

        @pytest.mark.filterwarnings("always")
        @pytest.mark.phasetrio(explore=20)
        async def test_it(order):
            order(os.urandom(8))
        """
    )
    result.assert_outcomes(passed=1, warnings=1)
    result.stdout.fnmatch_lines(["*UncontrolledWarning*"])
