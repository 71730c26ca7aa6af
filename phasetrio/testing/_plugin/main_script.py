"""The loop of a marked test. Its fixtures have the loop first, and its body is the main script."""

from __future__ import annotations

from types import CoroutineType
from typing import TYPE_CHECKING

import attrs
import pytest
import trio

from ..._core import Loop, LoopBlock, MainScriptBlock, Promise, flush, running_loops
from .._runtime.runaway import bullets
from .fixture_scopes import FixtureScopes

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from ..._core import Handle, LoopOptions
    from .._runtime.scheduler import Scheduler

# What trio and anyio say when asked to start a run inside one.
_NESTED_RUN = ("Attempted to call run() from inside a run()", "Already running trio in this thread")


class MisuseError(pytest.fail.Exception):  # type: ignore[misc,name-defined]
    """The test cannot be run as it asks. That has nothing to do with any order."""

    def __init__(self, message: str) -> None:
        super().__init__(message, pytrace=False)


class TestLoop:
    def __init__(self, loop: Loop, options: LoopOptions) -> None:
        self._loop = loop
        self._options = options
        self._script: MainScriptBlock | None = None

    def script_owns(self, handle: Handle) -> bool:
        return self._script is not None and self._script.owns(handle)

    async def run(self, runner: Callable[[], Awaitable[object]], *, many_fixtures: bool) -> None:
        """Await the test runner's main function inside the loop."""
        __tracebackhide__ = True
        async with LoopBlock(attrs.evolve(self._options, startup=0), self._loop):
            if many_fixtures:
                trio.lowlevel.add_instrument(FixtureScopes(trio.lowlevel.current_task()))
            outermost = self._loop.root_scope
            await runner()
            outermost.cancel_scope.cancel()  # What a fixture set outside any scope of its own.

    async def run_body(self, test: Callable[[], object], scheduler: Scheduler) -> None:
        __tracebackhide__ = True
        returned = False
        self._script = MainScriptBlock(running_loops()[0], self._options)
        async with self._script:
            scheduler.script_begins(trio.lowlevel.current_task())
            result = _call(test)
            if isinstance(result, CoroutineType | Promise):
                await result
            returned = True
            await flush()
            self._check_nothing_is_left()
        if not returned:
            raise AssertionError(
                "The test's own scope was cancelled, so the rest of its body did not run. "
                "Run code that cancels its scope inside 'async with phasetrio.open_scope()'."
            )

    def _check_nothing_is_left(self) -> None:
        __tracebackhide__ = True
        handles = filter(self.script_owns, self._loop.handles())
        if left := [each for each in handles if each.has_ref() and each.kind != "close"]:
            raise AssertionError(
                f"The test returned with ref'd work left:{bullets(left)}\n"
                "Wait for it, with 'await advance(seconds)' or 'await run_until_idle()'. "
                "If it is meant to be left, call its cancel() or unref()."
            )


def _call(test: Callable[[], object]) -> object:
    __tracebackhide__ = True
    try:
        return test()
    except RuntimeError as error:
        if str(error) not in _NESTED_RUN:
            raise
    raise MisuseError(
        "This test starts a trio run, but the phasetrio mark and its fixtures already run it "
        "inside one. Either make it an 'async def' test that awaits your main function, or remove "
        "the mark and run pytest with --phasetrio-explore=N."
    )
