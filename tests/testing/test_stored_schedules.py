"""Schedules from earlier releases give what they gave there. Never edit the stored results."""

import json
from pathlib import Path

import pytest
import stored_programs
import stored_task_programs
from stored_programs import result_of, run_to_the_end
from systems import hears_resets

import phasetrio as pt
from phasetrio.testing import replay

HERE = Path(__file__).parent
PT1, PT2 = (json.loads((HERE / f"stored_pt{n}.json").read_text()) for n in (1, 2))
PROGRAMS = stored_programs.PROGRAMS | stored_task_programs.PROGRAMS


def marked(stored):
    return [
        pytest.param(
            name, result, marks=pytest.mark.phasetrio(schedule=schedule), id=f"{name}-{schedule}"
        )
        for name, results in stored.items()
        for schedule, result in results.items()
    ]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[hears_resets] * (name == "relayed"))
        for name in PT1["replay"] | PT2["replay"]
    ],
)
def test_through_replay(name):
    stored = (PT1["replay"] | PT2["replay"])[name]
    assert {schedule: result_of(replay(PROGRAMS[name], schedule)) for schedule in stored} == stored


@pytest.mark.parametrize(("name", "result"), marked(PT1["mark"] | PT2["mark"]))
async def test_through_the_mark(order, name, result):
    await run_to_the_end(PROGRAMS[name], order)
    assert result_of(order) == result


@pytest.fixture
async def busy_fixture():
    async with pt.open_scope():
        pt.set_interval(int, 0.7).unref()
        await pt.run_in_thread(int)
        await pt.Promise(lambda resolve, _: pt.set_immediate(resolve))
        pt.set_timeout(int, 0.004).unref()
        yield


@pytest.mark.parametrize(("name", "result"), marked(PT1["fixture"]))
async def test_beside_a_fixture_with_handles(order, busy_fixture, name, result):
    await run_to_the_end(PROGRAMS[name], order)
    assert result_of(order) == result


tick = pytest.fixture(stored_task_programs.ticking, name="tick")


@pytest.mark.parametrize(("name", "result"), marked(PT2["fixture"]))
async def test_beside_a_fixture_with_a_task(order, tick, name, result):
    await run_to_the_end(PROGRAMS[name], order)
    assert result_of(order) == result


@pytest.mark.parametrize("name", PT2["unmarked"])
def test_through_the_flag_on_an_unmarked_test(pytester, name):
    pytester.syspathinsert(HERE)
    for schedule, result in PT2["unmarked"][name].items():
        pytester.makepyfile(
            f"""
            import pytest
            from phasetrio.testing import Recorder
            from stored_programs import result_of, run_to_the_end
            from stored_task_programs import PROGRAMS, ticking

            tick = pytest.fixture(ticking, name="tick")

            async def test_it(tick):
                order = Recorder()
                await run_to_the_end(PROGRAMS[{name!r}], order)
                assert result_of(order) == {result!r}
            """
        )
        options = ["-otrio_mode=true", "-pno:asyncio", "-pno:hypothesispytest"]
        pytester.runpytest(*options, f"--phasetrio-schedule={schedule}").assert_outcomes(passed=1)
