"""Schedules: the choices at which a run did not take the default, and their stored form.

A schedule is ``pt1``, or ``ptVERSION:CHOICE,...:CHECKSUM``. The choice ``t3=2`` means: at the
third choice of kind ``t``, take 2. From version 2, some kinds are counted for each task or
wake-up, as in ``o4.3=2``. The checksum covers what each of those choices was about, so that
we notice if the program has changed. A schedule has the lowest version that can hold it.
"""

from __future__ import annotations

import re
import reprlib
import zlib
from typing import TYPE_CHECKING, TypeAlias, final

import attrs

from .kinds import BY_NAME, ChoiceKind

if TYPE_CHECKING:
    from collections.abc import Collection, Iterable

    from .descriptions import Description, Moment

_NEWEST_VERSION = max(kind.version for kind in BY_NAME.values())
_NUMBER = r"[1-9][0-9]{0,17}"
_CHOICE = re.compile(rf"([a-z]+)(?:(-?{_NUMBER})\.)?({_NUMBER})=({_NUMBER})")
_LONGEST = 1_000_000
_MOST_EXPLAINED = 12

_SHORT = reprlib.Repr()
_SHORT.maxstring = 200


@final
class ScheduleError(ValueError):
    """A schedule string is malformed, or no longer fits the program."""


# The kind; the task, wake-up or direction for which it is counted, or 0; and the count.
ChoiceId: TypeAlias = tuple[ChoiceKind, int, int]

# What a run is to choose. Any choice that is not listed takes 0, the default.
Plan: TypeAlias = dict[ChoiceId, int]


@attrs.define
class Choice:
    """A choice at which a run did not take the default."""

    id: ChoiceId
    value: int
    greatest: int
    checksum_input: object  # Its `str` says what the choice was about.
    description: Description | None  # None if the run's chooser `is_quick`.
    moment: Moment | None
    restated: tuple[ChoiceId, int] | None = None  # For a cancellation: see `CANCEL_SOON`.


def _version_for(ids: Iterable[ChoiceId]) -> int:
    # Version 1 had no subjects.
    return max(max(kind.version, 2 if subject else 1) for kind, subject, _ in ids)


def encode(choices: Collection[Choice]) -> str:
    if not choices:
        return "pt1"
    listed = ",".join(
        f"{kind}{subject}.{count}={each.value}" if subject else f"{kind}{count}={each.value}"
        for each in choices
        for kind, subject, count in [each.id]
    )
    checksum = 0
    for index, each in enumerate(choices):
        checksum = zlib.crc32(f"{'|' * bool(index)}{each.checksum_input}".encode(), checksum)
    return f"pt{_version_for(each.id for each in choices)}:{listed}:{checksum & 0xFFFF:04x}"


def decode(schedule: str) -> Plan:
    if not isinstance(schedule, str):
        raise TypeError(f"a schedule is a string, such as Failure.schedule, not {schedule!r}")
    shown = _SHORT.repr(schedule)
    if len(schedule) > _LONGEST:
        raise ScheduleError(f"{shown} is not a schedule: none is over {_LONGEST:,} characters")
    version = re.match(rf"pt({_NUMBER})(:|$)", schedule)
    if version and int(version[1]) > _NEWEST_VERSION:
        raise ScheduleError(
            f"the schedule {shown} has format version {version[1]}, but this phasetrio "
            f"reads only versions 1 to {_NEWEST_VERSION}"
        )
    if schedule == "pt1":
        return {}
    if whole := re.fullmatch(rf"pt({_NUMBER}):([^:]+):[0-9a-f]{{4}}", schedule):
        listed = whole[2].split(",")
        plan = {
            (BY_NAME[found[1]], int(found[2] or 0), int(found[3])): int(found[4])
            for found in map(_CHOICE.fullmatch, listed)
            if found and found[1] in BY_NAME
        }
        if len(plan) == len(listed) and _version_for(plan) == int(whole[1]):
            return plan
    raise ScheduleError(
        f"{shown} is not a schedule. Copy the whole string that the explorer gave, "
        "which looks like 'pt2:o3.1=1:be0d'"
    )


def check_fit(schedule: str, replayed: str) -> None:
    """Raise `ScheduleError` unless a replay made the very choices that it was given."""
    if replayed != schedule:
        raise ScheduleError(
            f"the schedule {_SHORT.repr(schedule)} no longer fits this program: the run did not "
            "meet the choices that it names. If the program has changed, explore it again for a "
            "new schedule. If not, something outside the explorer's control, such as a thread "
            "or state kept between runs, has made the replay differ"
        )


def explain(choices: Collection[Choice]) -> str:
    if not choices:
        return "the default order, with no stalls"
    phrases = [each.description.phrase for each in choices if each.description][:_MOST_EXPLAINED]
    if rest := len(choices) - len(phrases):
        phrases.append(f"{rest} {'more ' if phrases else ''}change(s) to the default order")
    return ", then ".join(phrases)
