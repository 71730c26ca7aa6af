"""`any_moment`, and how a point in a range of times is chosen.

Time is continuous, so a range is divided into sixteenths. Trying all of those for every message
would leave no search exhaustive. The systematic search therefore lists only a few of them, and
sampled runs take any.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import trio

from ..._core import to_seconds
from ..._trio_internals.probe import find_mismatch
from ..._trio_internals.scheduling import is_about_to_jump, next_deadline
from .._runtime.control import current_scheduler
from .._runtime.instruments import Hooks
from .._runtime.needs_trio import check_in_trio
from .._search.descriptions import Description
from .._search.kinds import MOMENT, MOMENT_ASLEEP, MOMENT_AWAKE

if TYPE_CHECKING:
    from collections.abc import Callable

    from ..._core import Delay
    from .._runtime.scheduler import Scheduler
    from .._runtime.tasks import Pass
    from .._search.chooser import Chooser
    from .._search.points import Pick
    from .._search.schedule import ChoiceId

PARTS = 16


def choose_sixteenths(
    chooser: Chooser,
    choice_id: ChoiceId,
    listed: int,
    describe: Callable[[float], Description],
) -> Pick:
    """From 0 to `PARTS`. The search lists so many, evenly spaced. `describe` gets a fraction."""
    step = PARTS // (listed - 1)
    if chooser.is_sampled or chooser.plan.get(choice_id, 0) % step:
        step = 1
    return chooser.choose(
        choice_id,
        range(0, PARTS + 1, step),
        lambda value: describe(value / PARTS),
        checksum_input=choice_id[0].name,
    )


async def any_moment(within: Delay) -> None:
    """Sleep for up to `within` seconds, so that the explorer picks when your next line runs.

    It tries both ends and each quarter of that time, and each moment in it at which every task has
    just fallen asleep. With ``max_lag``, it also tries the end of each pass of trio's scheduler. In
    the default run, and outside the explorer, it sleeps for all of that time.
    """
    check_in_trio("any_moment")
    seconds = to_seconds(within)
    if not 0 <= seconds < math.inf:
        raise ValueError(f"within must be finite and not negative, not {within!r}")
    scheduler = current_scheduler()
    if scheduler is None or not seconds:
        await trio.sleep(seconds)
        return
    chooser, start = scheduler.chooser, trio.current_time()
    caller = scheduler.tracked[trio.lowlevel.current_task()]

    def describe(time: float) -> Description:
        action = f"`any_moment` returned after {round(time - start, 6):g} s of {seconds:g} s"
        return Description(action, task=caller.at(), time=time)

    choice_id = chooser.next_id(MOMENT)
    early = choose_sixteenths(
        chooser, choice_id, 5, lambda early: describe(start + seconds * (1 - early))
    ).value
    if early or scheduler.deadlines is None or find_mismatch():
        await trio.sleep(seconds * (1 - early / PARTS))
    else:
        await _sleep_or_wake_early(scheduler, seconds, choice_id[2], describe)


async def _sleep_or_wake_early(
    scheduler: Scheduler, seconds: float, number: int, describe: Callable[[float], Description]
) -> None:
    """A few fixed points would miss a short window, such as between a reply and a save."""
    chooser, deadlines = scheduler.chooser, scheduler.deadlines
    assert deadlines is not None
    offered_at = None  # Trio may look for I/O twice in one gap.

    def offer(choice_id: ChoiceId) -> None:
        if chooser.choose(choice_id, 2, lambda _: describe(trio.current_time())).value:
            sleep.cancel()

    def pass_begins(this_pass: Pass) -> None:
        if this_pass.users and not sleep.cancel_called:
            choice_id = chooser.next_id(MOMENT_AWAKE, number)
            if chooser.limits.max_lag or chooser.stored_value(choice_id):
                offer(choice_id)

    def after_io_wait(timeout: float) -> None:
        nonlocal offered_at
        now = deadlines.now()
        if now != offered_at and is_about_to_jump(timeout) and now < next_deadline():
            offered_at = now
            offer(chooser.next_id(MOMENT_ASLEEP, number))

    hooks = Hooks(after_io_wait=after_io_wait)
    scheduler.on_pass_decided.append(pass_begins)
    trio.lowlevel.add_instrument(hooks)
    try:
        with trio.CancelScope() as sleep:
            await trio.sleep(seconds)
    finally:
        trio.lowlevel.remove_instrument(hooks)
        scheduler.on_pass_decided.remove(pass_begins)
