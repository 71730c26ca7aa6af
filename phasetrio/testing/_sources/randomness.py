"""Seeds the global `random` module for each run, and notices randomness that we cannot seed.

We cannot know beforehand whether a program will draw from `random`. So every run is seeded, and
the seed is taken out of the schedule again if the module's state has not changed by the end.
"""

from __future__ import annotations

import random
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from .._runtime.control import Source
from .._search.kinds import SEED
from .wrapping import handling, wrapped

if TYPE_CHECKING:
    from .wrapping import Call, Handler

_ID = SEED, 0, 1
_GLOBAL: random.Random = random.getstate.__self__  # type: ignore[attr-defined]
_SEEDS = 100_000  # More would only make schedules longer.


class Randomness(Source):
    def start(self) -> None:
        chooser = self.chooser
        self._cleanup = ExitStack()
        self._cleanup.enter_context(wrapped())
        # Other generators are under control if this run has seeded them.
        self._known: WeakValueDictionary[int, random.Random] = WeakValueDictionary()

        # A stored schedule without a seed may be from before there were any.
        self._is_seeded = _ID in chooser.plan or not chooser.stored
        if self._is_seeded:
            self._cleanup.callback(_GLOBAL.setstate, _GLOBAL.getstate())
            seed = chooser.plan.get(_ID, 1)
            if chooser.sampler is not None:
                seed += chooser.sampler.value(SEED, _SEEDS)
            _GLOBAL.seed(seed)
            chooser.record(_ID, seed, _SEEDS, "seed", lambda _: f"`random` was seeded with {seed}")
        self._first_state = _GLOBAL.getstate()
        self._has_own_state = self._has_drawn = False

        handlers: dict[str, Handler] = {
            "os.urandom": self._read_bytes,
            "os.getrandom": self._read_bytes,
            "Random.random": self._draw,
            "Random.getrandbits": self._draw,
            "Random.seed": self._seed_generator,
            "random.seed": self._seed_module,
            "random.setstate": self._set_state,
        }
        self._cleanup.enter_context(handling(handlers))

    def stop(self) -> None:
        chooser = self.chooser
        self._look_for_draws()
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
            self._has_drawn |= _GLOBAL.getstate() != self._first_state

    def _read_bytes(self, call: Call, *args: object, **kwargs: object) -> Any:
        self.chooser.lose_control(str(call))
        return call.original(*args, **kwargs)

    def _draw(self, call: Call, generator: random.Random, *args: object) -> Any:
        if generator is not _GLOBAL and id(generator) not in self._known:
            self.chooser.lose_control(f"a Random from before the run, drawn from at {call.line}")
        return call.original(generator, *args)

    def _seed_generator(
        self, call: Call, generator: random.Random, a: object = None, version: int = 2
    ) -> None:
        self._known[id(generator)] = generator
        if a is None:
            self.chooser.lose_control(f"an unseeded Random() at {call.line}")
        call.original(generator, a, version)

    def _seed_module(self, call: Call, a: object = None, version: int = 2) -> None:
        if self._is_overruled(call):
            return
        self._look_for_draws()
        self._has_own_state = True
        if a is None:
            self.chooser.lose_control(f"random.seed() with no argument at {call.line}")
        call.original(a, version)

    def _set_state(self, call: Call, state: object) -> None:
        if self._is_overruled(call):
            return
        self._look_for_draws()
        self._has_own_state = state != self._first_state
        call.original(state)

    def _is_overruled(self, call: Call) -> bool:
        """A plugin such as pytest-randomly sets a seed that a replay would not have."""
        return self._is_seeded and call.is_by_tool
