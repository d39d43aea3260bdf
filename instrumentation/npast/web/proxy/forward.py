"""Pass a request to the server and its response back, as it comes."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import closing

import msgspec
from starlette.requests import Request
from starlette.types import Send
from yarl import URL

from npast.protocol.llama_server import sse
from npast.record import Failure, Outcome
from npast.sources.http import relay
from npast.sources.http.exchange import Exchange
from npast.sources.http.relay import Header, Reply
from npast.web.bodies import Refusal, disconnected
from npast.web.connection import Outlet
from npast.web.proxy import access
from npast.web.routes import TRACE_HEADER

Ending = tuple[Outcome, Failure | None]

_MAX_READ_BYTES = 100_000_000


async def while_connected(request: Request, work: Awaitable[Ending]) -> Ending:
    """Cancelling the work closes its connection, which is how the server learns to stop."""
    working, watching = asyncio.ensure_future(work), asyncio.create_task(disconnected(request))
    try:
        await asyncio.wait((working, watching), return_when=asyncio.FIRST_COMPLETED)
        return working.result() if working.done() else ("cancelled", None)
    finally:
        working.cancel()
        watching.cancel()


async def forward(
    upstream: URL,
    request: Request,
    headers: list[Header],
    data: bytes | None,
    send: Send,
    exchange: Exchange | None = None,
) -> Ending:
    """The outcome is for an answer that the response leaves unfinished. Without `data`, the
    body is passed on as it comes."""
    scope = request.scope
    target = scope["raw_path"] + (b"?" + scope["query_string"] if scope["query_string"] else b"")
    if exchange:
        headers = [header for header in headers if header[0] != b"accept-encoding"]
    own = {TRACE_HEADER: exchange.trace_id} if exchange and exchange.trace_id else {}
    if exchange and exchange.tag:  # First, since the tap reads only a request's first bytes.
        headers.insert(0, (access.TAG_HEADER, b"%08x" % exchange.tag))
    response = _Response(request, send, own)
    try:
        reply = await relay.request(upstream, request.method, target, headers, data)
        with closing(reply):
            if data is None:
                await reply.upload(request.stream())
            await reply.head()
            await response.pass_on(reply, exchange)
    except OSError as error:
        return await response.fail(upstream, error, exchange)
    if reply.status >= 400:
        return "rejected" if reply.status < 500 else "error", Failure(type=str(reply.status))
    if response.streamed:
        return "error", Failure(type="upstream_error", message="the stream ended before the answer")
    return "ok", None


class _Response:
    def __init__(self, request: Request, send: Send, own: dict[str, str]) -> None:
        self.streamed = False
        self._request = request
        self._send = send
        self._own = own
        self._answered = self._started = self._lines = False

    async def pass_on(self, reply: Reply, exchange: Exchange | None) -> None:
        self._answered = True
        kind = reply.header(b"content-type")
        self._lines = kind.startswith(b"application/x-ndjson")
        self.streamed = self._lines or kind.startswith(b"text/event-stream")
        headers = access.response_headers(reply.headers)
        # A client that asked for a vast list of probabilities just gets it.
        vast = int(reply.header(b"content-length") or 0) > _MAX_READ_BYTES
        if exchange is None or (vast and not exchange.additions):
            await self._start(reply.status, headers)
            await self._stream(reply, lambda part: part)
            await self._end(b"")
        elif self.streamed:
            await self._start(reply.status, [h for h in headers if h[0] != b"content-length"])
            # Only whole events go out, so that an error can follow them.
            events = sse.Events(self._lines)
            await self._stream(reply, lambda part: exchange.passed(events.feed(part)))
            await self._end(events.rest())
        else:
            parts = []
            while part := await reply.read():
                parts.append(part)
            body = await exchange.passed_whole(b"".join(parts))
            headers = [header for header in headers if header[0] != b"content-length"]
            await self._start(reply.status, [*headers, (b"content-length", b"%d" % len(body))])
            await self._end(body)

    async def fail(self, upstream: URL, error: OSError, exchange: Exchange | None) -> Ending:
        address = str(upstream).rstrip("/")
        what = "went away in mid-response" if self._answered else f"at {address} does not answer"
        refusal = Refusal(502, f"the server {what}: {_reason(error)}")
        if not self._started:
            request = self._request
            await refusal.response(self._own)(request.scope, request.receive, self._send)
        elif self._lines:
            await self._end(msgspec.json.encode({"error": str(refusal)}) + b"\n")
        elif self.streamed:
            name = b"event: error\n" if exchange and exchange.route == "/v1/messages" else b""
            await self._end(name + b"data: %b\n\n" % msgspec.json.encode(refusal.body))
        return "error", Failure(type=refusal.type, message=str(refusal))

    async def _start(self, status: int, headers: list[Header]) -> None:
        self._started = True
        headers = headers + [(name.encode(), value.encode()) for name, value in self._own.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def _stream(self, reply: Reply, passed: Callable[[bytes], bytes]) -> None:
        outlet = Outlet.of(self._request.scope)

        def shortcut(part: bytes) -> bool:
            if ready := outlet.ready:
                outlet.write(passed(part))
            return ready

        reply.shortcut = shortcut
        while part := await reply.read():
            message = {"type": "http.response.body", "body": passed(part), "more_body": True}
            await self._send(message)

    async def _end(self, body: bytes) -> None:
        await self._send({"type": "http.response.body", "body": body})


def _reason(error: OSError) -> str:
    if isinstance(error, TimeoutError):
        return "it timed out"
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    return error.strerror or str(error)
