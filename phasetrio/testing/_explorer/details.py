"""`Failure.details`: the error, each choice that led to it, and the lines that changed places."""

from __future__ import annotations

import linecache
import reprlib
from itertools import pairwise, product
from typing import TYPE_CHECKING, NamedTuple

import attrs

from ...trace._events import members, message_of, printable, without_escapes
from .._runtime.runaway import StuckError
from .._runtime.waits import users_traceback
from .._search.descriptions import Line, Moment, NetworkEvent, TaskAt, seconds
from .._search.kinds import LAG

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping, Sequence

    from .._search.chooser import Chooser
    from .._search.schedule import Choice
    from .._search.steps import Occurrence, Step
    from .swaps import Swap

_MOST_ERRORS = 3
_MOST_MESSAGE_LINES = 40
_MOST_CHOICES = 200
_MOST_STACKS = 5
_MOST_WAITING = 20
_MOST_NETWORK_EVENTS = 50
_WIDEST = 300


class StepId(NamedTuple):
    """A task's first step in that pass or a later one. With `one_before`, its previous step."""

    task: int
    pass_number: int
    one_before: bool = False


class Row(NamedTuple):
    text: str
    step: StepId | None = None
    lines: tuple[Line, ...] = ()  # A page shows the source of these beside the step.
    is_swapped: bool = False  # It is one of two lines that changed places.


@attrs.frozen
class Evidence:
    """What other runs have shown. A replay has none.

    Attributes:
        without_lag: A sentence on what a search with no lag gave, if there was one.
        raisers: For each line that an error came through, the last step in which one did.
    """

    without_lag: str | None = None
    ran_out_of_time: bool = False
    swaps: Sequence[Swap] = ()
    history: Sequence[Occurrence] = ()
    raisers: Mapping[Line, Step] = attrs.Factory(dict)


@attrs.frozen
class Details:
    error: list[Row]
    causes: list[Row]

    def __str__(self) -> str:
        return "\n".join(row.text for row in [*self.error, Row(""), *self.causes])


def details_of(error: BaseException, chooser: Chooser, evidence: Evidence) -> Details:
    choices = chooser.changes
    causes = [
        *_choices(choices, evidence),
        *_lag(choices, evidence),
        *_network(chooser.network_events),
        *_swaps(evidence),
        *_waiting(chooser.deadlocked),
    ]
    return Details(_one_line_each(_errors(error, evidence)), _one_line_each(causes))


def first_line(error: BaseException) -> str:
    return _one_line_each(_errors(error, Evidence()))[0].text


def _one_line_each(rows: Iterable[Row]) -> list[Row]:
    return [row._replace(text=printable(row.text)) for row in rows]


def _clip(text: str) -> str:
    return text if len(text) <= _WIDEST else f"{text[:_WIDEST]}..."


def _source(line: Line) -> str:
    return _clip(linecache.getline(line.filename, line.lineno).strip())


def _errors(error: BaseException, evidence: Evidence) -> Iterator[Row]:
    errors = members(error)
    for each in errors[:_MOST_ERRORS]:
        first, *rest = without_escapes(message_of(each)).splitlines() or [""]
        heading = f"{type(each).__name__}: {_clip(first)}".removesuffix(": ")
        lines = users_traceback(each)
        if not lines or isinstance(each, StuckError):
            yield Row(heading)
        else:
            step = evidence.raisers.get(lines[-1])
            yield Row(
                f"{heading} (raised at {lines[-1]})", _id_of(step) if step else None, (lines[-1],)
            )
            rest += filter(None, [_source(lines[-1])])
        if len(rest) > _MOST_MESSAGE_LINES:
            rest[_MOST_MESSAGE_LINES - 1 : -1] = ["..."]
        yield from (Row(f"    {_clip(text)}") for text in rest)
    if len(errors) > _MOST_ERRORS:
        yield Row(f"and {len(errors) - _MOST_ERRORS} more error(s)")


def _choices(choices: list[Choice], evidence: Evidence) -> Iterator[Row]:
    if not choices:
        yield Row("It fails in the default order, with no stalls.")
        return
    yield Row("It came after these changes to the default order. Times are virtual.")
    if evidence.ran_out_of_time:
        yield Row("The search reached max_seconds, so it may not need all of them.")
    shown = [each for each in choices if each.description][:_MOST_CHOICES]
    # `any_moment` is chosen before it takes effect. But times start again with each trio run.
    if (made_at := [each.moment.time for each in shown if each.moment]) == sorted(made_at):
        shown.sort(key=_time_of)
    for number, choice in enumerate(shown, 1):
        yield from _choice(number, choice)
    if rest := len(choices) - len(shown):
        yield Row(f"  {rest:,} {'more ' * bool(shown)}change(s) are not shown.")


def _time_of(choice: Choice) -> float:
    if choice.description is not None and choice.description.time is not None:
        return choice.description.time
    return (choice.moment or Moment()).time


def _calls(task: TaskAt) -> tuple[Line, ...]:
    """The innermost line is often in a helper or a mock, and says little without its callers."""
    return task.stack[:5] + task.stack[5:][-1:]


def _task_at(task: TaskAt, calls: Sequence[Line]) -> str:
    return f"{task} at {', from '.join(map(str, calls))}" if calls else str(task)


def _choice(number: int, choice: Choice) -> Iterator[Row]:
    description, moment = choice.description, choice.moment or Moment()
    assert description is not None
    task = description.task or moment.task
    about = [f"at {seconds(_time_of(choice))}"]
    calls = () if task is None else task.stack[:1] if description.cancelled else _calls(task)
    if task is not None:
        about.append(_task_at(task, calls))
    step = StepId(task.number if task else 0, moment.pass_number)
    yield Row(f"  {number}. {', '.join(about)}: {_clip(description.action)}", step, calls)
    for each in description.cancelled[:_MOST_STACKS]:
        yield Row(
            f"       The stack of {each}:", StepId(each.number, moment.pass_number), each.stack[:4]
        )
        yield from _stack(each.stack)
    if (rest := len(description.cancelled) - _MOST_STACKS) > 0:
        yield Row(f"       {rest:,} more task(s) were cancelled.")
    stacks = [each.stack[: len(description.raised_at)] for each in description.cancelled]
    if description.raised_at and description.raised_at not in stacks:
        yield Row("       `Cancelled` came later, out of:")
        yield from _stack(description.raised_at)


def _stack(lines: Sequence[Line]) -> Iterator[Row]:
    for line in reversed(lines):
        yield Row(f"         {line}: {_source(line)}".removesuffix(": "))


def _lag(choices: list[Choice], evidence: Evidence) -> Iterator[Row]:
    if not any(choice.id[0] is LAG for choice in choices):
        return
    yield Row("")
    if evidence.without_lag is None:
        yield Row(
            "This schedule has lag, and it takes real I/O for a task to fall behind. But orders "
            "without lag were not tried here, so the failure may not need it."
        )
        return
    yield Row(f"This schedule needs lag. {evidence.without_lag}")
    yield Row(
        "A pass is one round of trio's scheduler, and it takes real I/O to fall behind like this. "
        "So this can happen if these tasks await I/O in production, at those lines or before them. "
        "If their awaits only ever yield, it may not."
    )


def _network(events: Sequence[NetworkEvent]) -> Iterator[Row]:
    if not events:
        return
    yield Row("")
    yield Row("What happened on the network:")
    shown = _worth_showing(events)
    width = max(len(seconds(events[index].time)) for index in shown)
    subjects = max(len(events[index].subject) for index in shown)
    for previous, index in pairwise([-1, *shown]):
        if skipped := index - previous - 1:
            yield Row(f"  ... {skipped:,} more")
        event = events[index]
        ends = [f"{end} at {seconds(time)}" for end, time in event.ends] or [
            "still on its way at the end"
        ]
        what = f"{event.what}: {', '.join(event.fate + ends)}" if event.is_packet else event.what
        step = None if event.task is None else StepId(event.task, event.pass_number)
        yield Row(
            _clip(f"  {seconds(event.time):{width}}  {event.subject:{subjects}}  {what}"), step
        )


def _worth_showing(events: Sequence[NetworkEvent]) -> Sequence[int]:
    """A long run is cut down to its faults, what was next to each, and its end."""
    everything = range(len(events))
    if len(events) <= _MOST_NETWORK_EVENTS:
        return everything
    faults = [index for index in everything if events[index].is_fault]
    # A partition may hold up hundreds of packets, which must not crowd out a later crash.
    faults.sort(key=lambda index: events[index].is_packet)
    shown = dict.fromkeys([*everything[-12:], *faults[: _MOST_NETWORK_EVENTS // 2]])
    for distance, index in product((-1, 1, -2, 2), faults[:_MOST_NETWORK_EVENTS]):
        if len(shown) < _MOST_NETWORK_EVENTS and index + distance in everything:
            shown[index + distance] = None
    return sorted(shown)


def _waiting(deadlocked: Sequence[Moment]) -> Iterator[Row]:
    """A deadlock's message has the innermost line of each task, which may all be in one lock."""
    tasks = [(each.task, each) for each in deadlocked if each.task and len(each.task.stack) > 1]
    if tasks:
        yield Row("")
        yield Row(f"Where the deadlocked tasks were called from, at {seconds(deadlocked[0].time)}:")
    for task, moment in tasks[:_MOST_WAITING]:
        step = StepId(task.number, moment.pass_number + 1, one_before=True)
        yield Row(f"  {_task_at(task, _calls(task))}", step, _calls(task))
    if (rest := len(tasks) - _MOST_WAITING) > 0:
        yield Row(f"  and {rest:,} more task(s)")


def _id_of(step: Step) -> StepId:
    return StepId(step.task, step.pass_number)


def _who(each: Occurrence) -> str:
    return str(TaskAt(each.step.task, each.step.task_name, host=each.step.host))


def _swaps(evidence: Evidence) -> Iterator[Row]:
    if not evidence.swaps:
        return
    yield Row("")
    yield Row(
        "These lines use the same state, and some run that passes has them the other way round:"
    )
    for swap in evidence.swaps:
        access = swap.first.access
        yield Row(f"  `{access.name}{'' if access.key is None else reprlib.repr([access.key])}`")
        words = "first", "then" if swap.second_ran else "never done"
        for word, each in zip(words, (swap.first, swap.second), strict=True):
            line = each.access.line
            text = f"    {word}: {_who(each)} at {line}: {_source(line)}"
            yield Row(
                text,
                _id_of(each.step) if each in swap.those_that_ran else None,
                (line,),
                is_swapped=True,
            )
    yield Row("")
    yield Row("Some uses of shared state around then, in the order of the failing run:")
    table = [
        (seconds(each.step.time), _who(each), each.access.line.place) for each in evidence.history
    ]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for cells, each in zip(table, evidence.history, strict=True):
        text = "  ".join(map(str.ljust, cells, widths))
        yield Row(f"  {text}  {_source(each.access.line)}", _id_of(each.step), (each.access.line,))
