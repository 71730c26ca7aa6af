"""The TLS and UDP workloads on phasetrio. Each returns how much it got done."""

from common import CONNECTIONS, MESSAGE, Tally
from handles_common import CLIENT_CONTEXT, SERVER_CONTEXT
from on_phasetrio import run as run

from phasetrio import dgram, net


def tls_echo(count):
    """Round trips, with the handshakes."""
    tally = Tally()

    def client():
        left = count // CONNECTIONS

        def on_data(data):
            nonlocal left
            tally.done += data == MESSAGE
            left -= 1
            if left:
                connection.write(data)
            else:
                connection.end()
                if tally.done == count:
                    server.close()

        connection = net.connect(server.address()[1], ssl_context=CLIENT_CONTEXT)
        connection.on("data", on_data).write(MESSAGE)

    server = net.create_server(lambda peer: peer.on("data", peer.write), ssl_context=SERVER_CONTEXT)
    server.listen(0).on("listening", lambda: [client() for _ in range(CONNECTIONS)])
    return tally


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
