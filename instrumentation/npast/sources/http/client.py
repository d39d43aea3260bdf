"""One request to the server, with its bytes as the client sent them, and the reply as it comes.

A general client library would normalise the target and the headers, and wake a task for every
chunk, which costs several times as much as passing the chunk on.
"""

import asyncio
import socket
from collections.abc import AsyncIterable, Callable
from contextlib import closing, suppress
from typing import NamedTuple, cast

import httptools
from yarl import URL

from npast.protocol.json_access import Json, decode, mapping

Header = tuple[bytes, bytes]

_CONNECT_SECONDS = 10
_HIGH_WATER_BYTES = 256 * 1024
_PEEKED_BYTES = 4096
_NOT_UP = (0, 502, 503, 504)  # 0 is no answer at all.


class Question(NamedTuple):
    """A request that npast makes on its own account."""

    method: str
    target: str
    headers: list[Header]
    body: bytes
    seconds: float


class Response(NamedTuple):
    status: int = 0
    body: bytes = b""

    @property
    def is_up(self) -> bool:
        """Whether the server is running and loaded, whatever it made of the question."""
        return self.status not in _NOT_UP

    @property
    def json(self) -> Json:
        return mapping(decode(self.body)) if self.status == 200 else {}


class Incoming(asyncio.Protocol):
    """A response as it arrives. `head` and `read` raise `ConnectionError` if it breaks off."""

    def __init__(self, method: str) -> None:
        self.status = 0
        self.headers: list[Header] = []  # With names in lower case.
        # Offered each part while `read` waits. If it returns true, `read` does not get that part.
        self.shortcut: Callable[[bytes], bool] | None = None
        self._method = method
        self._parts: list[bytes] = []
        self.on_body = self._parts.append  # For the parser, which then runs no Python for a chunk.
        self._parser = httptools.HttpResponseParser(self)
        self._complete = self._lost = False
        self._writable = asyncio.Event()
        self._writable.set()
        self._waiter: asyncio.Future[None] | None = None

    def header(self, name: bytes) -> bytes:
        return next((value for found, value in self.headers if found == name), b"")

    async def head(self) -> None:
        while not self.status:
            await self._wait()

    async def peek(self) -> bytes:
        """The start of what `read` will give."""
        while not (self._parts or self._complete):
            await self._wait()
        return b"".join(self._parts)[:_PEEKED_BYTES]

    async def read(self) -> bytes:
        """The next part of the body; empty at its end. After a 101, all that follows is body."""
        while not (self._parts or self._complete):
            await self._wait()
        data = b"".join(self._parts)
        self._parts.clear()
        if not self._transport.is_closing():
            self._transport.resume_reading()
        return data

    async def read_parts(self) -> list[bytes]:
        parts = []
        while part := await self.read():
            parts.append(part)
        return parts

    async def upload(self, parts: AsyncIterable[bytes]) -> None:
        """Send the body of a request that had none, no faster than the server takes it."""
        async for part in parts:
            await self._writable.wait()
            if self.status or self._transport.is_closing():  # It has no use for the rest.
                return
            if part:
                self._transport.writelines([b"%x\r\n" % len(part), part, b"\r\n"])
        if not self._transport.is_closing():
            self._transport.write(b"0\r\n\r\n")

    async def send(self, data: bytes) -> None:
        """Send bytes of the protocol that a 101 has switched to."""
        await self._writable.wait()
        if not self._transport.is_closing():
            self._transport.write(data)

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def close(self) -> None:
        """This is also how the server learns to stop."""
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        framed = self.header(b"content-length") or self.header(b"transfer-encoding")
        self._complete |= bool(self.status) and not framed and exc is None
        self._lost = True
        self._writable.set()
        self._wake()

    def data_received(self, data: bytes) -> None:
        try:
            self.on_body(data) if self.status == 101 else self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            if rest := data[upgrade.args[0] :]:
                self.on_body(rest)
        except httptools.HttpParserError:
            self.close()
        if not self._parts:
            return
        if self.shortcut and self._waiter and self.shortcut(b"".join(self._parts)):
            self._parts.clear()
            return
        if sum(map(len, self._parts)) > _HIGH_WATER_BYTES and not self._transport.is_closing():
            self._transport.pause_reading()
        self._wake()

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.headers.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) < 200 and status != 101:  # Another follows.
            self.headers.clear()
            return
        self.status, self._complete = status, self._method == "HEAD"
        self._wake()

    def on_message_complete(self) -> None:
        if self.status >= 200:
            self._complete = True
            self._wake()

    async def _wait(self) -> None:
        if self._lost:
            raise ConnectionError("the connection was closed")
        self._waiter = asyncio.get_running_loop().create_future()
        await self._waiter

    def _wake(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter and not waiter.done():
            waiter.set_result(None)


async def request(
    url: URL,
    method: str,
    target: bytes,
    headers: list[Header],
    body: bytes | None,
) -> Incoming:
    """On a new connection, since the server can close a used one without an answer.

    Without a `body`, call `Incoming.upload`. Raises `OSError`.
    """
    async with asyncio.timeout(_CONNECT_SECONDS):
        transport, reply = await asyncio.get_running_loop().create_connection(
            lambda: Incoming(method),
            url.raw_host or "",
            url.port or 0,
            ssl=True if url.scheme == "https" else None,
            proto=socket.IPPROTO_TCP,
        )
    lines = [b"%b %b HTTP/1.1" % (method.encode(), url.raw_path.rstrip("/").encode() + target)]
    lines += [b"%b: %b" % header for header in headers]
    lines.append(b"connection: Upgrade" if b"upgrade" in dict(headers) else b"connection: close")
    if body is None:
        lines.append(b"transfer-encoding: chunked")
    elif body or method in ("POST", "PUT", "PATCH"):
        lines.append(b"content-length: %d" % len(body))
    transport.writelines([b"\r\n".join(lines) + b"\r\n\r\n", body or b""])
    return reply


async def ask(url: URL, question: Question) -> Response:
    """With status 0 if there is no whole answer in time."""
    method, target, headers, body, seconds = question
    if b"host" not in dict(headers):
        headers = [(b"host", (url.host_port_subcomponent or "").encode()), *headers]
    with suppress(OSError):
        async with asyncio.timeout(seconds):
            with closing(await request(url, method, target.encode(), headers, body)) as incoming:
                await incoming.head()
                return Response(incoming.status, b"".join(await incoming.read_parts()))
    return Response()
