"""A program for test_interrupts.py to interrupt: ``python interrupted.py ACTIVITY``."""

import signal
import socket
import sys
import time

import trio

import phasetrio as pt


def endless(schedule):
    schedule(endless, schedule)


def thens(_=None):
    pt.Promise.resolve().then(thens)


async def awaits():
    while True:
        await pt.Promise.resolve()


async def churn():
    while True:
        async with pt.open_scope():
            pt.set_timeout(print, 60).unref().refresh()
            await pt.Promise.race([pt.spawn(trio.sleep, 0), pt.run_in_thread(int)])


ACTIVITIES = {
    "asleep": lambda: pt.set_timeout(print, 3600),
    # Short sleeps, since Python misses a signal that comes just before a long one begins.
    "blocked": lambda: pt.set_immediate(lambda: [time.sleep(0.05) for _ in range(10_000)]),
    "ticks": lambda: endless(pt.next_tick),
    "thens": thens,
    "awaits": lambda: pt.spawn(awaits),
    "async_function": pt.async_function(awaits),
    "immediates": lambda: endless(pt.set_immediate),
    "churn": lambda: pt.spawn(churn),
}


def say(word):
    print(word, flush=True)


async def main(activity, reader):
    # The activity is in an outer scope, so Ctrl-C may reach either of them first.
    async with pt.open_scope() as scope:
        pt.watch_readable(reader, print, on_close=lambda: say("closed"))
        scope.loop.root_scope.run(ACTIVITIES[activity])
        say("ready")


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    reader, writer = socket.socketpair()
    try:
        pt.run(main, sys.argv[1], reader, on_error=print)
    except KeyboardInterrupt:
        say("interrupted")
