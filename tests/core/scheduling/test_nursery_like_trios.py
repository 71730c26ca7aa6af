"""Where `open_nursery` must do as trio's does. `nox -s published` also runs trio's tests on it."""

import contextlib
import sys

import pytest
import trio
from core_support import Log, nothing

import phasetrio as pt

BLOCKS = [pt.open_nursery, pt.open_scope, pt.open_loop]


@pytest.mark.parametrize("open_block", BLOCKS)
@pytest.mark.parametrize("work", ["none", "timers", "cancelled"])
@pytest.mark.parametrize("in_child", [False, True])
def test_a_task_that_exits_with_a_block_open_gets_trios_error(open_block, work, in_child):
    pytest.importorskip("trio", "0.32", reason="older ones do not report it")

    async def abandon():
        blocks.append(open_block())
        await blocks[0].__aenter__()
        if work != "none":
            handles.extend([pt.set_timeout(nothing, 3600), pt.set_interval(nothing, 1)])
        if work == "cancelled":
            pt.current_scope().cancel_scope.cancel()

    async def in_nursery():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(abandon)

    blocks, handles = [], []
    error = pytest.RaisesExc(RuntimeError, match="Nursery stack corrupted")
    with pytest.RaisesGroup(error, allow_unwrapped=True):
        trio.run(in_nursery if in_child else abandon)
    assert not any(handle.active for handle in handles)


@pytest.mark.filterwarnings("ignore:Async generator.*garbage collected:ResourceWarning")
@pytest.mark.parametrize("dropped", ["at the end", "just before the end"])
@pytest.mark.parametrize("had_a_loop", [False, True])
def test_a_generator_can_use_it_to_clean_up_as_the_run_ends(dropped, had_a_loop, caplog, shuffled):
    async def generate():
        try:
            yield
        finally:
            with trio.CancelScope(shield=True):
                async with pt.open_nursery() as nursery:
                    pt.set_timeout(log, 1, "timer")
                    nursery.start_soon(trio.sleep, 2)
                log.timed("closed")

    async def main():
        if had_a_loop:
            async with pt.open_nursery():
                pt.set_immediate(nothing)
        kept.append(generate())
        await anext(kept[0])
        if dropped == "just before the end":
            kept.clear()
            await trio.sleep(0.5)

    log, kept = Log(), []
    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    assert (log, caplog.records) == (["timer", ("closed", 2000)], [])


@pytest.mark.parametrize("open_nursery", [pt.open_nursery, trio.open_nursery])
async def test_child_tasks_has_only_the_users_tasks(open_nursery, clock):
    log = Log()
    async with open_nursery() as nursery:
        for delay in (1, 10):
            pt.scope_of(nursery).set_timeout(log.timed, delay, "timer")
        nursery.start_soon(trio.sleep, 3)
        await trio.testing.wait_all_tasks_blocked()
        assert len(nursery.child_tasks) == 1
        while nursery.child_tasks:  # noqa: ASYNC110
            await trio.sleep(2)
        log.timed("tasks ended")
    assert log == [("timer", 1000), ("tasks ended", 4000), ("timer", 10_000)]


async def test_it_takes_strict_exception_groups():
    with pytest.RaisesGroup(KeyError):
        async with pt.open_nursery(strict_exception_groups=True):
            raise KeyError
    with pytest.warns(trio.TrioDeprecationWarning), pytest.raises(KeyError):
        async with pt.open_nursery(strict_exception_groups=False):
            raise KeyError


@pytest.mark.parametrize("open_block", BLOCKS)
@pytest.mark.parametrize("kind", [RuntimeError, TypeError])
async def test_a_plain_with_gets_trios_error(open_block, kind):
    with pytest.raises(kind, match=f"use 'async with {open_block.__name__}"), open_block():
        pass


@pytest.mark.parametrize("around", [contextlib.nullcontext, pt.open_loop, pt.open_scope])
@pytest.mark.parametrize("kind", ["open_nursery", "scope_of"])
def test_the_work_for_each_nested_nursery_does_not_grow(around, kind):
    async def nest(depth):
        async with (pt if kind == "open_nursery" else trio).open_nursery() as nursery:
            pt.scope_of(nursery).set_timeout(nothing, 1)
            if depth:
                nursery.start_soon(nest, depth - 1)

    async def main(depth):
        async with around():
            await nest(depth)

    def calls(depth):
        count, previous = iter(range(sys.maxsize)), sys.getprofile()
        sys.setprofile(lambda *_: next(count))
        try:
            trio.run(main, depth, clock=trio.testing.MockClock(autojump_threshold=0))
        finally:
            sys.setprofile(previous)
        return next(count)

    assert calls(1200) < 11 * calls(120)
