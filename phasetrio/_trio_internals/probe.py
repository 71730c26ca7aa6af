"""Checks, once, that the installed trio has the private names and the stacks that we look for.

If it does not, nothing would fail by itself. We would just not notice a socket, or a deadline,
and could call a search exhaustive when it was not. So we try each on a tiny program.
"""

from __future__ import annotations

import threading
from functools import cache

import trio
from trio.testing import MockClock, wait_all_tasks_blocked

from . import scheduling, stacks
from .deadlines import DeadlineWatch, is_pending
from .starting import hiding_runs


@cache
def find_mismatch() -> str | None:
    """What we cannot see in this version of trio, if anything."""
    found: list[str] = []

    def run() -> None:
        clock = MockClock()
        try:
            with hiding_runs():
                trio.run(_probe, clock, found, clock=clock)
        except Exception:
            found.append("what its tasks wait for")

    # The caller's thread may be in a trio run already.
    thread = threading.Thread(target=run)
    thread.start()
    thread.join()
    return found[0] if found else None


async def _probe(clock: MockClock, found: list[str]) -> None:
    deadlines: list[tuple[float, trio.CancelScope, bool]] = []
    delivering: list[bool] = []
    DeadlineWatch(clock, lambda *deadline: deadlines.append(deadline))

    def abort(_: object) -> trio.lowlevel.Abort:
        delivering.append(stacks.is_delivering_cancellation())
        return trio.lowlevel.Abort.SUCCEEDED

    async def park() -> None:
        with trio.move_on_at(2):
            await trio.lowlevel.wait_task_rescheduled(abort)

    reader, writer = trio.socket.socketpair()
    with reader, writer:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(reader.recv, 1, name="reader")
            nursery.start_soon(trio.sleep, 1, name="sleeper")
            nursery.start_soon(park, name="parked")
            await wait_all_tasks_blocked()
            tasks = {task.name: task for task in nursery.child_tasks}
            if not stacks.waits_on_descriptor(tasks["reader"]):
                found.append("which tasks wait for sockets")
            if (
                next(scheduling.deadlines_around(tasks["sleeper"]), None) != 1
                or sorted(time for time, scope, _ in deadlines if is_pending(time, scope)) != [1, 2]
                or scheduling.is_about_to_jump(0)
            ):
                found.append("the deadlines of tasks")
            nursery.cancel_scope.cancel()
    if delivering != [True]:
        found.append("when a cancellation is being delivered")
