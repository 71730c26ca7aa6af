"""Seeds the global `random` module for each run, and notices randomness that we cannot seed.

We cannot know beforehand whether a program will draw from `random`. So every run is seeded, and
the seed is taken out of the schedule again if the module's state has not changed by the end.
"""

from __future__ import annotations

import random
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from .._runtime.control import Source
from .._search.kinds import SEED
from .wrapping import GLOBAL_GENERATORS, handling, wrapped

if TYPE_CHECKING:
    from .wrapping import Call, Handler

_ID = SEED, 0, 1
_SEEDS = 100_000  # More would only make schedules longer.


class Randomness(Source):
    def start(self) -> None:
        chooser = self.chooser
        self._cleanup = ExitStack()
        self._cleanup.enter_context(wrapped())
        self._generators = {each: each.getstate() for each in GLOBAL_GENERATORS}

        # A stored schedule without a seed may be from before there were any.
        self._is_seeded = _ID in chooser.plan or not chooser.stored
        if self._is_seeded:
            self._cleanup.callback(random.setstate, random.getstate())
            seed = chooser.plan.get(_ID, 1)
            if chooser.sampler is not None:
                seed += chooser.sampler.value(SEED, _SEEDS)
            random.seed(seed)
            chooser.record(_ID, seed, _SEEDS, "seed", lambda _: f"`random` was seeded with {seed}")
        self._first_state = random.getstate()
        self._has_own_state = self._has_drawn = False

        handlers: dict[str, Handler] = {
            "os.urandom": self._read_bytes,
            "Random.seed": self._seed_generator,
            "random.seed": self._seed_module,
            "random.setstate": self._set_state,
        }
        self._cleanup.enter_context(handling(handlers))

    def stop(self) -> None:
        chooser = self.chooser
        self._look_for_draws()
        for generator, state in self._generators.items():
            if generator.getstate() != state:
                chooser.lose_control(f"the Random object {GLOBAL_GENERATORS[generator]}")
        self._cleanup.close()
        if self._has_drawn and self._is_seeded:
            chooser.leave_to_sampling(SEED)
            chooser.leave_untried("it draws from `random`, and only some seeds were tried")
        elif self._has_drawn:
            chooser.lose_control("the random module")
        elif not chooser.stored:
            del chooser.choices[_ID]

    def _look_for_draws(self) -> None:
        """Draws after the program has set a seed of its own are the same in every run."""
        if not self._has_own_state:
            self._has_drawn |= random.getstate() != self._first_state

    def _read_bytes(self, call: Call, size: int) -> Any:
        self.chooser.lose_control(str(call))
        return call.original(size)

    def _seed_generator(
        self, call: Call, generator: random.Random, a: object = None, version: int = 2
    ) -> None:
        self._generators.pop(generator, None)
        if a is None:
            self.chooser.lose_control(f"an unseeded Random() at {call.line}")
        call.original(generator, a, version)

    def _seed_module(self, call: Call, a: object = None, version: int = 2) -> None:
        self._look_for_draws()
        self._has_own_state = True
        if a is None:
            self.chooser.lose_control(f"random.seed() with no argument at {call.line}")
        call.original(a, version)

    def _set_state(self, call: Call, state: object) -> None:
        self._look_for_draws()
        self._has_own_state = state != self._first_state
        call.original(state)
