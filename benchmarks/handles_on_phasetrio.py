"""The TLS and UDP workloads on phasetrio. Each returns how much it got done."""

from functools import partial

from common import CONNECTIONS, MESSAGE, Tally
from handles_common import CLIENT_CONTEXT, SERVER_CONTEXT
from on_phasetrio import echo
from on_phasetrio import run as run

from phasetrio import dgram, net


def tls_echo(count):
    """Round trips, with the handshakes."""
    return echo(
        count,
        partial(net.create_server, ssl_context=SERVER_CONTEXT),
        partial(net.connect, ssl_context=CLIENT_CONTEXT),
    )


def udp_ping_pong(count):
    """Datagrams, between pairs of sockets that each have one in flight."""
    tally = Tally()
    last = count - CONNECTIONS

    def player():
        def bounce(data, address):
            tally.done += 1
            if tally.done <= last:
                sock.send(data, address[1], address[0])
            elif tally.done == count:
                for each in players:
                    each.close()

        sock = dgram.create_socket("udp4", bounce).bind()
        return sock

    players = [player() for _ in range(2 * CONNECTIONS)]
    for first, second in zip(players[::2], players[1::2], strict=True):
        first.send(MESSAGE, second.address()[1])
    return tally
