"""Runs small test files through pytest."""

import textwrap

import pytest

HEADER = """\
import os, random, signal, sys, threading, time, unittest, uuid
import anyio, pytest, trio, trio.testing
import phasetrio as pt


def is_virtual():
    # A planted race uses this to pass its plain run, in which the order is random.
    return isinstance(trio.lowlevel.current_clock(), trio.testing.MockClock)


async def race(log, checkpoints=1):
    async def note(label):
        for _ in range(checkpoints):
            await trio.lowlevel.checkpoint()
        log(label)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(note, "a")
        nursery.start_soon(note, "b")
"""


@pytest.fixture
def run(pytester):
    def run(source, *args, subprocess=False, plugins=(), trio_mode=True):
        pytester.makepyfile(test_it=HEADER + textwrap.dedent(source))
        runner = pytester.runpytest_subprocess if subprocess else pytester.runpytest
        off = [f"-pno:{name}" for name in ("hypothesispytest", "asyncio") if name not in plugins]
        return runner(f"-otrio_mode={trio_mode}", *off, *args)

    return run
