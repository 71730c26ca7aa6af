"""Small programs of TLS, datagrams, children and signals. handles.js has the same ones.

There the children are shell scripts. Here they are Python, which Windows can run too.
"""

import signal
import ssl

from systems import PYTHON, SPARE_SIGNAL, python_arguments

import phasetrio as pt
from phasetrio import dgram, net
from phasetrio.child_process import exec_file, spawn
from phasetrio.node import AbortController

from .rigs import client_context, server_context
from .scenarios import code, done, failed, log, nothing, say, watch

SCENARIOS = {}
RACY = set()  # Those in which two sockets, or a child and its pipe, race in Node too.


def scenario(fn):
    SCENARIOS[fn.__name__] = fn
    return fn


def racy(fn):
    RACY.add(fn.__name__)
    return scenario(fn)


def tls_pair(on_server, on_client, *, half_open=False):
    def on_connection(s):
        log("s connection")
        server.close()
        on_server(watch("s", s))

    def listening():
        c = net.connect(server.address()[1], ssl_context=client_context())
        on_client(watch("c", c).on("secure_connect", say("c secure")))

    server = net.create_server(
        on_connection, ssl_context=server_context(), allow_half_open=half_open
    )
    server.listen(0, listening)


def udp(who):
    socket = dgram.create_socket("udp4")
    for name in ("listening", "connect", "close"):
        socket.on(name, say(who, name))
    socket.on("error", lambda error: log(who, "error", code(error)))
    return socket.on("message", lambda data, _: log(who, "message", data.decode()))


def child(script, stdio="pipe", program=PYTHON):
    def status(name):
        return lambda code, signum: log("child", name, signum.name if signum else code)

    p = spawn(program, python_arguments(script), stdio=stdio).on("spawn", say("child spawn"))
    p.on("error", lambda error: log("child error", code(error)))
    p.on("exit", status("exit")).on("close", status("close"))
    if p.stdout:
        p.stdout.on("data", lambda data: log("stdout data", data.decode()))
        p.stdout.on("end", say("stdout end"))
    return p


@racy
def tls_echo():
    tls_pair(
        lambda s: s.pipe(s),
        lambda c: c.on("data", lambda _: c.end()).write("early", done("c written")),
    )


@racy
def tls_half_open():
    tls_pair(
        lambda s: s.on("end", lambda: pt.set_immediate(s.end, "late")),
        lambda c: c.end("question"),
        half_open=True,
    )


@racy
def tls_server_ends_first():
    tls_pair(lambda s: s.end("bye"), nothing)


@racy
def tls_destroy():
    tls_pair(lambda s: s.on("data", lambda _: s.destroy()), lambda c: c.write("x"))


@racy
def tls_unknown_authority():
    def listening():
        trusts_nobody = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        c = net.connect(server.address()[1], say("c secure"), ssl_context=trusts_nobody)
        c.on("connect", say("c connect")).on("error", failed("c error"))
        c.on("close", lambda bad: log("c close", "with error" if bad else "cleanly"))

    server = net.create_server(say("s connection"), ssl_context=server_context())
    server.on("client_error", lambda *_: (log("s client error"), server.close()))
    server.listen(0, listening)


@scenario
def abort_while_connecting():
    def listening():
        controller = AbortController()
        c = net.connect(server.address()[1], signal=controller.signal)
        c.on("connect", say("connect")).on("error", lambda e: log("error", type(e).__name__))
        c.on(
            "close", lambda bad: (log("close", "with error" if bad else "cleanly"), server.close())
        )
        controller.abort()
        log("aborted")
        pt.set_immediate(say("immediate"))

    server = net.create_server().listen(0, listening)


@scenario
def udp_bind_and_close():
    def listening():
        a.close()
        log("closing")
        pt.next_tick(say("tick"))

    a = udp("a").bind(listening)
    log("binding")
    pt.queue_microtask(say("microtask"))


@scenario
def udp_address_in_use():
    def listening():
        b = udp("b").bind(a.address()[1])
        b.on("error", lambda _: (b.close(), a.close()))

    a = udp("a").bind(listening)


@scenario
def udp_burst():
    def listening():
        for word in "xyz":
            b.send(word, a.address()[1], done(f"sent {word}"))
        pt.set_immediate(lambda: (log("immediate"), a.close(), b.close()))

    b = udp("b")
    a = udp("a").bind(listening).on("message", lambda *_: pt.next_tick(say("tick")))


@scenario
def udp_refused():
    def listening():
        b = udp("b")
        b.connect(a.address()[1], lambda: a.close(lambda: b.send("x", done("sent"))))
        b.on("error", lambda _: b.close())

    a = udp("a").bind(listening)


@scenario
def child_without_pipes():
    child("sys.exit(3)", "ignore").on("exit", lambda *_: pt.next_tick(say("tick")))


@scenario
def child_killed():
    p = child("time.sleep(100)", "ignore").on("spawn", lambda: p.kill())


@scenario
def child_missing():
    child("", "ignore", "/no/such/program")


@racy
def child_answers():
    p = child("os.write(1, b'asking'); os.read(0, 9)")
    p.stdout.on("data", lambda _: p.stdin.end("yes\n"))


@scenario
def child_outlived_by_its_pipe():
    last = [PYTHON, *python_arguments("os.read(0, 1); os.write(1, b'last')")]
    p = child(f"import subprocess; subprocess.Popen({last}, stdin=0, stdout=1); os._exit(0)")
    p.on("exit", lambda *_: pt.set_immediate(say("child immediate")))


@scenario
def signal_twice():
    heard = 0

    def on_signal():
        nonlocal heard
        log("signal")
        pt.next_tick(say("tick"))
        heard += 1
        if heard == 1:
            pt.set_immediate(lambda: (log("immediate"), signal.raise_signal(SPARE_SIGNAL)))
        else:
            handle.cancel()
            a.close()

    def sent():
        signal.raise_signal(SPARE_SIGNAL)
        log("raised")

    a = udp("a").bind(lambda: a.send("x", a.address()[1], sent))
    handle = pt.on_signal(SPARE_SIGNAL, on_signal)


@scenario
def signal_holds_nothing():
    pt.on_signal(SPARE_SIGNAL, say("signal"))
    log("listening")


@scenario
def exec_file_fails():
    result = exec_file(
        PYTHON, python_arguments("os.write(1, b'out'); sys.exit(2)"), encoding="utf-8"
    )
    result.catch(lambda error: log(error.returncode, error.stdout))
