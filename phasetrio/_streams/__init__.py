"""A readable and a writable half over a transport, and what every kind of handle shares."""

from ._descriptor import READS_PER_POLL, Descriptor, DescriptorTransport
from ._duplex import Duplex
from ._endpoint import Callback, Endpoint, ScopedEmitter, arguments_for, check_callback
from ._link import already
from ._pipe import Pipe
from ._readable import Chunks, check_encoding
from ._tls import TlsSession, TlsTransport
from ._trio_stream import TrioStreamTransport
from ._writable import Data, to_bytes, unsent_error

__all__ = [
    "READS_PER_POLL",
    "Callback",
    "Chunks",
    "Data",
    "Descriptor",
    "DescriptorTransport",
    "Duplex",
    "Endpoint",
    "Pipe",
    "ScopedEmitter",
    "TlsSession",
    "TlsTransport",
    "TrioStreamTransport",
    "already",
    "arguments_for",
    "check_callback",
    "check_encoding",
    "to_bytes",
    "unsent_error",
]
