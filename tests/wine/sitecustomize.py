"""What Python and trio need in order to run under Wine. `nox -s windows` installs this."""

import sys

# Wine has no WMI service, and `platform` falls back on other sources if this cannot be imported.
sys.modules["_wmi"] = None

from trio._core import _io_windows  # noqa: E402

# As it starts, trio asks which socket `select` would use, and Wine does not know that request.
# There are no layered providers here, so it is the base socket.
_base_socket = _io_windows._get_underlying_socket
_io_windows._get_underlying_socket = lambda sock, *, which=None: _base_socket(sock)
