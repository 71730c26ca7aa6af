"""Runs the function that was given to `explore` or `replay`, as the main script of a loop."""

from __future__ import annotations

import inspect
from types import CoroutineType
from typing import TYPE_CHECKING, Any

import trio

from ..._core import OBSERVERS, LoopBlock, LoopOptions, add_notes, check_callable, name_of
from .._recorder import Recorder
from .._runtime.control import Control
from .._runtime.no_loop import LoopUse, stand_in_for_loop
from .._runtime.scheduler import RunStyle, Scheduler
from .._runtime.tasks import USER
from .._runtime.virtual_time import new_virtual_clock
from .._sources import SOURCES

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from .._search.chooser import Chooser
    from .._search.run import Run

# With `startup`, the loop would wait out the very race that we are looking for.
LOOP_DEFAULTS: dict[str, Any] = {"startup": 0, "debug": True}

_STYLE = RunStyle()


class ProgramRunner:
    def __init__(self, main: Callable[..., object], loop_options: dict[str, Any]) -> None:
        check_callable(main)
        self.name = name_of(main)
        self._main = main
        self._takes_recorder = _accepts_one_argument(main)
        self._replaces_default = _note_on_default(main) if self._takes_recorder else None
        self._options = LoopOptions(**LOOP_DEFAULTS | loop_options)
        self._needs_loop: bool | None = None  # None until there has been a run.
        check_outside_trio()

    def execute(
        self,
        chooser: Chooser,
        recorder: Recorder | None = None,
        on_attach: Sequence[Callable[[Scheduler], None]] = (),
    ) -> Run:
        return self._execute(chooser, recorder or Recorder(), on_attach, has_loop=True)

    def execute_for_search(self, chooser: Chooser) -> Run:
        """The same, but faster once a run has shown that the loop is not used: see `no_loop`."""
        if self._needs_loop is not False:
            return self.execute(chooser)
        run = self._execute(chooser, Recorder(), (), has_loop=False)
        if not self._needs_loop and run.error is None:
            return run
        # A failure should come from a run that is just like its replay, so make that one too.
        asked_for_loop, self._needs_loop = self._needs_loop, True
        with_loop = self.execute(chooser.following(chooser.plan | run.plan))
        return with_loop if asked_for_loop or with_loop.error is not None else run

    def _execute(
        self,
        chooser: Chooser,
        recorder: Recorder,
        on_attach: Sequence[Callable[[Scheduler], None]],
        *,
        has_loop: bool,
    ) -> Run:
        error, use = None, LoopUse(has_loop=has_loop)
        with Control(chooser, SOURCES) as control:
            control.on_attach += on_attach
            clock, instrument = new_virtual_clock(0), control.instrument(_STYLE)
            main = self._run_in_loop if has_loop else self._run_without_loop
            try:
                trio.run(main, control, use, recorder, clock=clock, instruments=[instrument])
            except BaseException as raised:
                error = raised
            error = control.error_to_report(error)
        if isinstance(error, KeyboardInterrupt):
            raise error
        self._needs_loop = self._needs_loop or use.is_needed
        if error is not None and self._replaces_default:
            add_notes(error, [self._replaces_default])
        return control.as_run(recorder.labels, error)

    async def _run_in_loop(self, control: Control, use: LoopUse, recorder: Recorder) -> None:
        OBSERVERS.set((*OBSERVERS.get(), use))
        async with LoopBlock(self._options):
            await self._run_script(control, use, recorder)

    async def _run_without_loop(self, control: Control, use: LoopUse, recorder: Recorder) -> None:
        OBSERVERS.set((*OBSERVERS.get(), use))
        stand_in_for_loop(use)
        await self._run_script(control, use, recorder)

    async def _run_script(self, control: Control, use: LoopUse, recorder: Recorder) -> None:
        task, scheduler = trio.lowlevel.current_task(), control.scheduler
        assert scheduler is not None
        task.name = self.name
        scheduler.script_begins(task)
        result = self._main(recorder) if self._takes_recorder else self._main()
        if isinstance(result, CoroutineType):
            await result
        # A system task would go on stepping while a loop closed.
        use.is_needed |= any(each.role is USER for each in scheduler.tracked.values())


def check_outside_trio() -> None:
    if trio.lowlevel.in_trio_run():
        raise RuntimeError(
            "explore and replay start trio runs of their own, so call them from a plain 'def' "
            "test with no phasetrio mark or fixture, or use @pytest.mark.phasetrio(explore=N)"
        )


def _accepts_one_argument(main: Callable[..., object]) -> bool:
    try:
        inspect.signature(main).bind(None)
    except TypeError:
        return False
    except ValueError:  # A builtin that does not say.
        return True
    return True


def _note_on_default(main: Callable[..., object]) -> str | None:
    """The author of ``def main(retries=3)`` does not expect a `Recorder` there."""
    try:
        first = next(iter(inspect.signature(main).parameters.values()))
    except ValueError:
        return None
    if first.default is first.empty:
        return None
    return (
        f"{name_of(main)} accepts one argument, so it was given the Recorder as `{first.name}` in "
        "place of the default. To keep the default, wrap it in a lambda with no parameters."
    )
