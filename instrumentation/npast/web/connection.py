"""Uvicorn's HTTP connection, made to accept what llama-server accepts."""

from typing import Any
from urllib.parse import quote_from_bytes

import httptools
from starlette.types import Scope
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_ASCII = bytes(range(128))


class Connection(HttpToolsProtocol):
    _in_request_line = True

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.parser = _Parser(self)

    def data_received(self, data: bytes) -> None:
        if self._in_request_line:
            # The parser refuses a raw byte above 127 in a target. Its escape means the same.
            line, end, rest = data.partition(b"\n")
            self._in_request_line = not end
            data = quote_from_bytes(line, _ASCII).encode() + end + rest
        super().data_received(data)

    def on_headers_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            self.scope["extensions"] = {"npast.outlet": Outlet(self.cycle)}  # type: ignore[dict-item]

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()
            self._in_request_line = True


class _Parser(httptools.HttpRequestParser):
    """At an `Upgrade` header, such as `curl --http2` sends, the parser gives up on the body. The
    offer is declined by parsing the request again without it."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._connection = connection

    def feed_data(self, data: Any) -> None:
        try:
            super().feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            connection, method = self._connection, self.get_method()
            if method == b"CONNECT":
                raise httptools.HttpParserError("no tunnels") from None
            lines = [b"%b %b HTTP/%b" % (method, connection.url, self.get_http_version().encode())]
            lines += [b"%b: %b" % pair for pair in connection.headers if pair[0] != b"upgrade"]
            connection.parser = _Parser(connection)
            connection.parser.feed_data(b"\r\n".join([*lines, b"", data[upgrade.args[0] :]]))


class Outlet:
    """Writes a chunk of a response that has begun, without a turn of the event loop."""

    def __init__(self, cycle: Any) -> None:
        self._cycle = cycle

    @staticmethod
    def of(scope: Scope) -> "Outlet":
        outlet: Outlet = scope["extensions"]["npast.outlet"]
        return outlet

    @property
    def ready(self) -> bool:
        """If not, use ASGI's `send`, which waits for a slow client."""
        cycle = self._cycle
        behind = cycle.flow.write_paused or cycle.transport.is_closing()
        return bool(cycle.chunked_encoding) and not behind

    def write(self, data: bytes) -> None:
        if data:
            self._cycle.transport.write(b"%x\r\n%b\r\n" % (len(data), data))
