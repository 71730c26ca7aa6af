"""One test under ``@pytest.mark.phasetrio``: its settings, and each run of its body."""

from __future__ import annotations

import functools
from types import CoroutineType
from typing import TYPE_CHECKING, Any

import attrs
from trio.testing import MockClock

from .._core import Engine, Loop, LoopBlock, LoopOptions, Promise, flush, to_seconds
from ._directed_loop import DirectedEngine
from ._director import Director
from ._explore import LOOP_DEFAULTS, check_runs, note_schedule, to_stall
from ._guard import MAX_ITERATIONS, PATIENCE, Guard
from ._recorder import Recorder
from ._runaway import bullets
from ._schedule import Plan, ScheduleError, check_fit, decode
from ._search import Run

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Mapping, Sequence

    import trio

_CLOCKS: dict[str, Callable[[], MockClock | None]] = {
    "autojump": lambda: MockClock(autojump_threshold=0),
    "manual": MockClock,
    "real": lambda: None,
}


@attrs.frozen(kw_only=True)
class Settings:
    """The arguments of the mark."""

    clock: str = "autojump"
    explore: int = 0
    schedule: str | None = None
    max_stall: int = attrs.field(default=0.002, converter=to_stall)  # type: ignore[assignment]
    seed: int = 0
    max_iterations: int = MAX_ITERATIONS
    patience: float = attrs.field(default=PATIENCE, converter=to_seconds)
    loop_options: LoopOptions

    @classmethod
    def parse(cls, arguments: Mapping[str, Any]) -> Settings:
        ours = attrs.fields_dict(cls).keys() - {"loop_options"}
        loops = attrs.fields_dict(LoopOptions).keys()
        if unknown := sorted(arguments.keys() - ours - loops):
            known = ", ".join(sorted(ours | loops))
            raise TypeError(f"it has no argument {unknown[0]!r}; it takes {known}")
        directed = arguments.get("explore") or arguments.get("schedule") is not None
        options: dict[str, Any] = dict(LOOP_DEFAULTS) if directed else {"debug": True}
        options |= {name: arguments[name] for name in loops & arguments.keys()}
        own = {name: arguments[name] for name in ours & arguments.keys()}
        return cls(loop_options=LoopOptions(**options), **own)

    def __attrs_post_init__(self) -> None:
        if self.clock not in _CLOCKS:
            raise ValueError(f"clock must be one of {list(_CLOCKS)}, not {self.clock!r}")
        if self.explore != 0:
            check_runs(self.explore)
        if self.schedule is not None:
            decode(self.schedule)
        if self.clock == "real" and (self.explore or self.schedule is not None):
            raise ValueError("explore and schedule need virtual time, not clock='real'")


class Attempt:
    """One run of a marked test, from the set-up of its fixtures to their teardown."""

    def __init__(self, settings: Settings, plan: Plan | None = None) -> None:
        if settings.schedule is not None:
            plan = decode(settings.schedule)
        self.settings = settings
        self.director = None if plan is None else Director(plan, settings.max_stall)
        self.recorder = Recorder()
        self.loop = Loop()
        self.error: BaseException | None = None
        self.reached_body = False
        self._guard = Guard(settings.patience, settings.max_iterations)

    def run_trio(
        self,
        main: Callable[[], Awaitable[object]],
        clock: trio.abc.Clock | None,
        instruments: Sequence[trio.abc.Instrument],
    ) -> None:
        """Stands in for `trio.run`. A clock fixture wins over the mark's clock."""
        __tracebackhide__ = True
        try:
            self._guard.run(main, clock or _CLOCKS[self.settings.clock](), instruments)
        except BaseException as error:
            if self.director is not None and self.reached_body:
                self._check_fit(error)
                note_schedule(error, self.director)
            raise
        self._check_fit(None)

    def as_run(self) -> Run:
        assert self.director is not None
        return Run(self.director, self.recorder, self.error, self._guard.loops)

    def _check_fit(self, cause: BaseException | None) -> None:
        __tracebackhide__ = True
        if self.settings.schedule is not None and self.director is not None:
            try:
                check_fit(self.settings.schedule, self.director.departures)
            except ScheduleError as misfit:
                raise misfit.with_traceback(None) from cause

    async def run_body(self, test: Callable[[], object]) -> None:
        __tracebackhide__ = True
        self.reached_body = True
        make_engine: Callable[[LoopOptions], Engine] = Engine
        if self.director is not None:
            make_engine = functools.partial(
                DirectedEngine, director=self.director, recorder=self.recorder
            )
        returned = False
        with self._guard.body():
            async with LoopBlock(self.settings.loop_options, self.loop, make_engine):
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
        left = [h for h in self.loop.handles() if h.has_ref() and h.kind != "close"]
        if left:
            raise AssertionError(
                f"The test returned with ref'd work left:{bullets(left)}\n"
                "Wait for it (await advance(...) or run_until_idle()), cancel it, or unref it."
            )
