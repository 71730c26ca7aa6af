import socket

import pytest


@pytest.fixture
def names(monkeypatch):
    """A resolver that knows only what the test tells it."""
    table, real = {}, socket.getaddrinfo

    def getaddrinfo(host, port, **options):
        if options["flags"] & socket.AI_NUMERICHOST:
            return real(host, port, **options)
        if host not in table:
            raise socket.gaierror(socket.EAI_NONAME, "Name not known")
        return [(socket.AF_INET, 0, 0, "", address) for address in table[host]]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return table
