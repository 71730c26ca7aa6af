"""A readable and a writable half over a transport, and what every kind of handle shares."""

from ._descriptor import Descriptor, DescriptorTransport
from ._duplex import Duplex
from ._endpoint import Callback, Dispatcher, Endpoint, arguments_for
from ._pipe import Pipe
from ._readable import Chunks
from ._writable import Data, to_bytes

__all__ = [
    "Callback",
    "Chunks",
    "Data",
    "Descriptor",
    "DescriptorTransport",
    "Dispatcher",
    "Duplex",
    "Endpoint",
    "Pipe",
    "arguments_for",
    "to_bytes",
]
