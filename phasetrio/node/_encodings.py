"""The encodings of Node's ``Buffer``. Any other name is one of Python's."""

from __future__ import annotations

import base64
import codecs
import re
from functools import partial
from typing import TYPE_CHECKING

from ..fs._workers import Content, Data

if TYPE_CHECKING:
    from collections.abc import Callable


def _to_utf16(text: str) -> bytes:
    return text.encode("utf-16-le", "surrogatepass")


def _from_utf16(data: bytes) -> str:
    return data[: len(data) // 2 * 2].decode("utf-16-le", "surrogatepass")


def _low_bytes(text: str) -> bytes:
    return _to_utf16(text)[::2]


def _parse_base64(text: str) -> bytes:
    # Node takes either alphabet, skips other characters, and stops at the padding.
    digits = re.sub(r"[^A-Za-z0-9+/_-]", "", text.partition("=")[0])
    if len(digits) % 4 == 1:
        digits = digits[:-1]
    return base64.urlsafe_b64decode(digits + "==")


def _parse_hex(text: str) -> bytes:
    # Node stops at the first pair that is not a number.
    digits = re.split("[^0-9A-Fa-f]", text, maxsplit=1)[0]
    return bytes.fromhex(digits[: len(digits) // 2 * 2])


_SEVEN_BITS = bytes(range(128)) * 2

_ENCODINGS: dict[str, tuple[Callable[[str], bytes], Callable[[bytes], str]]] = {
    **dict.fromkeys(["utf16le", "utf-16le", "ucs2", "ucs-2"], (_to_utf16, _from_utf16)),
    **dict.fromkeys(["latin1", "binary"], (_low_bytes, lambda data: data.decode("latin-1"))),
    "ascii": (_low_bytes, lambda data: data.translate(_SEVEN_BITS).decode()),
    "base64": (_parse_base64, lambda data: base64.b64encode(data).decode()),
    "base64url": (_parse_base64, lambda data: base64.urlsafe_b64encode(data).decode().rstrip("=")),
    "hex": (_parse_hex, bytes.hex),
}


def encode(data: Data, encoding: str) -> Content:
    if isinstance(data, str) and (known := _ENCODINGS.get(encoding.lower())):
        return Content(known[0](data))
    return Content.of(data, encoding)


def decoder(encoding: str) -> Callable[[bytes], str]:
    if known := _ENCODINGS.get(encoding.lower()):
        return known[1]
    # Node reads bytes that are not text as U+FFFD.
    return partial(bytes.decode, encoding=codecs.lookup(encoding).name, errors="replace")
