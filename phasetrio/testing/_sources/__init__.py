"""One module for each source of choices.

To add one, write its module and give each of its kinds of choice a row in `_search/kinds.py`. If
the program calls it, as it calls `choose` or opens a relay, it asks `current_chooser()` and that
is all. If it has to watch the run, it is a `Source`, and is listed here.
"""

from .cancellation import Cancellation
from .clocks import Clocks
from .interference import Interference
from .loop.source import LoopChoices
from .randomness import Randomness
from .threads import Threads
from .tracing.accesses import Accesses

# They hear of each event in this order. Threads may hold tasks back, so they come first.
SOURCES = (Threads, Interference, LoopChoices, Cancellation, Randomness, Clocks, Accesses)
