"""Work that crosses threads, and comes back to the loop in the poll phase."""

from __future__ import annotations

from contextvars import Context, copy_context
from typing import TYPE_CHECKING, Any, TypeVar, TypeVarTuple, final

import outcome
import trio
from trio.lowlevel import enable_ki_protection

from ._current import CURRENT, check_callable, unchecked_owner
from ._drain import Report
from ._errors import ScopeClosedError
from ._handles import Handle, start_carefully
from ._observing import blame, name_of, own_task
from ._settler import promise_from
from ._token import Phase

if TYPE_CHECKING:
    from collections.abc import Callable

    from ._owner import Owner
    from ._promise import Promise

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


class Completion(Handle):
    __slots__ = ()

    def _complete(self) -> None:
        engine = self._owner.engine
        engine.poller.completions[self] = None
        engine.wake()

    def _withdraw(self) -> None:
        self._owner.engine.poller.completions.pop(self, None)


@final
class ThreadJob(Completion):
    """Runs a function in a worker thread, then calls back with its outcome."""

    __slots__ = ("_abandon", "_cancel_scope", "_name", "_running", "_work")
    _kind = "thread"

    def __init__(
        self,
        owner: Owner,
        callback: Callable[[outcome.Outcome[Any]], object],
        work: Callable[[], object],
        name: str,
        abandon_on_cancel: bool,
    ) -> None:
        super().__init__(owner, callback, ())
        self._work: Callable[[], object] | None = work
        self._name = name
        self._abandon = abandon_on_cancel
        self._running = False
        self._cancel_scope = trio.CancelScope()
        if not owner.stopped:
            owner.engine.poller.launch(self)

    def start(self) -> None:
        engine = self._owner.engine
        self._running = True
        engine.count_thread_job(+1)
        nursery, name = engine.nurseries[Phase.POLL], f"thread {self._name}"
        self._context.copy().run(lambda: nursery.start_soon(self._run, name=name))

    @own_task
    @enable_ki_protection
    async def _run(self) -> None:
        work, self._work = self._work, None
        assert work is not None
        result: outcome.Outcome[object] | None = None
        with self._cancel_scope:
            try:
                value = await trio.to_thread.run_sync(work, abandon_on_cancel=self._abandon)
            except trio.Cancelled:
                raise
            except BaseException as error:
                result = outcome.Error(error)
            else:
                result = outcome.Value(value)
        self._running = False
        self._owner.engine.count_thread_job(-1)
        if self._fn is not None:
            self._args = (result,)
            self._complete()
            return
        self._report_unheard(result)
        self._owner.let_go()

    def _withdraw(self) -> None:
        super()._withdraw()
        if self._running:
            # As in trio, a thread cannot be stopped, and its scope waits for it.
            self._owner.hold()
            self._cancel_scope.cancel()

    def cancel(self) -> None:
        results = self._args
        super().cancel()
        for result in results:
            self._report_unheard(result)

    def _report_unheard(self, result: outcome.Outcome[object] | None) -> None:
        if isinstance(result, outcome.Error):
            notes = (*blame(self, self._name), "It failed after it had been cancelled")
            self._owner.drain.add_microtask(Report(self._owner, result.error, notes))

    def _subject(self) -> object:
        return self._name


@enable_ki_protection
def start_thread_job(
    callback: Callable[[outcome.Outcome[T]], object],
    work: Callable[[], T],
    name: str,
    *,
    abandon_on_cancel: bool = False,
) -> Handle:
    return start_carefully(ThreadJob, unchecked_owner(), callback, work, name, abandon_on_cancel)


@enable_ki_protection
def run_in_thread(
    fn: Callable[[*Ts], T], *args: *Ts, abandon_on_cancel: bool = False
) -> Promise[T]:
    """Call ``fn(*args)`` through `trio.to_thread`. The promise settles in the poll phase.

    If the scope is cancelled, the promise is rejected with `AbortError` at once. The
    scope still waits for a thread that has started, unless `abandon_on_cancel` is set.
    """
    check_callable(fn)
    name = name_of(fn)
    return promise_from(
        name,
        lambda settle: start_thread_job(
            settle, lambda: fn(*args), name, abandon_on_cancel=abandon_on_cancel
        ),
    )


class ThreadsafeCall(Completion):
    __slots__ = ()
    _kind = "threadsafe"

    def __init__(self, owner: Owner, fn: Callable[..., object], args: tuple[Any, ...]) -> None:
        super().__init__(owner, fn, args)
        self._complete()


@enable_ki_protection
def call_threadsafe(owner: Owner, fn: Callable[..., object], args: tuple[Any, ...]) -> None:
    check_callable(fn)
    engine = owner.engine
    # The lock makes sure that a scope never exits past a call that it has accepted.
    with engine.lock:
        if owner.has_exited():
            raise ScopeClosedError(
                "this scope has exited. Keep it open, by awaiting something in its block, "
                "for as long as other threads may call it"
            )
        owner.inbound += 1
        engine.trio_token.run_sync_soon(_deliver, owner, copy_context(), fn, args)


def _deliver(
    owner: Owner, context: Context, fn: Callable[..., object], args: tuple[Any, ...]
) -> None:
    with owner.engine.lock:
        owner.inbound -= 1
    context.run(CURRENT.set, owner)
    try:
        context.run(start_carefully, ThreadsafeCall, owner, fn, args)
    except ScopeClosedError:
        return  # Cancelled on the way, or in a nursery that we could not hold open.
