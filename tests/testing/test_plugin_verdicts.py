"""The flag only adds failures, and accounts for every test."""

import xml.etree.ElementTree as ET

import pytest

FLAG = "--phasetrio-explore=20"

OF_EVERY_KIND = """
calls = []

@pytest.fixture(scope="module")
def anyio_backend():
    return "trio"

def test_no_trio():
    calls.append("no trio")

def test_explored():
    trio.run(race, id)

def test_in_a_thread():
    thread = threading.Thread(target=trio.run, args=[race, id])
    thread.start()
    thread.join()

class TestPortal:
    @pytest.fixture(scope="class")
    @classmethod
    def portal(cls):
        with anyio.from_thread.start_blocking_portal("trio") as portal:
            yield portal

    @pytest.mark.parametrize("n", [1, 2])
    def test_through_a_portal(self, portal, n):
        portal.call(race, id)

@pytest.mark.anyio
class TestShared:
    @pytest.fixture(scope="class")
    @classmethod
    async def shared(cls):
        yield

    @pytest.mark.parametrize("n", [1, 2])
    async def test_shared(self, shared, n):
        await race(id)

def test_afterwards():
    assert calls == ["no trio"]
"""


@pytest.mark.parametrize("xdist", [False, True])
def test_every_test_is_accounted_for(run, pytester, xdist):
    options = [FLAG, "--junitxml=out.xml", *["-n1"] * xdist]
    result = run(OF_EVERY_KIND, *options, subprocess=xdist, trio_mode=False)
    result.assert_outcomes(passed=8)
    result.stdout.fnmatch_lines(
        [
            "explored 1 test(s) in 4 run(s)*",
            "5 test(s) ran trio but were not explored:",
            "  3, since it runs trio in another thread",
            "  2, since it shares its trio run with other tests*",
            "2 test(s) never ran trio",
        ]
    )
    names = [each.get("name") for each in ET.parse(pytester.path / "out.xml").iter("property")]
    assert (names.count("phasetrio_runs"), names.count("phasetrio_not_explored")) == (1, 5)


def test_strict_fails_each_test_that_ran_trio_and_was_not_explored(run):
    flaky = """
@pytest.mark.parametrize("runs", [[]])
def test_flaky(runs):
    runs.append(None)
    trio.run(race, id)
    assert len(runs) != 4
"""
    result = run(OF_EVERY_KIND + flaky, FLAG, "--phasetrio-strict", trio_mode=False)
    result.assert_outcomes(passed=3, failed=6)
    result.stdout.fnmatch_lines(["--phasetrio-strict: not explored, since it runs trio in an*"])


def test_the_summary_appears_even_if_nothing_ran_trio(run):
    result = run("def test_it(): pass", FLAG)
    result.stdout.fnmatch_lines(["explored 0 test(s)*", "1 test(s) never ran trio"])


@pytest.mark.parametrize("mark", ["", "@pytest.mark.phasetrio"])
def test_a_test_that_fails_without_the_flag_fails_with_it(run, mark):
    real_time = """
async def test_it():
    start = time.monotonic()
    await trio.sleep(0.2)
    assert time.monotonic() - start < 0.1
"""
    startup = """
async def test_it():
    log = []
    pt.set_timeout(log.append, 0, "timer")
    pt.set_immediate(log.append, "immediate")
    await trio.sleep(1)
    assert log[0] == "immediate"
"""
    source = mark + (startup if mark else real_time)
    run(source, FLAG, "--phasetrio-max-stall=0").assert_outcomes(failed=1)


@pytest.mark.parametrize("runs", [1, 20])
def test_a_race_that_the_default_order_loses_is_a_failure(run, runs):
    result = run(
        """
        async def test_it():
            log = []
            await race(log.append)
            assert log == ["b", "a"] or not is_virtual()
        """,
        f"--phasetrio-explore={runs}",
    )
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*--phasetrio-schedule=pt1"])


def test_state_that_a_test_uses_up_is_shown_but_is_no_race(run):
    result = run(
        """
        left = [1, 2, 3, 4]

        async def test_it():
            await race(id)
            left.pop()
        """,
        FLAG,
    )
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*left.pop()", "IndexError*", "*a failure did not repeat*"])


def test_shared_fixtures_are_set_up_once_and_the_plain_run_is_the_one_reported(run):
    result = run(
        """
        @pytest.fixture(scope="module")
        def wide():
            print("wide up", file=sys.__stderr__)
            trio.run(race, id)
            yield
            print("wide down")
            raise KeyError("in teardown")

        async def test_it(wide, caplog, tmp_path):
            print("virtual" if is_virtual() else "plain")
            await race(id)
        """,
        FLAG,
        "-rP",
        subprocess=True,
    )
    result.assert_outcomes(passed=1, errors=1)
    result.stdout.fnmatch_lines(
        ["*KeyError: 'in teardown'", "wide up", "plain", "*teardown*", "wide down"]
    )
    result.stdout.no_fnmatch_line("virtual")
    result.stdout.fnmatch_lines(["*test_it: 4 run(s), exhaustive*"])


@pytest.mark.parametrize("mark", ["", "@pytest.mark.phasetrio(explore=20)"])
@pytest.mark.parametrize("first", ["ab", "ba"])
@pytest.mark.parametrize("expected", ["pytest.xfail()", "pytest.skip()", "raise KeyError"])
def test_an_expected_failure_hides_no_other(run, mark, first, expected):
    result = run(
        f"""
        {mark}
        @pytest.mark.xfail({"raise" in expected}, raises=KeyError, reason="known")
        @pytest.mark.anyio
        @pytest.mark.parametrize("anyio_backend", ["trio"])
        async def test_it():
            log = []
            await race(log.append)
            if "".join(log) == {first!r} or not is_virtual():
                {expected}
            raise ValueError
        """,
        *[FLAG] * (not mark),
        trio_mode="raise" not in expected,
    )
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["FAILED *test_it* - ValueError*"])


@pytest.mark.parametrize("outcome", ["skip", "xfail"])
def test_a_skip_hides_no_failure_in_teardown(run, outcome):
    result = run(
        f"""
        @pytest.fixture
        def log():
            yield (log := [])
            assert log == ["a", "b"]

        @pytest.mark.phasetrio(explore=10)
        async def test_it(log):
            await race(log.append)
            pytest.{outcome}()
        """
    )
    assert result.parseoutcomes()["errors"] == 1
    result.stdout.fnmatch_lines(["*test_it: * since it found a failure"])


def test_a_skip_in_one_order_of_a_hypothesis_example_hides_no_failure(run):
    result = run(
        """
        from hypothesis import given, settings, strategies as st

        @pytest.mark.phasetrio(explore=10)
        @settings(deadline=None, database=None)
        @given(st.none())
        async def test_it(nothing):
            log = []
            await race(log.append)
            if log == ["a", "b"]:
                pytest.skip()
            raise ValueError
        """,
        plugins=["hypothesispytest"],
        subprocess=True,
    )
    result.assert_outcomes(failed=1)


def test_an_error_that_is_falsy_still_fails_the_test(run):
    result = run(
        """
        class Empty(Exception):
            def __len__(self):
                return 0

        @pytest.mark.phasetrio(explore=5)
        async def test_it():
            raise Empty
        """
    )
    result.assert_outcomes(failed=1)


@pytest.mark.skipif(not hasattr(pytest, "Subtests"), reason="needs pytest 9")
@pytest.mark.parametrize(
    "test",
    [
        "async def test_it(subtests): await main(subtests.test)",
        "@pytest.mark.phasetrio(explore=9)\nasync def test_it(subtests): await main(subtests.test)",
        "class TestIt(unittest.TestCase):\n  def test_it(self): trio.run(main, self.subTest)",
    ],
)
def test_a_subtest_that_fails_in_one_order_is_one_failure(run, test):
    source = """
async def main(subtest):
    log = []
    await race(log.append)
    with subtest("order"):
        assert log == ["a", "b"] or not is_virtual()
"""
    result = run(source + test, FLAG)
    assert result.parseoutcomes()["failed"] == 1
    assert result.parseoutcomes().get("subtests", 0) <= 1
    result.stdout.fnmatch_lines(["*--phasetrio-schedule=pt2*"])


@pytest.mark.parametrize(
    "test",
    [
        "def test_it(): trio.run(main)",
        "@pytest.mark.phasetrio(explore=20)\nasync def test_it(): await main()",
    ],
)
def test_a_skip_shows_only_its_reason(run, test):
    result = run(f"async def main(): pytest.skip('not today')\n{test}", FLAG, "-rs")
    result.assert_outcomes(skipped=1)
    result.stdout.fnmatch_lines(["SKIPPED *: not today", "=* 1 skipped *"], consecutive=True)


@pytest.mark.parametrize("call", ["trio.run(race, id)", "anyio.run(race, id, backend='trio')"])
@pytest.mark.parametrize("runs", [0, 5])
def test_the_mark_on_a_test_that_starts_trio_says_what_to_do(run, call, runs):
    result = run(f"@pytest.mark.phasetrio(explore={runs})\ndef test_it(): {call}")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*remove the mark and run pytest with --phasetrio-explore*"])
    result.stdout.no_fnmatch_line("*schedule*")


@pytest.mark.parametrize("name", ["no_trio", "in_a_thread", "test_shared and 1"])
@pytest.mark.parametrize("schedule", ["pt1", "pt2:o3.2=1:3417"])
def test_a_schedule_for_a_test_that_cannot_be_controlled_is_an_error(run, name, schedule):
    result = run(OF_EVERY_KIND, "-k", name, f"--phasetrio-schedule={schedule}", trio_mode=False)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*cannot control this test*"])


def test_a_failure_that_depends_on_random_replays(run):
    source = """
        @pytest.fixture
        def delays():
            return [random.uniform(0, 0.01) for _ in range(4)]

        async def test_it(delays):
            woke = []

            async def sleep(number):
                await trio.sleep(delays[number] * (100 if is_virtual() else 1))
                woke.append(number)

            async with trio.open_nursery() as nursery:
                for number in range(4):
                    nursery.start_soon(sleep, number)
            assert woke != [3, 2, 1, 0] or not is_virtual()
        """
    result = run(source, "--phasetrio-explore=300")
    result.assert_outcomes(failed=1)
    result.stdout.re_match_lines([r".*--phasetrio-schedule=pt3:seed1=\d+:\w{4}$"])
    [flag] = {word for word in result.stdout.str().split() if "-schedule=" in word}
    run(source, flag).stdout.fnmatch_lines(["*?3, 2, 1, 0? != *", "*1 failed*"])


def test_a_fixtures_own_seed_wins_and_other_tests_are_not_seeded(run):
    result = run(
        """
        @pytest.fixture
        def seeded():
            random.seed(7)

        async def test_it(seeded):
            assert random.random() == random.Random(7).random()

        def test_next():
            plain = random.Random(7)
            assert random.random() == [plain.random(), plain.random()][1]
        """,
        FLAG,
    )
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["*test_it: 1 run(s), exhaustive*"])


def test_a_plugins_seed_does_not_win(run, pytester):
    pytester.makepyfile(pytest_seeding="import random\ndef pytest_runtest_call(): random.seed(1)")
    pytester.syspathinsert()
    result = run("async def test_it(): assert random.random() < 0.5", FLAG, "-ppytest_seeding")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*--phasetrio-schedule=pt3:seed1=*"])


def test_a_failure_that_virtual_time_caused_is_shown_but_fails_nothing(run):
    source = """
        async def test_it():
            log, start = [], time.monotonic()
            await race(log.append)
            if log == ["b", "a"] and is_virtual():
                await trio.sleep(60)
                assert time.monotonic() - start > 59
        """
    result = run(source, FLAG)
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*assert time.monotonic()*", "*since it measures real time*"])


def test_a_failure_that_another_plugin_reports_has_its_schedule(run, pytester):
    pytester.makeconftest(
        """
        import pytest

        @pytest.hookimpl(tryfirst=True)
        def pytest_runtest_makereport(item, call):
            if call.when == "call" and vars(item).pop("is_wrong", False):
                call.excinfo = pytest.CallInfo.from_call(lambda: 1 / 0, "call").excinfo
        """
    )
    source = """
        async def test_it(request):
            log = []
            await race(log.append)
            request.node.is_wrong = log == ["b", "a"] and is_virtual()
        """
    result = run(source, FLAG)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["To reproduce it: pytest *--phasetrio-schedule=pt2*"])


def test_a_source_that_is_not_controlled_is_named(run):
    result = run("async def test_it(): uuid.uuid4()", FLAG)
    result.stdout.fnmatch_lines(["*not exhaustive*os.urandom (through uuid4) at test_it.py:*"])


def test_a_skipped_test_is_not_counted_as_explored(run):
    source = """
        pytestmark = [pytest.mark.anyio, pytest.mark.phasetrio(explore=5)]

        @pytest.fixture(params=["trio", "asyncio"])
        def anyio_backend(request):
            return request.param

        async def test_runs(): ...

        @pytest.mark.skip
        async def test_has_the_skip_mark(): ...

        async def test_skips_itself():
            pytest.skip()
        """
    result = run(source, FLAG, "--phasetrio-strict", trio_mode=False)
    result.assert_outcomes(passed=1, skipped=5)
    result.stdout.fnmatch_lines(
        [
            "*::test_skips_itself?trio?: not explored, since it is skipped",
            "explored 1 test(s) in 1 run(s), 1 of them exhaustively *",
            "1 test(s) ran trio but were not explored:",
            "4 test(s) never ran trio",
        ]
    )


def test_patch_time_in_the_mark_and_as_a_flag(run):
    source = """
        async def measure():
            start = time.monotonic()
            await trio.sleep(0.01)
            return time.monotonic() - start

        @pytest.mark.phasetrio(patch_time=True)
        async def test_marked():
            assert await measure() == pytest.approx(0.010001)

        async def test_unmarked():
            log = []
            await race(log.append)
            assert await measure() >= 0.01
            assert log == ["a", "b"] or not is_virtual()
        """
    result = run(source, FLAG, "--phasetrio-patch-time")
    result.assert_outcomes(passed=1, failed=1)
    [flag] = {word for word in result.stdout.str().split() if "-schedule=pt3:time1=1" in word}
    run(source, "-kunmarked", flag.strip('"')).stdout.fnmatch_lines(["E * assert (?'b', 'a'? ==*"])


def test_the_flag_for_stalls(run):
    source = """
        async def test_it():
            with trio.fail_after(0.2 if is_virtual() else 60):
                await trio.sleep(0.01)
                await trio.sleep(0)
        """
    run(source, FLAG).assert_outcomes(passed=1)
    run(source, FLAG, "--phasetrio-max-stall=0.2").assert_outcomes(failed=1)
