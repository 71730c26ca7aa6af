"""What `Failure.details` and pytest's report say about a failure."""

import linecache
import re
import sys
from functools import partial
from unittest.mock import Mock

import pytest
import trio
from task_races import concurrently, lost_update, work

import phasetrio as pt
from phasetrio.testing import cancel_anywhere, choose, explore


def details(main, **options):
    """With the source of each line of this file in place of its number."""
    [failure] = explore(main, max_failures=1, **options).failures

    def source(found):
        return f"<{linecache.getline(__file__, int(found[1])).strip()}>"

    return re.sub(r"test_details\.py:(\d+)", source, failure.details).splitlines()


def test_they_open_with_the_error_and_have_a_line_for_each_choice():
    async def node():
        await trio.sleep(3600)
        timeouts.append(choose([0.1, 0.2], label="election timeout"))

    async def main():
        timeouts.clear()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(node, name="node.a 1")
            await trio.sleep(1.5)
            nursery.start_soon(node)
        if timeouts == [0.2, 0.2]:
            raise ValueError("split vote\nin term 2")

    timeouts = []
    choice = '<timeouts.append(choose([0.1, 0.2], label="election timeout"))> in `node`'
    raising = 'raise ValueError("split vote\\nin term 2")'
    assert details(main) == [
        f"ValueError: split vote (raised at <{raising}> in `main`)",
        "    in term 2",
        f"    {raising}",
        "",
        "It came after these changes to the default order. Times are virtual.",
        f"  1. at 3600 s, task 2 `node.a 1` at {choice}: `choose` gave 0.2 for election timeout",
        f"  2. at 3601.5 s, task 3 `node` at {choice}: `choose` gave 0.2 for election timeout",
    ]


def test_an_error_in_trio_is_put_down_to_the_users_line():
    async def main():
        trio.Lock().release()

    first, *_, last = details(main)
    assert first.endswith("(raised at <trio.Lock().release()> in `main`)")
    assert last == "It fails in the default order, with no stalls."


def test_a_label_is_text_and_stays_on_one_line():
    def main():
        assert not choose([0, 1], label="two\nlines \x1b[31m")

    [failure] = explore(main).failures
    assert "for two\\nlines \\x1b[31m" in failure.details.splitlines()[-1]
    assert "\n" not in failure.explanation
    with pytest.raises(TypeError, match="label must be a string"):
        choose([1], label=3)


def test_a_cancellation_has_the_whole_stack():
    async def nested(depth):
        await (nested(depth - 1) if depth else trio.sleep(1))

    async def main():
        with cancel_anywhere() as scope:
            await nested(9)
        assert not scope.cancelled_caught

    lines = details(main)
    stack = lines[lines.index("       The stack of task 1 `main`:") + 1 :]
    assert [re.search(r"in `(\w+)`", line)[1] for line in stack] == ["main", *["nested"] * 10]


def test_a_cancellation_has_the_stacks_of_the_tasks_inside_the_block():
    async def child(held):
        held.append(1)
        await trio.sleep(1)
        held.pop()

    async def main():
        held = []
        with cancel_anywhere():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(child, held)
        assert not held

    text = "\n".join(details(main))
    assert "<await trio.sleep(1)> in `child`: await trio.sleep(1)" in text


def test_a_cancellation_that_a_shield_put_off_says_where_it_came_out():
    async def main():
        with cancel_anywhere() as scope:
            with trio.CancelScope(shield=True):
                await trio.sleep(1)
            was_cancelled = scope.cancel_called
            await trio.sleep(2)
        assert not was_cancelled

    *_, heading, line = details(main)
    assert heading.strip() == "`Cancelled` came later, out of:"
    assert line.endswith("await trio.sleep(2)")


def test_a_failure_that_needs_lag_says_that_it_takes_real_io():
    text = "\n".join(details(partial(lost_update, False), max_lag=8))
    assert "This schedule needs lag. Without lag, " in text
    assert "it takes real I/O" in text


@pytest.mark.parametrize("seed", range(5))
def test_a_failure_that_another_order_gives_is_not_blamed_on_lag(seed):
    async def main():
        done = []

        async def finish(name):
            await work(20)
            done.append(name)

        await concurrently(*(partial(finish, name) for name in "abcdef"))
        assert done[0] == "a"

    assert "lag" not in "\n".join(details(main, max_lag=8, seed=seed)[2:])


class Account:
    __slots__ = ("balance", "history")

    def __init__(self):
        self.balance, self.history = 0, []

    @property
    def dangerous(self):
        self.history.append("a property ran")
        return []


async def fetch(value):
    await work(2)
    return value


def swapped_lines(lines):
    return [
        line.split(" at <")[1].split("> in")[0]
        for line in lines
        if re.match(" +(first|then):", line)
    ]


def test_a_write_after_an_await_counts_for_the_step_that_makes_it():
    async def main():
        account = Account()

        async def load():
            account.balance = await fetch(10)

        async def spend():
            await work(2)
            account.dangerous.append(1)
            seen.append(account.balance)

        seen = []
        await concurrently(load, spend)
        assert account.history == ["a property ran"]
        assert seen == [10]

    assert swapped_lines(details(main)) == [
        "seen.append(account.balance)",
        "account.balance = await fetch(10)",
    ]


def test_counters_and_logs_do_not_hide_the_lines_at_fault():
    async def main():
        count, log, is_open = 0, [], True

        async def note():
            nonlocal count
            await work(1)
            count += 1
            log.append("note")

        async def use():
            await note()
            assert is_open

        async def close():
            nonlocal is_open
            await note()
            is_open = False

        await concurrently(use, close)

    assert swapped_lines(details(main)) == ["is_open = False", "assert is_open"]


def test_the_loops_choices_have_details_too():
    def main():
        order = []
        pt.set_timeout(order.append, 0, "timer")
        pt.set_immediate(lambda: order.pop() and 1 / 0 if order else None)

    assert re.fullmatch(r"  1\. at 0 s.*: 1 ms passed before .*", details(main)[4])


def test_another_tracer_is_put_back():
    def tracer(frame, event, arg):
        return None

    before = sys.gettrace()
    sys.settrace(tracer)
    try:
        text = "\n".join(details(partial(lost_update, False), max_lag=8))
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(before)
    assert 'store["count"]' in text


@pytest.mark.parametrize("asserts", [False, True])
def test_what_only_tracing_would_cause_is_not_reported(asserts):
    class Thing:
        def __del__(self):
            freed.append(True)

    async def main(record):
        freed.clear()
        thing = Thing()
        thing.name = "thing"
        del thing
        assert freed or not asserts
        record(bool(freed))
        await concurrently(*[partial(work, 30)] * 5)

    freed = []
    found = explore(main, 40, max_lag=8)
    assert (found.failures, list(found.orders)) == ([], [(True,)])


def test_assert_deterministic_shows_them():
    found = explore(lambda: 1 / choose([1, 0], label="divisor"))
    with pytest.raises(AssertionError) as raised:
        found.assert_deterministic()
    assert raised.value.__notes__ == [f"\n{found.failures[0].details}"]


RACY = """
async def test_it():
    log = []
    await race(log.append, 3)
    assert log[0] == "a" or not is_virtual()
"""


@pytest.mark.parametrize(
    ("mark", "flags"),
    [
        ("", ["--phasetrio-explore=50", "--show-capture=no"]),
        ("", ["--phasetrio-schedule=pt2:o3.4=1:3417"]),
        ("@pytest.mark.phasetrio(explore=50)", ["--tb=short"]),
    ],
)
def test_pytest_reports_them(run, mark, flags):
    result = run(mark + RACY, *flags)
    result.stdout.fnmatch_lines(
        [
            "*- phasetrio details -*",
            "AssertionError: assert * (raised at test_it.py:* in `test_it`)",
            "  1. at 0 s, task 3 `note` at test_it.py:* in `note`: ran before task 2 `note`*",
        ]
    )


def test_pytest_reports_them_for_a_hypothesis_test(run):
    source = """
    from hypothesis import given, settings, strategies
    from phasetrio.testing import choose

    @pytest.mark.phasetrio(explore=5)
    @settings(database=None, deadline=None)
    @given(strategies.just(1))
    async def test_it(n):
        assert choose([n, 0], label="count")
    """
    result = run(source, subprocess=True, plugins=["hypothesispytest"])
    result.stdout.fnmatch_lines(["*- phasetrio details -*", "  1. at 0 s, *gave 0 for count"])


@pytest.mark.parametrize("timid", [False, True])
def test_coverage_is_measured_across_a_traced_run(timid):
    coverage = pytest.importorskip("coverage")

    def search():
        explore(partial(lost_update, False), max_lag=8, max_failures=1)
        return sys._getframe().f_lineno

    measure = coverage.Coverage(data_file=None, config_file=False, timid=timid, include=__file__)
    with measure.collect():
        line = search()
    assert line in measure.get_data().lines(__file__)


def test_an_update_that_awaits_is_a_read_and_a_write():
    async def main():
        account = Account()

        async def deposit(after):
            await work(after)
            account.balance += await fetch(1)

        await concurrently(partial(deposit, 0), partial(deposit, 2))
        assert account.balance == 2

    assert swapped_lines(details(main)) == ["account.balance += await fetch(1)"] * 2


def test_a_local_variable_of_two_calls_is_not_shared():
    async def charge(log, name):
        await work(1)
        rate = len(name)
        total = sum(rate * n for n in range(3))
        log.append(total)

    async def main():
        log = []
        await concurrently(partial(charge, log, "a"), partial(charge, log, "bb"))
        assert log == [3, 6]

    assert swapped_lines(details(main)) == ["log.append(total)"] * 2


def test_a_private_container_is_followed():
    class Queue:
        def __init__(self):
            self.__items = []

        async def put(self):
            self.__items.append(1)

        async def take(self):
            self.__items.pop()

    async def main():
        queue = Queue()
        await concurrently(queue.put, queue.take)

    assert swapped_lines(details(main)) == ["self.__items.pop()", "self.__items.append(1)"]


def test_assertions_through_a_helper_are_told_apart_by_the_users_line():
    def main():
        if choose([False, True]):
            Mock().assert_called_once()
        Mock(name="other").assert_called_once()

    sources = [failure.details.splitlines()[1].strip() for failure in explore(main).failures]
    assert sources == ['Mock(name="other").assert_called_once()', "Mock().assert_called_once()"]


def test_a_failure_in_teardown_has_a_page(run, pytester):
    source = """
    @pytest.fixture
    def log():
        yield (log := [])
        assert log[0] == "a"

    @pytest.mark.phasetrio(explore=20)
    async def test_it(log):
        await race(log.append)
    """
    run(source, "--phasetrio-trace=pages").assert_outcomes(passed=1, errors=1)
    [page] = (pytester.path / "pages").iterdir()
    assert "raised at test_it.py" in page.read_text(encoding="utf-8")


def test_different_keys_are_different_state():
    async def main():
        stock = {"nuts": 0, "bolts": 0}

        async def count(part):
            await work(1)
            stock[part] = 1

        async def check(part):
            await work(1)
            stock["nuts"] = stock.get("nuts")
            assert stock[part] == 1

        await concurrently(partial(count, "bolts"), partial(check, "bolts"))

    assert "  `stock['bolts']`" in details(main)
