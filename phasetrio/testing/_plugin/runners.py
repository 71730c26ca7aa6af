"""What we need to know of each plugin that may run a test. Add a class here for another."""

from __future__ import annotations

import inspect
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import pytest
import trio

from .._runtime.scheduler import RunStyle
from .._runtime.stopping import Abandoned
from .pytest_internals import trio_runner

if TYPE_CHECKING:
    from collections.abc import Callable

    from ..._trio_internals.starting import StartingRun


class Runner:
    """No plugin that we know of: the test calls `trio.run`, or something does so for it.

    Attributes:
        awaits_body: Whether the runner awaits the test in a task that has done other work first.
            We then wrap the test, to learn when it begins and to be able to cancel it alone.
    """

    awaits_body: ClassVar[bool] = False

    def style_of(self, run: StartingRun, *, in_call: bool) -> RunStyle | None:
        """How to control a run that is starting, or None to leave it alone."""
        # We could not tell a deadlock from a wait for the host, nor hold time for the host.
        return None if run.is_guest else RunStyle(main_is_script=True)

    def for_one_example(
        self, item: pytest.Function, test: Callable[..., Any]
    ) -> Callable[..., Any]:
        """A plain function that runs `test` with one of Hypothesis's examples."""
        if not inspect.iscoroutinefunction(test):
            return test
        return lambda **arguments: trio.run(partial(test, **arguments))


class PytestTrio(Runner):
    """It makes one `trio.run` in the call phase, with a task for the test and for each fixture."""

    awaits_body = True

    def style_of(self, run: StartingRun, *, in_call: bool) -> RunStyle | None:
        # Stored schedules of such tests count no tasks from a sync fixture's own run.
        return RunStyle(has_fixture_tasks=True) if in_call and not run.is_guest else None

    def for_one_example(
        self, item: pytest.Function, test: Callable[..., Any]
    ) -> Callable[..., Any]:
        return trio_runner(item, test)


class _Abandoned(Abandoned, pytest.fail.Exception):  # type: ignore[misc,name-defined]
    """If one fixture's teardown raised any other `BaseException`, pytest would skip the rest."""


class Anyio(Runner):
    """It makes one guest run, from the first async fixture's set-up to the last one's teardown.

    The main task awaits each fixture and the test in turn. The host does nothing but wait for it.
    """

    awaits_body = True

    def style_of(self, run: StartingRun, *, in_call: bool) -> RunStyle | None:
        if run.is_guest and getattr(run.main, "__module__", "").startswith("anyio."):
            return RunStyle(is_guest=True, abandoned=_Abandoned)
        return super().style_of(run, in_call=in_call)


def runner_for(item: pytest.Function, *, marked: bool) -> Runner:
    """Raises `ValueError` for a marked test that no plugin of ours can run."""
    manager = item.config.pluginmanager
    modules = [str(getattr(plugin, "__name__", "")) for plugin in manager.get_plugins()]
    has_pytest_trio = any(name.startswith("pytest_trio") for name in modules)
    if marked and item.get_closest_marker("asyncio") and manager.has_plugin("asyncio"):
        raise ValueError(
            "both phasetrio and pytest-asyncio would run this test. Take away its asyncio mark, "
            "or if pytest-asyncio is in auto mode, set asyncio_mode = strict"
        )
    if has_pytest_trio and item.get_closest_marker("trio"):
        return PytestTrio()
    if "anyio.pytest_plugin" in modules and "anyio_backend" in item.fixturenames:
        return Anyio()
    if marked and not has_pytest_trio:
        raise ValueError(
            "it needs pytest-trio, which is not installed or is turned off, or else anyio's mark"
        )
    return PytestTrio() if marked else Runner()


def other_backend(item: pytest.Function) -> str | None:
    """The anyio backend that a test is to run on, if that is known by now and is not trio."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    backend = (item.funcargs or {}).get("anyio_backend", parameters.get("anyio_backend"))
    name = backend[0] if isinstance(backend, tuple) else backend
    return name if isinstance(name, str) and name != "trio" else None
