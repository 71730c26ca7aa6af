"""The private names of pytest and pytest-trio that the plugin uses. No other module has any.

pytest has no public way to run one test twice, nor to say which plugin's fixture a test
gets. pytest-trio has none to run a Hypothesis test with another runner, nor to tear its
fixtures down in a stable order.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Callable

    import pytest


def fixture_functions(item: pytest.Function, *names: str) -> list[object]:
    """The function behind each of these fixtures that a test uses."""
    known = item._fixtureinfo.name2fixturedefs
    return [known[name][-1].func for name in names if known.get(name)]


def make_fresh(item: pytest.Function) -> None:
    """Forget a run of a test: its fixtures' values, its output, and its `self`."""
    item._initrequest()
    item._report_sections.clear()
    if item.cls is not None:
        vars(item).pop("_instance", None)
        item._obj = None
        item.obj  # noqa: B018 - Makes the new instance, which unittest's teardown expects.


def tear_down_for(item: pytest.Function, following: pytest.Item | None) -> None:
    """Tear down the fixtures of wider scope that the following test does not share."""
    item.session._setupstate.teardown_exact(following)


def trio_runner(item: pytest.Function, test: Callable[..., object]) -> Callable[..., object]:
    """What pytest-trio makes of `test`, by the item's ``trio`` mark, to wrap no further."""
    from pytest_trio.plugin import _trio_test_runner_factory  # type: ignore[import-untyped]

    original, item.obj = item.obj, test
    try:
        runner: Callable[..., object] = _trio_test_runner_factory(item)
    finally:
        item.obj = original
    return runner


def _is_trio_fixture(value: object) -> bool:
    return type(value).__module__ == "pytest_trio.plugin"


def count_trio_fixtures(item: pytest.Function) -> int:
    return sum(map(_is_trio_fixture, item.funcargs.values()))


class _OrderedSet(dict[Any, None]):
    add = dict.setdefault


def wait_for_users_in_order(fixture_value: object) -> None:
    """A trio fixture waits for each of its users in turn, from a set. That takes a pass each."""
    if _is_trio_fixture(fixture_value):
        fixture_value.user_done_events = _OrderedSet()  # type: ignore[attr-defined]
