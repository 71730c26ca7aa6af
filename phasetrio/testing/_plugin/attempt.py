"""One run of a test, from the set-up of its async fixtures to their teardown."""

from __future__ import annotations

import os
import shlex
from contextlib import nullcontext
from types import CoroutineType
from typing import TYPE_CHECKING

import attrs
import pytest
import trio

from ..._core import (
    Handle,
    Loop,
    LoopBlock,
    LoopOptions,
    MainScriptBlock,
    Promise,
    flush,
    running_engines,
)
from ...trace import Trace, record
from .._explorer.explore import note_schedule
from .._public import Recorder, ScheduleError
from .._runtime.control import Control
from .._runtime.runaway import bullets
from .._runtime.scheduler import RunStyle
from .._runtime.virtual_time import is_virtual
from .._search.chooser import Chooser
from .._search.schedule import check_fit
from .._sources import SOURCES
from .fixture_scopes import FixtureScopes
from .pytest_internals import count_trio_fixtures
from .settings import CLOCKS, Settings

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Sequence

    from .._runtime.scheduler import Scheduler
    from .._search.run import Run


@attrs.define
class Attempt:
    """With no chooser, the test is not explored or replayed."""

    item: pytest.Function
    settings: Settings
    chooser: Chooser | None
    recorder: Recorder = attrs.Factory(Recorder)
    loop: Loop = attrs.Factory(Loop)
    records: bool = attrs.field(default=False, kw_only=True)
    trace: Trace | None = attrs.field(default=None, init=False)
    error: BaseException | None = attrs.field(default=None, init=False)
    _scheduler: Scheduler | None = attrs.field(default=None, init=False)
    _script: MainScriptBlock | None = attrs.field(default=None, init=False)
    control: Control = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        if self.chooser is None:
            self.control = Control(Chooser(self.settings.limits, {}), (), exploring=False)
        else:
            self.control = Control(self.chooser, SOURCES)

    @property
    def is_used(self) -> bool:
        return self._scheduler is not None

    def as_run(self) -> Run:
        assert self.chooser is not None
        return self.control.as_run(self.recorder.labels, self.error)

    def run_trio(
        self,
        main: Callable[[], Awaitable[object]],
        clock: trio.abc.Clock | None,
        instruments: Sequence[trio.abc.Instrument],
    ) -> None:
        """Stands in for `trio.run`. A clock fixture wins over the mark's clock."""
        __tracebackhide__ = True

        async def with_fixtures() -> None:
            __tracebackhide__ = True
            self._scheduler = self.control.scheduler
            trio.lowlevel.current_task().name = "pytest-trio"
            await (self._run_in_loop(main) if self.settings.marked else main())

        style = RunStyle(
            has_fixture_tasks=True,
            keeps_exact_time=clock is not None and not self.settings.marked,
            is_scripts=self._owns if self.settings.marked else lambda _: True,
        )
        instruments = [*instruments, self.control.instrument(style)]
        clock, error = clock or CLOCKS[self.settings.clock](), None
        with self.control, record(tasks=True) if self.records else nullcontext() as self.trace:
            try:
                trio.run(with_fixtures, clock=clock, instruments=instruments)
            except BaseException as raised:
                error = raised
            error = self.control.error_to_report(error)
        self._check_fit(error)
        if error is not None:
            if self.chooser is not None:
                note_schedule(error, self.chooser, self._ways_to_replay(self.chooser))
            raise error

    @property
    def _options(self) -> LoopOptions:
        return self.settings.loop_options(exploring=self.chooser is not None)

    async def _run_in_loop(self, main: Callable[[], Awaitable[object]]) -> None:
        """The fixtures have the loop first, and keep it after the body."""
        __tracebackhide__ = True
        if self.chooser is not None and not is_virtual(trio.lowlevel.current_clock()):
            raise RuntimeError("exploring and replaying need virtual time, not the real clock")
        async with LoopBlock(attrs.evolve(self._options, startup=0), self.loop):
            if count_trio_fixtures(self.item) > 1:
                trio.lowlevel.add_instrument(FixtureScopes(trio.lowlevel.current_task()))
            outermost = self.loop.root_scope
            await main()
            outermost.cancel_scope.cancel()  # What a fixture set outside any scope of its own.

    def _owns(self, handle: Handle) -> bool:
        return self._script is not None and self._script.owns(handle)

    def _ways_to_replay(self, chooser: Chooser) -> list[str]:
        schedule = chooser.schedule
        here = self.item.config.invocation_params.dir
        test = f"{os.path.relpath(self.item.path, here)}::{self.item.nodeid.partition('::')[2]}"
        command = f"pytest {shlex.quote(test)} --phasetrio-schedule={schedule}"
        return [f"schedule={schedule!r}", command] if self.settings.marked else [command]

    def _check_fit(self, cause: BaseException | None) -> None:
        __tracebackhide__ = True
        if self.settings.schedule is not None and self.chooser is not None:
            try:
                check_fit(self.settings.schedule, self.chooser.schedule)
            except ScheduleError as misfit:
                raise misfit.with_traceback(None) from cause

    async def run_body(self, test: Callable[[], object]) -> None:
        __tracebackhide__ = True
        assert self._scheduler is not None
        with self._scheduler.stopper.cancelled_first():
            if self.settings.marked:
                await self._run_as_main_script(test, self._scheduler)
            else:
                self._scheduler.script_begins(trio.lowlevel.current_task())
                await test()  # type: ignore[misc]

    async def _run_as_main_script(self, test: Callable[[], object], scheduler: Scheduler) -> None:
        __tracebackhide__ = True
        returned, engine = False, running_engines()[0]
        self._script = MainScriptBlock(engine, self._options)
        async with self._script:
            scheduler.script_begins(trio.lowlevel.current_task())
            result = test()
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
        left = [
            h for h in self.loop.handles() if h.has_ref() and h.kind != "close" and self._owns(h)
        ]
        if left:
            raise AssertionError(
                f"The test returned with ref'd work left:{bullets(left)}\n"
                "Wait for it (await advance(...) or run_until_idle()), cancel it, or unref it."
            )


ATTEMPT = pytest.StashKey[Attempt]()


def attempt_for(request: pytest.FixtureRequest) -> Attempt:
    attempt: Attempt | None = request.node.stash.get(ATTEMPT, None)
    if attempt is None or not attempt.settings.marked:
        pytest.fail(
            f"the {request.fixturename} fixture was asked for too late to start a loop: "
            "add @pytest.mark.phasetrio to the test",
            pytrace=False,
        )
    return attempt
