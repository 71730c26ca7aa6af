"""The names of `phasetrio.testing`."""

from .._exports import publish
from ._explorer.explore import Exploration, Failure, UncontrolledWarning, explore, replay
from ._recorder import Entry, Recorder
from ._runtime.runaway import StuckError
from ._runtime.virtual_time import advance, advance_to_next, run_until_idle
from ._search.schedule import ScheduleError
from ._sources.cancellation import cancel_anywhere
from ._sources.choose import choose
from ._sources.moments import any_moment
from ._sources.network.public import Host, Network, open_network
from ._sources.relay import Relay, open_tcp_relay

__all__ = [
    "Entry",
    "Exploration",
    "Failure",
    "Host",
    "Network",
    "Recorder",
    "Relay",
    "ScheduleError",
    "StuckError",
    "UncontrolledWarning",
    "advance",
    "advance_to_next",
    "any_moment",
    "cancel_anywhere",
    "choose",
    "explore",
    "open_network",
    "open_tcp_relay",
    "replay",
    "run_until_idle",
]

publish(globals() | {"__name__": "phasetrio.testing"})
