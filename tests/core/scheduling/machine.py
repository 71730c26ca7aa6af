"""The world that test_state_machine.py drives: a live loop, and a model of who owns what.

Trio runs as a guest of a queue of callbacks, so that a rule can advance it by any
number of passes and then look at it. A *block* is a scope with a task in its body,
which does as it is told. An *action* is data, done either by a body or by a callback.
"""

import contextlib
import logging
import math
import socket
from collections import Counter, deque
from functools import partial

import attrs
import trio
from systems import open_descriptors
from trio.testing import MockClock

import phasetrio as pt

HANDLES = ["timeout", "interval", "immediate", "pending", "idle", "prepare", "watcher", "silent"]
JOBS = ["tick", "microtask", "then", "spawn", "async_function", "threadsafe"]

LOGGER = logging.getLogger("phasetrio")

# open_scope, scope_of, open_scope in a spawned task, and open_nursery.
STYLES = ["scope", "nursery", "task", "own nursery"]

# Far more passes than any clean-up needs.
PATIENCE = 3000


class Planned(Exception):
    pass


@attrs.define(eq=False)
class Block:
    parent: "Block | None"
    style: str  # One of STYLES.
    shielded: bool = False
    handles_errors: bool = False
    around: trio.CancelScope = attrs.Factory(trio.CancelScope)
    scope: pt.Scope | None = None
    children: trio.Nursery | None = None
    orders: deque = attrs.Factory(deque)
    bell: trio.lowlevel.ParkingLot = attrs.Factory(trio.lowlevel.ParkingLot)
    owned: list = attrs.Factory(list)
    open_watchers: set = attrs.Factory(set)
    leaving: bool = False
    exited: bool = False

    @property
    def is_nursery(self):
        return "nursery" in self.style

    def is_cancelled(self):
        """By trio's rules alone, without asking phasetrio."""
        if was_cancelled(self.around) or (self.scope and was_cancelled(self.scope.cancel_scope)):
            return True
        return not self.shielded and self.parent is not None and self.parent.is_cancelled()


def was_cancelled(cancel_scope):
    # Reading this delivers a deadline that has passed, which would hide a missed one.
    return trio.current_time() < cancel_scope.deadline and cancel_scope.cancel_called


def pick(items, number):
    return items[-1 - number % len(items)] if items else None


def raises(action):
    return action[0] == "raise" or (action[0] == "both" and any(map(raises, action[1:])))


class World:
    def __init__(self, debug, shared=False):
        """With `shared` there is no `open_loop`, and the outermost block is an `open_nursery`."""
        self.shared = shared
        self.violations = []
        self.blocks = []
        self.handles = []
        self.promises = []
        self.resolvers = []
        self.raised = []
        self.surfaced = Counter()
        self.closes = Counter()
        self.tasks = set()
        self.outcome = None
        self.clock = MockClock()
        self._descriptors = open_descriptors()
        self._sockets = contextlib.ExitStack()
        self._sockets.callback(LOGGER.removeFilter, self._surface_logged)
        LOGGER.addFilter(self._surface_logged)
        self._passes = deque()
        self._stop = trio.Event()
        self._finished = False
        trio.lowlevel.start_guest_run(
            self._main,
            debug,
            run_sync_soon_threadsafe=self._passes.append,
            done_callback=partial(setattr, self, "outcome"),
            host_uses_signal_set_wakeup_fd=True,
            clock=self.clock,
        )
        while not self.blocks:
            self.run(1)

    def run(self, passes):
        for _ in range(passes):
            if self._passes:
                self._passes.popleft()()

    def check(self, condition, message):
        if not condition:
            self.violations.append(message)

    def tell(self, number, action):
        block = pick([each for each in self.blocks if not (each.leaving or each.exited)], number)
        if block is not None:
            block.orders.append(action)
            block.bell.unpark()

    def finish(self, gently):
        """End the loop, by letting it run dry or by cancelling it, and look for leftovers."""
        for _ in range(PATIENCE):
            if self.outcome is not None or self._stop.is_set():
                break
            self._wind_down(gently)
            self.run(3)
        else:
            self.check(False, f"hang: {self.loop.handles()}")
            self._rescue()
        self._stop.set()
        while self.outcome is None:
            self.run(1)
        self._sockets.close()
        self.outcome.unwrap()
        self.check(open_descriptors() <= self._descriptors, "a descriptor is left")
        self.check(not any(handle.active for handle in self.handles), "a handle is left")
        self.check(set(self.closes.values()) <= {1}, "a close callback did not run once")
        self.check(self.surfaced == Counter(self.raised), "an error did not surface once")

    def _wind_down(self, gently):
        if self._finished:
            self._stop.set()
            return
        self.clock.jump(0.002)
        for block in self.blocks:
            if gently and not block.leaving:
                block.orders.append(("leave",))
                block.bell.unpark()
            elif not gently and (block.shielded or block.parent is None):
                block.around.cancel()
        if gently:
            for handle in self.handles:
                handle.unref()

    def _rescue(self):
        """End a hung run, so that the next can start."""
        for block in self.blocks:
            block.around.cancel()
        self.everything.cancel()
        self.run(PATIENCE)

    # Tasks

    async def _main(self, debug):
        async with trio.open_nursery() as spinner:
            # Trio never sleeps, so it never needs a thread, and time moves only when told to.
            spinner.start_soon(self._spin)
            async with trio.open_nursery() as self.outside:
                self.everything = self.outside.cancel_scope
                await (self._share_a_loop() if self.shared else self._open_a_loop(debug))
                self.check(not self.tasks, "a task is left")
                self.check(not self.loop.handles(), "a handle is listed")
            self._finished = True

    async def _open_a_loop(self, debug):
        root = Block(None, "scope")
        with self._around(root):
            async with pt.open_loop(debug=debug) as self.loop:
                self.given_loop = self.loop
                await self._body(root, self.loop.root_scope)

    async def _share_a_loop(self):
        self.given_loop = None
        self.loop = pt.scope_of(self.outside).loop
        await self._open(Block(None, "own nursery"))
        for _ in range(20):  # Unref'd work of `scope_of` ends soon after its nursery.
            await trio.lowlevel.cancel_shielded_checkpoint()
        self.everything.cancel()  # The shared loop lasts, and so would waits for its promises.

    async def _spin(self):
        while not self._stop.is_set():
            await trio.lowlevel.checkpoint()

    @contextlib.contextmanager
    def _around(self, block):
        try:
            with trio.CancelScope(shield=block.shielded), block.around:
                yield
        except BaseExceptionGroup as group:
            planned, others = group.split(Planned)
            if planned is not None:
                self._surface(planned, flat=not block.is_nursery)
            if others is not None:
                raise others from None
        finally:
            block.exited = True
            if block.style != "nursery":
                self.check(not block.open_watchers, "a block exited before a close callback")
                self.check(not any(h.active for h in block.owned), "a handle outlived its block")
                self.check(block not in self.tasks_by_block(), "a task outlived its block")

    def tasks_by_block(self):
        return {block for block, _ in self.tasks}

    def _surface_logged(self, record):
        self.check(self.shared, "an error was only logged")
        self._surface(record.exc_info[1])

    def _surface(self, error, flat=True):
        for member in getattr(error, "exceptions", [error]):
            if isinstance(member, BaseExceptionGroup):
                self.check(not flat, "a group is not flat")
                self._surface(member, flat)
            else:
                self.surfaced[member] += 1

    async def _open(self, block):
        on_error = self._surface if block.handles_errors else None
        with self._around(block):
            if block.style == "nursery":
                async with trio.open_nursery() as nursery:
                    await self._body(block, pt.scope_of(nursery, loop=self.given_loop))
            elif block.style == "own nursery":
                async with pt.open_nursery(self.given_loop, on_error) as nursery:
                    self.check(pt.current_scope() is pt.scope_of(nursery), "another is current")
                    await self._body(block, pt.scope_of(nursery))
            else:
                async with pt.open_scope(loop=self.loop, on_error=on_error) as scope:
                    await self._body(block, scope)

    async def _body(self, block, scope):
        block.scope = scope
        self.blocks.append(block)
        async with trio.open_nursery() as block.children:
            try:
                while not block.leaving:
                    if block.orders:
                        self.do(block, block.orders.popleft())
                    else:
                        await block.bell.park()
            finally:
                block.leaving = True

    async def _task(self, block, action):
        entry = block, object()
        self.tasks.add(entry)
        try:
            await trio.sleep(0.001)
            await pt.Promise.resolve()
            self.do(block, action)
        finally:
            self.tasks.remove(entry)

    async def _wait(self, promise):
        with contextlib.suppress(pt.AbortError):
            await promise

    # Actions

    def do(self, block, action):
        name, *args = action
        try:
            getattr(self, f"_do_{name}")(block, *args)
        except pt.ScopeClosedError:
            self.check(block.leaving, "an open scope refused work")

    def _do_nothing(self, block):
        pass

    def _do_both(self, block, first, second):
        self.do(block, first)
        self.do(block, second)

    def _do_raise(self, block):
        self.raised.append(Planned(len(self.raised)))
        raise self.raised[-1]

    def _do_leave(self, block):
        block.leaving = True
        block.bell.unpark()

    def _do_open(self, block, style, shielded, handles_errors):
        if block.leaving or len(self.blocks) > 8:
            return
        child = Block(block, style, shielded, handles_errors)
        if style == "task":
            block.scope.spawn(self._open, child)
        else:
            block.children.start_soon(self._open, child)

    def _do_cancel(self, _, number, from_outside):
        block = pick(self.blocks, number)
        (block.around if from_outside else block.scope.cancel_scope).cancel()

    def _do_deadline(self, _, number, ms):
        around = pick(self.blocks, number).around
        if around.deadline == math.inf:
            around.deadline = trio.current_time() + ms / 1000

    def _do_touch(self, _, number, method):
        handle = pick(self.handles, number)
        with contextlib.suppress(pt.ScopeClosedError):
            getattr(handle, method, list)()

    def _do_promise(self, block):
        promise, resolve, _ = block.scope.run(pt.Promise.with_resolvers)
        self.promises.append(promise)
        self.resolvers.append(resolve)

    def _do_resolve(self, _, number):
        if self.resolvers:
            pick(self.resolvers, number)()

    def _do_wait(self, _, number):
        """From outside the loop, where nothing but the promise's settling can end the wait."""
        if self.promises:
            self.outside.start_soon(self._wait, pick(self.promises, number))

    def _do_job(self, block, kind, number, action):
        scope, run = block.scope, partial(self.do, block, action)
        source = pick(self.promises, number) if number else None

        @pt.async_function
        async def port():
            await (source or pt.Promise.resolve())
            run()

        promise = None
        match kind:
            case "tick":
                scope.next_tick(run)
            case "microtask":
                scope.queue_microtask(run)
            case "threadsafe":
                scope.call_threadsafe(run)
            case "then":
                promise = scope.run(lambda: pt.Promise.resolve(source).then(lambda _: run()))
            case "async_function":
                promise = scope.run(port)
            case "spawn":
                promise = scope.spawn(self._task, block, action)
                self.handles.append(promise)
                block.owned.append(promise)
        # A waiter would count as a failing promise's handler, and take its error.
        if promise is not None and not raises(action):
            self.promises.append(promise)

    def _do_handle(self, block, kind, ms, is_async, unref, action):
        scope, runs = block.scope, 0

        def started():
            nonlocal runs
            runs += 1
            self.check(not block.is_cancelled(), f"{kind} started after its scope's cancel")
            self.check(not block.exited, f"{kind} started after its block")
            if runs >= 3:
                handle.cancel()

        def sync_callback():
            started()
            self.do(block, action)

        async def async_callback():
            started()
            await self._task(block, action)

        callback = async_callback if is_async else sync_callback
        match kind:
            case "timeout" | "interval":
                handle = getattr(scope, f"set_{kind}")(callback, ms / 1000)
            case "immediate" | "pending":
                handle = getattr(scope, f"set_{kind}")(callback)
            case "idle" | "prepare":
                handle = getattr(scope, f"on_{kind}")(callback)
            case "watcher" | "silent":
                handle = self._watch(block, callback, kind == "watcher", action)
            case _:
                self.violations.append(f"the machine has no case for a handle of kind {kind!r}")
                return
        if block.is_cancelled() and not block.is_nursery:
            self.check(not handle.active, "a cancelled scope gave a live handle")
        self.handles.append(handle.unref() if unref else handle)
        block.owned.append(handle)

    def _watch(self, block, callback, ready, action):
        def closed():
            self.closes[key] += 1
            block.open_watchers.discard(key)
            self.check(pt.current_phase() is pt.Phase.CLOSE, "a close callback out of its phase")
            if not ready:
                self.do(block, action)

        key = object()
        reader, writer = map(self._sockets.enter_context, socket.socketpair())
        if ready:
            writer.send(b"x")
        watcher = block.scope.watch_readable(reader, callback, on_close=closed)
        # One that is dead from the start is owed no close callback in the close phase.
        if watcher.active or self.loop.phase is not pt.Phase.CLOSE:
            self.closes[key] = 0
            block.open_watchers.add(key)
        return watcher
