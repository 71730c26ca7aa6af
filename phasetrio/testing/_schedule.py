"""Schedules: the departures from the default run, and their stored form.

Version 1 is ``pt1``, or ``pt1:DEPARTURE,...:CHECK``. A departure is ``t3=2``: at the
third choice of kind ``t``, take 2. CHECK is a hash of what was at stake at each of
those choices. Users store these strings, so the kinds and the way that each is
counted must not change without a new version.
"""

from __future__ import annotations

import enum
import re
import zlib
from typing import TYPE_CHECKING, TypeAlias, final

import attrs

if TYPE_CHECKING:
    from collections.abc import Sequence

_VERSION = 1
_DEPARTURE = r"([a-z])([1-9]\d*)=([1-9]\d*)"


@final
class ScheduleError(ValueError):
    """A schedule string is malformed, or no longer fits the program."""


class Kind(enum.Enum):
    TIMERS = "t"  # Milliseconds before each look at the alarm, while one is set.
    ARM = "a"  # Milliseconds before each timer is set or refreshed.
    PERIOD = "i"  # Milliseconds before each run of an interval.
    WAIT = "w"  # Milliseconds that poll sleeps before a job finishes, each time that it could.
    PICK = "p"  # Which of several things poll serves next, each time that it has a choice.


Place: TypeAlias = tuple[Kind, int]
Plan: TypeAlias = dict[Place, int]


@attrs.frozen
class Choice:
    """A choice that a run met. 0 is the default, and anything else is a departure."""

    place: Place
    value: int
    most: int
    stake: str
    words: str


def plan_of(choices: Sequence[Choice]) -> Plan:
    return {choice.place: choice.value for choice in choices if choice.value}


def encode(departures: Sequence[Choice]) -> str:
    if not departures:
        return f"pt{_VERSION}"
    listed = ",".join(f"{d.place[0].value}{d.place[1]}={d.value}" for d in departures)
    check = zlib.crc32("|".join(d.stake for d in departures).encode()) & 0xFFFF
    return f"pt{_VERSION}:{listed}:{check:04x}"


def decode(schedule: str) -> Plan:
    if not isinstance(schedule, str):
        raise TypeError(f"a schedule is a string, such as Failure.schedule, not {schedule!r}")
    version = re.match(r"pt(\d+)(:|$)", schedule)
    if version and int(version[1]) != _VERSION:
        raise ScheduleError(
            f"the schedule {schedule!r} has format version {version[1]}, but this phasetrio "
            f"reads only version {_VERSION}"
        )
    whole = re.fullmatch(rf"pt\d+(:{_DEPARTURE}(,{_DEPARTURE})*:[0-9a-f]{{4}})?", schedule)
    departures = re.findall(_DEPARTURE, schedule)
    if not whole or not {kind for kind, _, _ in departures} <= {kind.value for kind in Kind}:
        raise ScheduleError(
            f"{schedule!r} is not a schedule. Copy the whole string that the explorer gave, "
            "which looks like 'pt1:t1=1:d5dd'"
        )
    return {(Kind(kind), int(number)): int(value) for kind, number, value in departures}


def check_fit(schedule: str, departures: Sequence[Choice]) -> None:
    if encode(departures) != schedule:
        raise ScheduleError(
            f"the schedule {schedule!r} no longer fits this program: the run did not meet the "
            "choices that it names. If the program has changed, explore it again for a new "
            "schedule. If not, something outside the explorer's control, such as the order of "
            "plain trio tasks, has made the replay differ"
        )


def explain(departures: Sequence[Choice]) -> str:
    return ", then ".join(d.words for d in departures) or "the default order, with no stalls"
