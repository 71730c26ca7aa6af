"""The table of every kind of choice. A new source of choices adds its rows here.

Users store schedules, which name these kinds. So a row's name, and what its source counts, must
never change. A new kind gets a new name, which may be a word, and the newest version.
"""

from __future__ import annotations

import enum

import attrs


class Sampling(enum.Enum):
    """How a sampled run makes a choice."""

    UNIFORM = enum.auto()  # Every option is as likely as any other.
    SOMETIMES = enum.auto()  # Mostly the default. Each run draws how often it is not.
    STALL = enum.auto()  # The same, but half of the others are the longest stall.
    SMALL = enum.auto()  # The same, but half of the others are among the first few.
    AT_MOST_ONCE = enum.auto()  # Half of the runs take about one that is not the default.
    CANCEL = enum.auto()  # One cancellation, spread evenly over all such choices of the run.


UNIFORM, SOMETIMES, STALL, SMALL, AT_MOST_ONCE, CANCEL = Sampling

BY_NAME: dict[str, ChoiceKind] = {}


@attrs.frozen(eq=False, repr=False)
class ChoiceKind:
    """One row of the table.

    Attributes:
        name: What a schedule calls it.
        version: The first version of the schedule format that has it.
        offered: The program asked for this choice, so the search tries it before others.
        amount: A greater value does more of the same. When shrinking takes one choice out,
            it tries the others of such kinds at their greatest.
        seldom_matters: A run that is meant to try a new path leaves it at the default, since
            sampling it would mostly repeat a known path.
        drifts: These are counted over the whole run, so taking out another choice can renumber
            them. When shrinking does so, it also tries this one a little earlier and later.
        needs_sampling: False where the systematic search does better, even if it cannot finish.
    """

    name: str
    version: int
    sampling: Sampling
    offered: bool = False
    amount: bool = False
    seldom_matters: bool = False
    drifts: bool = False
    needs_sampling: bool = True

    def __attrs_post_init__(self) -> None:
        assert self.name not in BY_NAME
        BY_NAME[self.name] = self

    def __repr__(self) -> str:
        return self.name


# The loop's timers. Each is the milliseconds that pass before something.
TIMERS = ChoiceKind("t", 1, STALL, amount=True, needs_sampling=False)  # A timers phase.
ARM = ChoiceKind("a", 1, STALL, amount=True, needs_sampling=False)  # A timer is set.
PERIOD = ChoiceKind("i", 1, STALL, amount=True, needs_sampling=False)  # An interval runs.
WAIT = ChoiceKind("w", 1, SOMETIMES, needs_sampling=False)  # A thread job finishes.
# Which of several things the loop's poll phase serves next.
PICK = ChoiceKind("p", 1, SOMETIMES, needs_sampling=False)

# Trio's scheduler. The first three are counted for each step of each task.
ORDER = ChoiceKind("o", 2, SOMETIMES, amount=True)  # How many older tasks it overtakes.
LAG = ChoiceKind("l", 2, SOMETIMES, amount=True)  # How many passes it falls behind.
YIELD = ChoiceKind("y", 2, SOMETIMES)  # Whether a loop that woke with it runs a callback first.
# How many of the user's tasks go before a task of the loop or of the test runner.
SLOT = ChoiceKind("q", 2, UNIFORM, seldom_matters=True)

# Trio's deadlines, counted for each wake-up of the clock.
# By how many milliseconds it is late, and by how many microseconds beyond those.
LATE = ChoiceKind("z", 2, STALL, amount=True, seldom_matters=True, drifts=True)
LATE_FRACTION = ChoiceKind("late", 3, STALL, seldom_matters=True)
TOGETHER = ChoiceKind("g", 2, SOMETIMES)  # Whether the next deadline expires before a pass.

# `cancel_anywhere`. The value says which block is cancelled.
CANCEL_AT_ENTRY = ChoiceKind("e", 2, CANCEL, offered=True, seldom_matters=True)
CANCEL_AFTER = ChoiceKind("c", 2, CANCEL, offered=True)  # After a step inside the block.
CANCEL_BEFORE = ChoiceKind("b", 2, CANCEL, offered=True)  # Before a pass with none inside it.
CANCEL_BETWEEN = ChoiceKind("between", 3, CANCEL, offered=True, drifts=True)  # Any other moment.
CANCEL_ASLEEP = ChoiceKind("asleep", 3, CANCEL, offered=True)  # While every task is asleep.

# For shrinking alone, and never in a schedule. Two of the kinds above count the steps of tasks
# outside the block, so they change their meaning when those tasks' lags are taken out. In a plan,
# this stands for "cancel in the nth pass from this step inside the block", counting its own as 1.
CANCEL_SOON = ChoiceKind("", 2, CANCEL, offered=True)

# `trio.to_thread`.
FINISH_EARLY = ChoiceKind("h", 2, SOMETIMES)  # Whether running threads finish before a pass.
FINISH_ALONE = ChoiceKind("f", 2, UNIFORM)  # Which of several finishes without the others.

# `choose`. The value is the index of the option.
CHOOSE = ChoiceKind("x", 2, UNIFORM, offered=True)

# For the run as a whole.
SEED = ChoiceKind("seed", 3, UNIFORM)  # The seed of the `random` module.
PATCH_TIME = ChoiceKind("time", 3, SOMETIMES)  # 1 if `time` follows the virtual clock.

# The relay, counted for each byte in each direction of each connection.
DELAY = ChoiceKind("d", 2, SOMETIMES)  # The delay before it, in eighths of what is left.
SPLIT = ChoiceKind("s", 2, SOMETIMES)  # Whether it is sent apart from the one before.
RESET = ChoiceKind("r", 2, AT_MOST_ONCE)  # Whether the connection is reset before it.

# The simulated network, counted for each packet from one host to another.
# The delay, in sixteenths of the range. The second is for what follows a cut, or for a copy.
LATENCY = ChoiceKind("latency", 3, STALL, offered=True, amount=True)
LATENCY_OF_REST = ChoiceKind("rest", 3, STALL, amount=True)
CUT = ChoiceKind("cut", 3, SMALL)  # Where a write is split.
BYTE_BY_BYTE = ChoiceKind("bytes", 3, AT_MOST_ONCE)  # Whether it is split after every byte.
NETWORK_RESET = ChoiceKind("reset", 3, AT_MOST_ONCE, offered=True)
LOSS = ChoiceKind("loss", 3, SOMETIMES, offered=True)  # 1 drops a datagram, and 2 repeats it.

# `any_moment`.
MOMENT = ChoiceKind("moment", 3, UNIFORM, offered=True)  # How many sixteenths early it returns.
MOMENT_ASLEEP = ChoiceKind("idle", 3, AT_MOST_ONCE, offered=True, drifts=True)  # Or in this gap.
MOMENT_AWAKE = ChoiceKind("pass", 3, AT_MOST_ONCE, offered=True, drifts=True)  # Or after this pass.
