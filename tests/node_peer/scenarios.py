"""Small net programs. scenarios.js has the same ones, line for line."""

import os
from functools import partial

from systems import error_name

import phasetrio as pt
from phasetrio import net

BIG = bytes(32 << 20)
EVENTS = ["connect", "ready", "end", "finish", "drain", "timeout"]
SCENARIOS = {}
lines = []


def run(main, **options):
    lines.clear()
    pt.run(main, **options)
    return list(lines)


def scenario(fn):
    SCENARIOS[fn.__name__] = fn
    return fn


def log(*words):
    lines.append(" ".join(map(str, words)))


def say(*words):
    return lambda *_: log(*words)


def code(error):
    if error is None:
        return "ok"
    return error_name(error.errno) if isinstance(error, OSError) else str(error)


def done(label):
    return lambda error: log(label, code(error))


def failed(label):
    return lambda error: log(label, "failed" if error else "ok")


def watch(who, socket, read=True):
    for name in EVENTS:
        socket.on(name, say(who, name))
    socket.on("error", lambda error: log(who, "error", code(error)))
    socket.on("close", lambda bad: log(who, "close", "with error" if bad else "cleanly"))
    if read:
        socket.on("data", lambda data: log(who, "data", data.decode()))
    return socket


def pair(on_server, on_client, *, half_open=False, read=True):
    """A server that takes one connection, s, from a client, c."""

    def on_connection(s):
        log("connection")
        server.close(say("server close"))
        on_server(watch("s", s, read))

    server = net.create_server(on_connection, allow_half_open=half_open)
    server.listen(0, lambda: on_client(watch("c", net.connect(server.address()[1]))))


def when_ready(fn):
    return lambda c: c.on("ready", partial(fn, c))


def log_room(has_room):
    log("room" if has_room else "full")


def nothing(_):
    pass


@scenario
def listen_on_an_address():
    def listening():
        log("listening")
        server.close(say("close"))

    server = net.create_server().listen(0, listening)
    log("bound" if server.address() else "unbound")
    pt.next_tick(lambda: log("tick", "bound" if server.address() else "unbound"))
    pt.queue_microtask(say("microtask"))


@scenario
def listen_on_a_path():
    def listening():
        log("listening")
        server.close(say("close"))
        log("file" if os.path.exists("a.sock") else "no file")

    server = net.create_server().listen(path="a.sock", callback=listening)
    log("file" if os.path.exists("a.sock") else "no file")
    pt.next_tick(say("tick"))


@scenario
def listen_on_a_name():
    def listening():
        log("listening")
        server.close(say("close"))

    server = net.create_server().listen(0, "localhost", listening)
    pt.queue_microtask(say("microtask"))


@scenario
def address_in_use():
    def listening():
        second = net.create_server().listen(first.address()[1])
        second.on("error", done("error")).on("close", say("close"))
        pt.next_tick(say("tick"))
        pt.queue_microtask(say("microtask"))
        pt.set_immediate(first.close)

    first = net.create_server().listen(0, listening)


@scenario
def close_twice():
    def listening():
        server.on("close", say("close"))
        server.close(failed("first"))
        server.close(failed("second"))

    server = net.create_server().listen(0, listening)


@scenario
def early_write():
    pair(lambda s: s.on("data", lambda _: s.end()), lambda c: c.write("early", done("written")))


@scenario
def one_connection_per_iteration():
    left = 3

    def on_connection(s):
        nonlocal left
        log("connection")
        pt.set_immediate(say("immediate"))
        s.destroy()
        left -= 1
        if not left:
            server.close()

    def listening():
        for n in [1, 2, 3]:
            net.connect(server.address()[1], say("connect", n))

    server = net.create_server(on_connection).listen(0, listening)


@scenario
def refused():
    def listening():
        c = watch("c", net.connect(server.address()[1]))
        server.close()
        c.on("error", lambda _: pt.set_immediate(say("immediate")))

    server = net.create_server().listen(0, listening)


@scenario
def no_such_path():
    watch("c", net.connect(path="missing.sock"))
    pt.next_tick(say("tick"))
    pt.set_immediate(say("immediate"))


@scenario
def whole_write():
    def ready(c):
        log_room(c.write("x", done("written")))
        pt.next_tick(say("tick"))
        pt.queue_microtask(say("microtask"))
        pt.set_immediate(c.destroy)

    pair(nothing, when_ready(ready))


@scenario
def partial_write():
    def ready(c):
        def written():
            log("written")
            c.end()

        log_room(c.write(BIG, written))

    pair(lambda s: s.resume(), when_ready(ready), read=False)


@scenario
def end_with_data():
    pair(nothing, when_ready(lambda c: c.end("bye", done("ended"))))


@scenario
def end_before_connecting():
    pair(nothing, lambda c: c.end("bye", done("ended")))


@scenario
def half_open():
    def later(s):
        log("writable" if s.writable else "not writable")
        s.end("late")

    def on_server(s):
        s.on("end", lambda: pt.set_timeout(later, 0.02, s))

    pair(on_server, lambda c: c.end(), half_open=True)


@scenario
def nobody_reading():
    def later(s):
        log("resuming")
        s.on("data", lambda data: log("s data", data.decode()))

    accepted = []
    pair(
        accepted.append,
        lambda c: c.end("unread", lambda: pt.set_timeout(later, 0.02, accepted[0])),
        read=False,
    )


@scenario
def nobody_reading_and_no_data():
    pair(nothing, lambda c: c.end(), read=False)


@scenario
def destroy():
    def ready(c):
        log("destroyed" if c.destroy().destroyed else "alive")
        pt.set_immediate(say("immediate"))

    pair(nothing, when_ready(ready))


@scenario
def destroy_with_an_error():
    def ready(c):
        c.destroy(Exception("first")).destroy(Exception("second"))
        pt.next_tick(say("tick"))

    pair(nothing, when_ready(ready))


@scenario
def write_after_end():
    pair(nothing, when_ready(lambda c: log_room(c.end().write("x", failed("written")))))


@scenario
def write_after_destroy():
    pair(nothing, when_ready(lambda c: log_room(c.destroy().write("x", failed("written")))))


@scenario
def write_inside_end():
    pair(lambda s: s.on("end", lambda: s.write("last", done("written"))), lambda c: c.end())


@scenario
def write_after_the_peers_end():
    pair(
        lambda s: s.on("close", lambda _: log_room(s.write("x", done("written")))),
        lambda c: c.end(),
    )


@scenario
def reset():
    pair(lambda s: s.write("hello"), lambda c: c.on("data", lambda _: c.reset_and_destroy()))


@scenario
def write_before_a_reset_is_noticed():
    def ready(c):
        c.reset_and_destroy()
        log_room(accepted[0].write("x", done("written")))

    accepted = []
    pair(accepted.append, when_ready(ready))


@scenario
def idle_timeout():
    pair(lambda s: s.set_timeout(0.02, lambda: s.end("idle")), nothing)


@scenario
def pause_and_resume():
    def check(s):
        if not s.bytes_read:
            pt.set_immediate(check, s)
            return
        s.resume()
        log("resumed")
        s.end()

    def on_server(s):
        s.on("pause", say("s pause")).on("resume", say("s resume")).pause()
        check(s)

    pair(on_server, lambda c: c.write("held"))


@scenario
def pipe():
    pair(
        lambda s: s.on("pipe", say("s pipe")).on("unpipe", say("s unpipe")).pipe(s),
        lambda c: c.on("data", lambda _: c.end()).write("echo"),
    )


@scenario
def unix_echo():
    def on_connection(s):
        server.close(say("server close"))
        watch("s", s).on("data", s.write)

    def listening():
        c = watch("c", net.connect(path="echo.sock"))
        c.on("data", lambda _: c.end()).write("echo")

    server = net.create_server(on_connection).listen(path="echo.sock", callback=listening)
