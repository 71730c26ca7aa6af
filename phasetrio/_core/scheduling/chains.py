"""Cuts endless chains of jobs in a scope that has stopped.

A cancelled scope's ticks and microtasks still run, since clean-up depends on them. But then
this scope could never exit::

    def again():
        next_tick(again)

So each job that a stopped scope queues is counted against its *chain*: the first such job, and
all that follow from it. A job that would make its chain too long is dropped. One count for the
whole scope would be simpler, but would also drop 20,000 separate `finally_` handlers.

A job finds its chain through a context variable, which the jobs that it queues inherit.
"""

from __future__ import annotations

from contextvars import Context, ContextVar

import attrs

_LONGEST = 10_000

# Thousands of endless chains would take minutes to run that far. So once all the chains of
# a drain come to this many jobs, each may only be short.
_MANY_JOBS = 250_000
_LONGEST_OF_MANY = 100


@attrs.define
class _Chain:
    counter: ChainCounter
    length: int = 0


_CHAIN: ContextVar[_Chain | None] = ContextVar("phasetrio chain", default=None)


@attrs.define(eq=False)
class ChainCounter:
    """Counts the chains of one drain."""

    _jobs: int = 0

    def allows(self, context: Context) -> bool:
        """Count a job that is to run in `context`. Return False if its chain is too long."""
        chain = context.get(_CHAIN) or _CHAIN.get()
        if chain is None or chain.counter is not self:
            chain = _Chain(self)
        context.run(_CHAIN.set, chain)
        chain.length += 1
        self._jobs += 1
        return chain.length <= (_LONGEST if self._jobs < _MANY_JOBS else _LONGEST_OF_MANY)
