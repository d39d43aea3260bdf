"""Uvicorn's HTTP connection, made to accept what llama-server accepts."""

import asyncio
from collections.abc import Callable
from typing import Any
from urllib.parse import quote_from_bytes

import httptools
from starlette.types import Scope
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_ASCII = bytes(range(128))


class Connection(HttpToolsProtocol):
    _in_request_line = True
    wants_websocket = False  # Of the request that is being read.
    tunnel: asyncio.StreamReader | None = None  # Takes all input once the protocol is switched.

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.parser = _Parser(self)

    def data_received(self, data: bytes) -> None:
        if self.tunnel:
            self.tunnel.feed_data(data)
            return
        if self._in_request_line:
            # The parser refuses a raw byte above 127 in a target. Its escape means the same.
            line, end, rest = data.partition(b"\n")
            self._in_request_line = not end
            data = quote_from_bytes(line, _ASCII).encode() + end + rest
        super().data_received(data)

    def on_headers_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            self.scope["extensions"] = {"npast.outlet": Outlet(self)}  # type: ignore[dict-item]
            self.wants_websocket = False

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()
            self._in_request_line = True


class _Parser(httptools.HttpRequestParser):
    """At an `Upgrade` header, such as `curl --http2` sends, the parser gives up on the body. The
    request is parsed again without it, which declines the offer unless that is of a WebSocket."""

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
            offer = dict(connection.headers).get(b"upgrade", b"")
            connection.wants_websocket = method == b"GET" and offer.lower() == b"websocket"
            connection.parser = _Parser(connection)
            connection.parser.feed_data(b"\r\n".join([*lines, b"", data[upgrade.args[0] :]]))


class Outlet:
    """What a relay needs of a request's connection, and ASGI does not offer."""

    def __init__(self, connection: Connection) -> None:
        self.wants_websocket = connection.wants_websocket
        self._connection = connection
        self._cycle = connection.cycle

    @staticmethod
    def of(scope: Scope) -> "Outlet":
        outlet: Outlet = scope["extensions"]["npast.outlet"]
        return outlet

    def shortcut(self, change: Callable[[bytes], bytes]) -> Callable[[bytes], bool] | None:
        """A function that writes a chunk of a response that has begun, without a turn of the event
        loop. If it returns false, use ASGI's `send`, which waits for a slow client."""
        flow, transport = self._cycle.flow, self._cycle.transport

        def write(part: bytes) -> bool:
            if flow.write_paused or transport.is_closing():
                return False
            if data := change(part):
                transport.write(b"%x\r\n%b\r\n" % (len(data), data))
            return True

        return write if self._cycle.chunked_encoding else None

    def hang_up(self) -> None:
        """Close the connection after what was written, and leave the response unfinished."""
        self._cycle.disconnected = True
        self._cycle.transport.close()

    def switch_protocols(self, headers: list[tuple[bytes, bytes]]) -> asyncio.StreamReader:
        """Answer 101. Returns what the client sends from then on."""
        reader = self._connection.tunnel = asyncio.StreamReader()
        reader.set_transport(self._cycle.transport)
        lines = [b"HTTP/1.1 101 Switching Protocols", *(b"%b: %b" % pair for pair in headers)]
        self._cycle.transport.write(b"\r\n".join([*lines, b"", b""]))
        return reader

    async def write_raw(self, data: bytes) -> None:
        await self._cycle.flow.drain()
        if not self._cycle.transport.is_closing():
            self._cycle.transport.write(data)
