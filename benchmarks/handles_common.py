"""The TLS contexts, made on import so that no run pays for the keys."""

import ssl

import trustme

SERVER_CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
CLIENT_CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

_authority = trustme.CA()
_authority.issue_cert("127.0.0.1").configure_cert(SERVER_CONTEXT)
_authority.configure_trust(CLIENT_CONTEXT)
