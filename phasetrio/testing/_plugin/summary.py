"""What the end of a pytest session says about exploring."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

# The user properties of each test, by its id.
Tests: TypeAlias = "Mapping[str, Mapping[str, Any]]"

_MOST_LISTED = 20


def summarize(tests: Tests, *, verbose: bool, has_flag: bool) -> Iterator[str]:
    explored = {name: each for name, each in tests.items() if "phasetrio_runs" in each}
    left: dict[str, list[str]] = {}
    for name, each in tests.items():
        if why := each.get("phasetrio_not_explored"):
            # What follows a colon is particular to the test.
            left.setdefault(why.partition(": ")[0], []).append(name)

    for name, each in tests.items():
        if "phasetrio_traceback" in each:
            yield f"{name} failed in a run that is not reported:"
            yield from each["phasetrio_traceback"].splitlines()
            yield ""
    if verbose or len(explored) <= _MOST_LISTED:
        for name, each in explored.items():
            yield f"{name}: {each['phasetrio_runs']} run(s), {_extent(each)}"
    for names in left.values():
        for name in names if verbose or len(names) <= _MOST_LISTED else ():
            yield f"{name}: not explored, since {tests[name]['phasetrio_not_explored']}"

    yield from _totals(explored, has_flag=has_flag)
    count = sum(map(len, left.values()))
    if has_flag or left:
        yield f"{count} test(s) ran trio but were not explored{':' * bool(left)}"
        for why, names in left.items():
            yield f"  {len(names)}, since {why}"
    if has_flag:
        yield f"{len(tests) - len(explored) - count} test(s) never ran trio"


def _extent(properties: Mapping[str, Any]) -> str:
    if properties["phasetrio_exhaustive"]:
        return f"exhaustive within {properties['phasetrio_bounds']}"
    return f"not exhaustive, since {properties['phasetrio_shortfall']}"


def _totals(explored: Tests, *, has_flag: bool) -> Iterator[str]:
    runs = sum(each["phasetrio_runs"] for each in explored.values())
    bounds = [
        each["phasetrio_bounds"] for each in explored.values() if each["phasetrio_exhaustive"]
    ]
    within = f" within {', or '.join(sorted(set(bounds)))}" if bounds else ""
    exhaustive = f"{len(bounds)} of them exhaustively{within}"
    yield f"explored {len(explored)} test(s) in {runs} run(s), {exhaustive}"
    if any(each.startswith("max_lag=0 ") for each in bounds):
        in_mark = "" if has_flag else ", or max_lag=8 in the mark"
        yield f"to try slow I/O too, add --phasetrio-max-lag=8{in_mark}"
