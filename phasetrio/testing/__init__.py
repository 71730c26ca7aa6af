"""Tools for testing callback order: a recorder, virtual time, and a race explorer."""

from .._exports import publish as _publish
from ._explore import Exploration, Failure, UncontrolledWarning, explore, replay
from ._recorder import Entry, Recorder
from ._runaway import StuckError
from ._schedule import ScheduleError
from ._virtual_time import advance, run_until_idle

__all__ = [
    "Entry",
    "Exploration",
    "Failure",
    "Recorder",
    "ScheduleError",
    "StuckError",
    "UncontrolledWarning",
    "advance",
    "explore",
    "replay",
    "run_until_idle",
]

_publish(globals())
