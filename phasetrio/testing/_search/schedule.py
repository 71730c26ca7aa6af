"""Schedules: the departures from the default run, and their stored form.

A schedule is ``pt1``, or ``ptVERSION:DEPARTURE,...:CHECK``. The departure ``t3=2`` means:
at the third choice of kind ``t``, take 2. In version 2 some kinds are counted for each
task or wake-up, as in ``o4.3=2``. CHECK is a hash of what was at checksum_input at each of those
choices. A schedule has the lowest version that can hold it. Users store these strings, so
the kinds and the way that each is counted must not change without a new version.
"""

from __future__ import annotations

import enum
import re
import reprlib
import zlib
from typing import TYPE_CHECKING, TypeAlias, final

import attrs

if TYPE_CHECKING:
    from collections.abc import Collection

_NUMBER = r"[1-9][0-9]{0,17}"
_DEPARTURE = re.compile(rf"([a-z])(?:(-?{_NUMBER})\.)?({_NUMBER})=({_NUMBER})")
_LONGEST = 1_000_000
_MOST_EXPLAINED = 12

_SHORT = reprlib.Repr()
_SHORT.maxstring = 200


@final
class ScheduleError(ValueError):
    """A schedule string is malformed, or no longer fits the program."""


class Kind(enum.StrEnum):
    # The loop's choices, which are all that version 1 has.
    TIMERS = "t"  # Milliseconds before each look at the alarm, while one is set.
    ARM = "a"  # Milliseconds before each timer is set or refreshed.
    PERIOD = "i"  # Milliseconds before each run of an interval.
    WAIT = "w"  # Milliseconds that poll sleeps before a job finishes, each time that it could.
    PICK = "p"  # Which of several things poll serves next, each time that it has a choice.

    # For each step of each of the user's tasks.
    ORDER = "o"  # How many older tasks it overtakes.
    LAG = "l"  # How many passes it falls behind.
    YIELD = "y"  # Whether it lets a loop that woke with it reach its callback first.
    CANCEL_AFTER = "c"  # Which block around it is cancelled at the checkpoint that ends it.
    CANCEL_BEFORE = "b"  # Which block, of those that wait meanwhile, is cancelled just before it.

    # For each wake-up of the clock.
    LATE = "z"  # Milliseconds by which it is late.
    TOGETHER = "g"  # Whether the next deadline expires too, before each of its passes.

    # For the run as a whole.
    SLOT = "q"  # How many of the user's tasks go before one of the loop's or of pytest-trio's.
    CANCEL_AT_ENTRY = "e"  # Whether a block is cancelled before its first checkpoint.
    HURRY = "h"  # Whether running threads finish before this pass.
    FINISH = "f"  # Which of several threads finishes alone.
    CHOOSE = "x"  # The index of the option.

    # For each byte in each direction of each connection through a relay.
    DELAY = "d"  # The delay before it, in eighths of the longest that is left.
    SPLIT = "s"  # Whether it is sent apart from the one before.
    RESET = "r"  # Whether the connection is reset before it.


LOOP_KINDS = frozenset({Kind.TIMERS, Kind.ARM, Kind.PERIOD, Kind.WAIT, Kind.PICK})
CANCEL_KINDS = frozenset({Kind.CANCEL_AFTER, Kind.CANCEL_BEFORE, Kind.CANCEL_AT_ENTRY})

# The kind; the task, wake-up or direction for which it is counted, or 0; and the count.
ChoiceId: TypeAlias = tuple[Kind, int, int]
Plan: TypeAlias = dict[ChoiceId, int]


@attrs.define
class Choice:
    """A choice at which a run did not take 0, the default."""

    place: ChoiceId
    value: int
    most: int
    checksum_input: str
    words: str


def _version_for(places: Collection[ChoiceId]) -> int:
    return 1 if all(kind in LOOP_KINDS and not subject for kind, subject, _ in places) else 2


def encode(departures: Collection[Choice]) -> str:
    if not departures:
        return "pt1"
    listed = ",".join(
        f"{kind}{subject}.{count}={each.value}" if subject else f"{kind}{count}={each.value}"
        for each in departures
        for kind, subject, count in [each.place]
    )
    check = zlib.crc32("|".join(each.checksum_input for each in departures).encode()) & 0xFFFF
    return f"pt{_version_for([each.place for each in departures])}:{listed}:{check:04x}"


def decode(schedule: str) -> Plan:
    if not isinstance(schedule, str):
        raise TypeError(f"a schedule is a string, such as Failure.schedule, not {schedule!r}")
    shown = _SHORT.repr(schedule)
    if len(schedule) > _LONGEST:
        raise ScheduleError(f"{shown} is not a schedule: none is over {_LONGEST:,} characters")
    version = re.match(rf"pt({_NUMBER})(:|$)", schedule)
    if version and int(version[1]) > 2:
        raise ScheduleError(
            f"the schedule {shown} has format version {version[1]}, but this phasetrio "
            "reads only versions 1 and 2"
        )
    if schedule == "pt1":
        return {}
    if whole := re.fullmatch(r"pt([12]):([^:]+):[0-9a-f]{4}", schedule):
        listed = whole[2].split(",")
        kinds = set(Kind)
        plan = {
            (Kind(found[1]), int(found[2] or 0), int(found[3])): int(found[4])
            for found in map(_DEPARTURE.fullmatch, listed)
            if found and found[1] in kinds
        }
        if len(plan) == len(listed) and _version_for(plan) == int(whole[1]):
            return plan
    raise ScheduleError(
        f"{shown} is not a schedule. Copy the whole string that the explorer gave, "
        "which looks like 'pt2:o3.1=1:be0d'"
    )


def check_fit(schedule: str, departures: Collection[Choice]) -> None:
    if encode(departures) != schedule:
        raise ScheduleError(
            f"the schedule {_SHORT.repr(schedule)} no longer fits this program: the run did not "
            "meet the choices that it names. If the program has changed, explore it again for a "
            "new schedule. If not, something outside the explorer's control, such as a thread "
            "or state kept between runs, has made the replay differ"
        )


def explain(departures: Collection[Choice]) -> str:
    if not departures:
        return "the default order, with no stalls"
    words = [each.words for each in departures if each.words][:_MOST_EXPLAINED]
    if rest := len(departures) - len(words):
        words.append(f"{rest} {'more ' if words else ''}departure(s) from the default order")
    return ", then ".join(words)
