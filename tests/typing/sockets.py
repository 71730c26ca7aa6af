"""Sockets, servers, datagrams and children, as strict type checkers see them. Never run.

Each ``type: ignore`` marks a mistake that must be refused: an unused one is an error.
"""

import ssl
from subprocess import CompletedProcess
from typing import assert_type

import trio

from phasetrio import Promise, child_process, dgram, events, net
from phasetrio.node import AbortController


def bare() -> None: ...
def on_bytes(data: bytes) -> None: ...
def on_text(text: str) -> None: ...
def on_error(error: BaseException) -> None: ...
def on_exit(code: int | None, signum: int | None) -> None: ...
async def on_connection(socket: net.Socket) -> None: ...


class Client(net.Socket): ...


def sockets(context: ssl.SSLContext, stream: trio.abc.Stream) -> None:
    socket = net.connect(443, "localhost", ssl_context=context, signal=AbortController().signal)
    assert_type(socket.ssl_object, ssl.SSLObject | None)
    assert_type(net.from_stream(stream), net.Socket)
    assert_type(socket.on("data", on_bytes).once("secure_connect", bare), net.Socket)
    assert_type(Client().once("end", bare), Client)
    socket.on("data", lambda data: data.decode())
    socket.on("data", socket.write)
    socket.set_encoding().on("data", on_text)
    socket.prepend_listener("close", lambda had_error: had_error.bit_length())
    socket.add_listener("error", on_error).on(events.ERROR_MONITOR, on_error)
    events.once(socket, "close")
    assert_type(socket.pipe(socket), net.Socket)

    socket.on("data", bare)  # type: ignore[call-overload]
    socket.once("close", bare)  # type: ignore[call-overload]
    socket.prepend_once_listener("end", on_bytes)  # type: ignore[call-overload]
    socket.on("error", on_text)  # type: ignore[call-overload]
    socket.on("secureConnect", bare)  # type: ignore[call-overload]
    socket.allowHalfOpen = True  # type: ignore[attr-defined]


def servers() -> None:
    server = net.create_server(on_connection).on("listening", bare)
    server.on("connection", lambda socket: socket.destroy())
    server.on("client_error", lambda error, socket: socket.destroy())

    server.on("connection", on_bytes)  # type: ignore[call-overload]
    server.on("connection", lambda socket: on_bytes(socket))  # type: ignore[call-overload]
    server.once("client_error", on_error)  # type: ignore[call-overload]
    net.create_server(on_bytes)  # type: ignore[arg-type]


def datagrams() -> None:
    sock = dgram.create_socket("udp4", lambda data, address: assert_type(address, tuple[str, int]))
    sock.bind().on("message", lambda data, address: on_bytes(data))

    sock.on("message", on_bytes)  # type: ignore[call-overload]
    dgram.create_socket("udp")  # type: ignore[arg-type]


def children() -> None:
    child = child_process.spawn("cat", ["-"], stdio=["pipe", "inherit", 2]).on("exit", on_exit)
    child.once("close", lambda code, signum: on_exit(code, signum))
    child.stdout.on("data", on_bytes)
    assert_type(child_process.exec_file("ls"), Promise[CompletedProcess[bytes]])
    assert_type(child_process.exec_file("ls", encoding="utf-8"), Promise[CompletedProcess[str]])

    child.on("exit", bare)  # type: ignore[call-overload]
    child.stdout.on("data", bare)  # type: ignore[call-overload]
    child_process.exec_file("ls", shell=True)  # type: ignore[call-overload]
