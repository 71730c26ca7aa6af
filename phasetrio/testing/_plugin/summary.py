"""What the end of a pytest session says about exploring."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

_MOST_LISTED = 20


def summarize(tests: Mapping[str, Mapping[str, Any]], *, verbose: bool) -> Iterator[str]:
    """`tests` has the user properties of each test, by its id."""
    explored = {name: each for name, each in tests.items() if "phasetrio_runs" in each}
    if verbose or len(explored) <= _MOST_LISTED:
        for name, each in explored.items():
            extent = "exhaustive"
            if not each["phasetrio_exhaustive"]:
                extent = f"not exhaustive, since {each['phasetrio_shortfall']}"
            yield f"{name}: {each['phasetrio_runs']} run(s), {extent}"
    for name, each in tests.items():
        if "phasetrio_not_explored" in each:
            yield f"{name}: not explored, since {each['phasetrio_not_explored']}"
    if explored:
        runs = sum(each["phasetrio_runs"] for each in explored.values())
        proofs = sum(each["phasetrio_exhaustive"] for each in explored.values())
        yield f"explored {len(explored)} test(s) in {runs} run(s), {proofs} of them to the end"
