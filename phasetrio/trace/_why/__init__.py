"""Which rule put one event before another, or whether it was a race.

The page has the same logic, file for file, in `page/why-*.js`, and takes its sentences from
here. A test holds the two to the same answers.
"""

from ._explain import explain
from ._sentences import SENTENCES

__all__ = ["SENTENCES", "explain"]
