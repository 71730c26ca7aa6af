"""Races among some twenty tasks are found, shrunk and explained, and their mended twins pass."""

import linecache
import re
from itertools import pairwise

import pytest
from large_races import (
    LARGE_RACES,
    cache_client,
    host_connector,
    http2_streams,
    leader_election,
    namespace_registry,
    token_refresh,
)
from sizes import size

from phasetrio.testing import explore, replay

# Pairs of lines whose order decides. Which is shown depends on the schedule that was found.
AT_FAULT = {
    host_connector: {("if self.free <= 0:", "self.free -= 1")},
    http2_streams: {("self.highest = stream_id", "if stream_id <= self.highest:")},
    namespace_registry: {("self.writers += 1", "while self.writers:")},
    token_refresh: {
        ("self.lock.release()", "if self.lock.locked():"),
        ('if self.keyring.tokens["access"] != rejected:', "self.tokens = tokens"),
    },
}

RACES = size([*AT_FAULT, cache_client, leader_election], stress=LARGE_RACES)
EACH_RACE = pytest.mark.parametrize("race", RACES, ids=lambda race: race.__name__.split(".")[1])


@pytest.mark.parametrize("seed", range(size(1, stress=10)))
@EACH_RACE
def test_it_is_found_shrunk_and_replayed(race, seed):
    replay(race.broken, "pt1")  # An ordinary test would have passed.
    [failure] = explore(race.broken, 500, seed=seed, max_lag=8, max_failures=1).failures
    assert failure.schedule.count("=") <= 5, failure
    assert not re.search(r"busy\.py:\d+ in `run`: fell", failure.details), "an unrelated task lags"
    with pytest.raises(type(failure.error)):
        replay(race.broken, failure.schedule)
    if race in AT_FAULT and seed == 0:
        numbers = re.findall(r"(?:first|then): .* at \w+\.py:(\d+)", failure.details)
        lines = [linecache.getline(race.__file__, int(number)).strip() for number in numbers]
        assert AT_FAULT[race] & set(pairwise(lines)), failure.details


@EACH_RACE
def test_the_mended_twin_passes(race):
    assert explore(race.mended, size(20, stress=500), max_lag=8).failures == []
