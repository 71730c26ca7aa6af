"""A job queue with a limit on concurrency, retries and a deadline: the port of jobs.js."""

import phasetrio as pt
from phasetrio.node import (
    AbortController,
    EventEmitter,
    Promise,
    fs,
    once,
    process,
    queueMicrotask,
    setImmediate,
    setTimeout,
)
from phasetrio.node import timers_promises as timers


class Queue(EventEmitter):
    def __init__(self, limit):
        super().__init__()
        self.limit = limit
        self.running = 0
        self.waiting = []

    def add(self, name, job):
        self.waiting.append((name, job))
        process.nextTick(self.fill)

    def fill(self):
        while self.running < self.limit and self.waiting:
            self.running += 1
            self.run(*self.waiting.pop(0))
        if not self.running:
            self.emit("idle")

    @pt.async_function
    async def run(self, name, job):
        for attempt in [1, 2]:
            self.emit("start", name, attempt)
            try:
                self.emit("done", name, await job(attempt))
                break
            except Exception as error:
                self.emit("failed", name, error)
        self.running -= 1
        setImmediate(self.fill)


@pt.async_function
async def flaky(attempt):
    await timers.setImmediate()
    if attempt == 1:
        raise ValueError("unlucky")
    return "second time lucky"


def slow(_):
    controller = AbortController()
    setTimeout(controller.abort, 10)
    return timers.setTimeout(60_000, "too late", signal=controller.signal)


def findTitle(_):
    def executor(resolve, reject):
        def onRead(error, text):
            if error:
                reject(error)
            else:
                resolve("found the title" if "A job queue" in text else "no title")

        fs.readFile(__file__, "utf8", onRead)

    return Promise(executor)


@pt.async_function
async def main():
    queue = Queue(2)
    queue.on("start", lambda name, attempt: print(f"start {name}, attempt {attempt}"))
    queue.on("done", lambda name, value: print(f"done {name}: {value}"))
    queue.on("failed", lambda name, _: print(f"failed {name}"))

    queue.add("flaky", flaky)
    queue.add("quick", lambda _: Promise.resolve(42))
    queueMicrotask(lambda: print("queued"))
    await once(queue, "idle")

    for name, job in [("slow", slow), ("file", findTitle)]:
        queue.add(name, job)
        await once(queue, "idle")
    print("all done")


if __name__ == "__main__":
    pt.run(main)
