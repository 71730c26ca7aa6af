"""The same programs, run here and by real Node. `programs.js` has the twin of each function."""

import errno
import json
import random
import shutil
import subprocess
from pathlib import Path

import pytest

import phasetrio as pt
from phasetrio import node
from phasetrio.node import AbortController, AbortSignal

NODE = shutil.which("node")
fs = node.fs.promises

pytestmark = pytest.mark.skipif(NODE is None, reason="Node is not installed")


@pytest.fixture
def compare(tmp_path, monkeypatch):
    def compare(interpret, programs):
        message = json.dumps([interpret.__name__, programs])
        command = [NODE, Path(__file__).with_name("programs.js")]
        logs = json.loads(subprocess.check_output(command, input=message.encode(), timeout=100))

        async def main():
            for program, log in zip(programs, logs, strict=True):
                async with pt.open_scope():
                    assert await pt.async_function(interpret)(program) == log, program

        pt.run(main)

    monkeypatch.chdir(tmp_path)
    return compare


async def waits(program):
    high, low, *steps = program
    log, onces = [], []
    emitter = node.EventEmitter().setMaxListeners(0).on("error", lambda _: None)
    controller = AbortController()
    signal = controller.signal
    emitter.pause = lambda: log.append("pause")
    emitter.resume = lambda: emitter.listenerCount("end") and log.append("resume")
    options = {"signal": signal, "close": ["end"], "highWaterMark": high, "lowWaterMark": low}
    stream = node.on(emitter, "x", options)

    @pt.async_function
    async def note(into, n, awaitable):
        try:
            into.append([n, await awaitable])
        except Exception as error:
            into.append([n, type(error).__name__])

    for n, step in enumerate(steps):
        if step == "read":
            note(log, n, anext(stream, "end"))
        elif step == "once":
            note(onces, n, node.once(emitter, "x", {"signal": signal}))
        elif step == "error":
            emitter.emit("error", TypeError())
        elif step == "abort":
            controller.abort()
        elif step == "turn":
            await node.timers_promises.setImmediate()
        else:
            emitter.emit(step, n)
        log.append(emitter.listenerCount("x"))
    await node.timers_promises.setImmediate()
    # Sorted, since Node's `once` takes a job or two longer.
    return [list(log), sorted(onces)]


def test_once_and_on(compare):
    rng = random.Random(0)
    steps = ["x"] * 12 + ["read"] * 9 + ["once", "turn"] * 3 + ["error", "abort", "end"]
    compare(waits, [[*rng.choices([1, 2, 3], k=2), *rng.choices(steps, k=20)] for _ in range(300)])


async def aborts(steps):
    log, listeners = [], {}
    controllers = [AbortController() for _ in range(3)]
    signals = [controller.signal for controller in controllers]

    def pick(index):
        return signals[index % len(signals)]

    def perform(n, action, a, b, inner):
        def listener(_):
            log.append([n, [signal.reason for signal in signals]])
            perform(n, *inner)

        if action == "abort":
            controllers[a % 3].abort(n)
        elif action == "any":
            signals.append(AbortSignal.any([pick(a), pick(b)]))
        elif action == "onabort":
            pick(a).onabort = listener
        elif action == "remove":
            listeners.get(a, int)()
        else:
            target = pick(a)
            target.addEventListener("abort", listener)
            listeners[b] = lambda: target.removeEventListener("abort", listener)

    for n, step in enumerate(steps):
        perform(n, *step)
    return log


def test_abort_signals(compare):
    if int(subprocess.check_output([NODE, "-p", "parseInt(process.versions.node)"])) < 24:
        pytest.skip("older versions of Node do not follow the DOM standard")

    def step(actions, inner=None):
        return [rng.choice(actions), rng.randrange(6), rng.randrange(6), inner]

    def program():
        actions = ["listen"] * 6 + ["any", "any", "onabort", "remove"]
        steps = [step(actions, step(["abort", "remove", "remove", "any"])) for _ in range(15)]
        return [*steps, step(["abort"]), step(["abort"])]

    rng = random.Random(0)
    compare(aborts, [program() for _ in range(300)])


async def encodings(program):
    encoding, text, digits = program
    await fs.writeFile("file", text, encoding)
    written = await fs.readFile("file", "hex")
    await fs.writeFile("file", digits, "hex")
    return [written, await fs.readFile("file", encoding)]


def test_encodings(compare):
    names = "utf8 UTF-8 utf16le utf-16le ucs2 UCS-2 latin1 binary ascii base64 base64url HEX"
    samples = [
        ("", ""),
        ("aGk+/w==", "fbffbf"),
        ("aGk-_w", "efbbbf61"),
        ("YW Jj\nZ", "61e282"),
        ("é€😀", "c3a9f09f9880"),
        ("1Af0g1", "00d861"),
        ("abc", "fffe6100"),
    ]
    compare(encodings, [[name, *sample] for name in names.split() for sample in samples])


async def flags(program):
    def code(error):
        return errno.errorcode[error.errno]

    flag, exists = program
    log = []
    for name, *data in [["readFile"], ["writeFile", "ab"], ["appendFile", "ab"]]:
        await fs.writeFile("file", "older")
        if not exists:
            await fs.unlink("file")
        options = {"flag": flag, "encoding": "utf8"}
        log.append(await getattr(fs, name)("file", *data, options).catch(code))
        log.append(await fs.readFile("file", "utf8").catch(code))
    return log


def test_flags(compare):
    bases = ["r", "rs", "sr", "w", "wx", "xw", "a", "ax", "xa", "as", "sa"]
    names = bases + [f"{base}+" for base in bases]
    compare(flags, [[name, exists] for name in names for exists in (False, True)])
