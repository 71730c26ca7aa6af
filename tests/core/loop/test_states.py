"""The tables of transitions that open two modules are true, and the channels carry the jobs."""

import re
from pathlib import Path

import pytest
import trio
from core_support import Log, nothing
from injection import Injector, Program
from trio.testing import wait_all_tasks_blocked

import phasetrio as pt
from phasetrio._core import live_loop
from phasetrio._core.scheduling import cancel_watcher, drain


def documented(module):
    return set(re.findall(r"^([A-Z_]+) +-> ([A-Z_]+)", module.__doc__, re.MULTILINE))


def record_transitions(monkeypatch, cls):
    """Gives a set that collects each (before, after) of `state`, in every instance of `cls`."""
    seen, states = set(), {}

    def change(self, state):
        if states.setdefault(self, state) is not state:
            seen.add((states[self].name, state.name))
        states[self] = state

    monkeypatch.setattr(cls, "state", property(lambda self: states[self], change), raising=False)
    return seen


def test_the_drain_makes_the_transitions_in_its_table_and_no_others(monkeypatch):
    def chain(left):
        if left:
            pt.next_tick(chain, left - 1)

    async def rare_cases():
        async with pt.open_loop():
            chain(20_000)
            await wait_all_tasks_blocked()
            late, resolve, _ = pt.Promise.with_resolvers()
            late.then()
            live_loop().drain.enter_phase()
            pt.next_tick(nothing)  # As a finalizer might, at the very end of a phase.
            live_loop().drain.leave_phase()
        resolve()

    seen = record_transitions(monkeypatch, drain.Drain)
    for debug in (False, True):
        Program(Injector(None, None), debug).run()
    trio.run(rare_cases)
    assert seen == documented(drain)


def test_the_cancel_watcher_makes_the_transitions_in_its_table_and_no_others(monkeypatch):
    async def rare_cases():
        async with pt.open_loop():
            async with trio.open_nursery() as nursery:
                scope = pt.scope_of(nursery)
                scope.set_timeout(nothing, 60)
                nursery.cancel_scope.cancel()
                with trio.CancelScope(shield=True):
                    await trio.sleep(0.001)
                scope.set_timeout(nothing, 60)
                await trio.lowlevel.cancel_shielded_checkpoint()
            async with trio.open_nursery() as nursery:
                nursery.cancel_scope.cancel()
                pt.scope_of(nursery).set_timeout(nothing, 60)
            async with trio.open_nursery() as nursery:
                scope = pt.scope_of(nursery)
            with pytest.raises(pt.ScopeClosedError):
                scope.set_timeout(nothing, 60)

    seen = record_transitions(monkeypatch, cancel_watcher.CancelWatcher)
    Program(Injector(None, None), debug=False).run()
    trio.run(rare_cases)
    assert seen == documented(cancel_watcher)


def test_no_module_sets_the_state_of_another():
    for path in Path(pt._core.__file__).parent.rglob("*.py"):
        assert not re.search(r"(?<!self)\.state(, [\w.]+)* = ", path.read_text("utf-8")), path


JOBS = {
    "tick": pt.next_tick,
    "microtask": pt.queue_microtask,
    "then": lambda fn, value: pt.Promise.resolve(value).then(fn),
}


@pytest.mark.usefixtures("both_paths")
@pytest.mark.parametrize("kind", JOBS)
def test_a_job_whose_message_is_lost_never_runs(kind, monkeypatch):
    def later():
        monkeypatch.setattr(trio.MemorySendChannel, "send_nowait", nothing)
        JOBS[kind](log, "lost")
        JOBS[kind](log, "lost with it")

    def main():
        JOBS[kind](log, "sent")
        pt.set_immediate(later)

    log = Log()
    with pytest.RaisesGroup(trio.WouldBlock):
        pt.run(main)
    assert log == ["sent"]


@pytest.mark.parametrize("kind", JOBS)
def test_each_drain_sends_one_message_which_later_jobs_join(kind, monkeypatch):
    def send(channel, batch, send=trio.MemorySendChannel.send_nowait):
        log("message")
        send(channel, batch)

    def queue_three():
        JOBS[kind](log, 1)
        JOBS[kind](lambda _: JOBS[kind](log, 3), None)
        JOBS[kind](log, 2)

    log = Log()
    monkeypatch.setattr(trio.MemorySendChannel, "send_nowait", send)
    pt.run(lambda: [pt.set_immediate(queue_three) for _ in range(2)])
    assert log == ["message", 1, 2, 3] * 2
