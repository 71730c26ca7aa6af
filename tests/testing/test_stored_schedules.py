"""Schedules from release 0.1.0 give what they gave there. Never edit the stored results."""

import json
from pathlib import Path

import pytest
from stored_programs import PROGRAMS, result_of, run_to_the_end

import phasetrio as pt
from phasetrio.testing import replay

STORED = json.loads(Path(__file__).with_name("stored_pt1.json").read_text())


def marked(how):
    return [
        pytest.param(
            name, result, marks=pytest.mark.phasetrio(schedule=schedule), id=f"{name}-{schedule}"
        )
        for name, results in STORED[how].items()
        for schedule, result in results.items()
    ]


@pytest.mark.parametrize("name", STORED["replay"])
def test_through_replay(name):
    stored = STORED["replay"][name]
    assert {schedule: result_of(replay(PROGRAMS[name], schedule)) for schedule in stored} == stored


@pytest.mark.parametrize(("name", "result"), marked("mark"))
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


@pytest.mark.parametrize(("name", "result"), marked("fixture"))
async def test_beside_a_fixture_with_handles(order, busy_fixture, name, result):
    await run_to_the_end(PROGRAMS[name], order)
    assert result_of(order) == result
