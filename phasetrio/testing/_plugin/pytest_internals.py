"""The private names of pytest and pytest-trio that the plugin uses. No other module has any.

pytest has no public way to run one test twice, to keep a run from being reported, or to say which
plugin's fixture a test gets. pytest-trio has none to run a Hypothesis test with another runner,
nor to tear its fixtures down in a stable order.
"""

from __future__ import annotations

from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    import pytest


def is_marked(item: pytest.Function) -> bool:
    """Whether a test has our mark or one of our fixtures. Many have an `order` of their own."""
    known = item._fixtureinfo.name2fixturedefs
    fixtures = [known[name][-1].func for name in ("order", "phase_loop") if known.get(name)]
    return item.get_closest_marker("phasetrio") is not None or any(
        getattr(function, "__module__", None) == __package__ for function in fixtures
    )


class _Hooks:
    def __init__(self, real: object, overrides: dict[str, Callable[..., object]]) -> None:
        self._real = real
        vars(self).update(overrides)

    def __getattr__(self, name: str) -> object:
        return getattr(self._real, name)


@contextmanager
def overriding_hooks(item: pytest.Item, **overrides: Callable[..., object]) -> Iterator[None]:
    """Have calls through ``item.ihook`` go to these functions, and so to no plugin."""
    session: Any = item.session
    real = session.gethookproxy
    session.gethookproxy = lambda path: _Hooks(real(path), overrides)
    try:
        yield
    finally:
        session.gethookproxy = real


def report_sections(item: pytest.Item) -> list[tuple[str, str, str]]:
    """The output that has been captured from a test, which each later report repeats."""
    return item._report_sections


def take_unittest_errors(item: pytest.Item) -> list[BaseException]:
    """A `unittest` method raises nothing. Its errors are kept for pytest to report later."""
    return [each.value for each in vars(item).pop("_excinfo", None) or ()]


def make_fresh(item: pytest.Function) -> None:
    """Forget a run of a test: its fixtures' values, its output, and its `self`."""
    item._initrequest()
    report_sections(item).clear()
    if item.cls is not None:
        vars(item).pop("_instance", None)
        item._obj = None
        item.obj  # noqa: B018 - Makes the new instance, which unittest's teardown expects.


def tear_down_for(item: pytest.Item, following: pytest.Item | None) -> None:
    """Tear down the fixtures of wider scope that the following test does not share."""
    capture: Any = item.config.pluginmanager.getplugin("capturemanager")
    with capture.item_capture("teardown", item) if capture else nullcontext():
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
