"""Runs the function that was given to `explore` or `replay`, as the main script of a loop."""

from __future__ import annotations

import inspect
from types import CoroutineType
from typing import TYPE_CHECKING, Any

import trio
from trio.testing import MockClock

from ..._core import LoopBlock, LoopOptions, add_notes, check_callable, name_of
from .._recorder import Recorder
from .._runtime.control import Control
from .._runtime.scheduler import RunStyle
from .._sources import SOURCES

if TYPE_CHECKING:
    from collections.abc import Callable

    from .._search.chooser import Chooser
    from .._search.run import Run

# With `startup`, the loop would wait out the very race that we are looking for.
LOOP_DEFAULTS: dict[str, Any] = {"startup": 0, "debug": True}

_STYLE = RunStyle()


class Runner:
    def __init__(self, main: Callable[..., object], loop_options: dict[str, Any]) -> None:
        check_callable(main)
        self._main = main
        self._takes_recorder = _accepts_one_argument(main)
        self._replaces_default = _note_on_default(main) if self._takes_recorder else None
        self._options = LoopOptions(**LOOP_DEFAULTS | loop_options)
        check_outside_trio()

    def execute(self, chooser: Chooser, recorder: Recorder | None = None) -> Run:
        recorder = recorder or Recorder()
        error = None
        with Control(chooser, SOURCES) as control:
            try:
                clock, instrument = MockClock(autojump_threshold=0), control.instrument(_STYLE)
                trio.run(self._run_script, control, recorder, clock=clock, instruments=[instrument])
            except BaseException as raised:
                error = raised
            error = control.error_to_report(error)
        if isinstance(error, KeyboardInterrupt):
            raise error
        if error is not None and self._replaces_default:
            add_notes(error, [self._replaces_default])
        return control.as_run(recorder.labels, error)

    async def _run_script(self, control: Control, recorder: Recorder) -> None:
        task = trio.lowlevel.current_task()
        task.name = name_of(self._main)
        assert control.scheduler is not None
        async with LoopBlock(self._options):
            control.scheduler.script_begins(task)
            result = self._main(recorder) if self._takes_recorder else self._main()
            if isinstance(result, CoroutineType):
                await result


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
