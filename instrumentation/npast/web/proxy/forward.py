"""Pass a request to the server and its response back, as it comes."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from typing import Any

import aiohttp
import msgspec
from starlette.requests import Request
from starlette.types import Send
from yarl import URL

from npast.pipeline import health
from npast.protocol.llama_server import sse
from npast.protocol.loose import decode
from npast.record import Failure, Outcome
from npast.sources.http.exchange import Exchange
from npast.sources.http.upstream import FAILURES, Upstream
from npast.web.bodies import Refusal, disconnected
from npast.web.routes import TRACE_HEADER

Ending = tuple[Outcome, Failure | None]

_MAX_READ_BYTES = 100_000_000
_HOP_BY_HOP = {b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade"}
_NOT_FORWARDED = _HOP_BY_HOP | {b"host", b"expect", b"proxy-authorization"}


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
    upstream: Upstream, request: Request, data: bytes, send: Send, exchange: Exchange | None = None
) -> Ending:
    """The outcome is for an answer that the response leaves unfinished."""
    scope = request.scope
    target = scope["raw_path"] + (b"?" + scope["query_string"] if scope["query_string"] else b"")
    dropped = _NOT_FORWARDED | {b"content-length"} | ({b"accept-encoding"} if exchange else set())
    own = [(TRACE_HEADER, exchange.trace_id)] if exchange and exchange.trace_id else []
    try:
        response = await upstream.session.request(
            request.method,
            URL(upstream.url + "/" + target.decode("latin-1").removeprefix("/"), encoded=True),
            headers=[
                (n.decode(), v.decode(errors="replace"))
                for n, v in scope["headers"]
                if n not in dropped
            ],
            data=data or None,
            allow_redirects=False,
        )
    except FAILURES as error:
        refusal = Refusal(502, f"llama-server at {upstream.url} does not answer: {_reason(error)}")
        await refusal.response(dict(own))(scope, request.receive, send)
        return "error", Failure(type=refusal.type, message=str(refusal))

    async with response:
        headers = [(n.lower(), v) for n, v in response.raw_headers if n.lower() not in _HOP_BY_HOP]
        headers += [(name.encode(), value.encode()) for name, value in own]
        streamed = response.content_type == "text/event-stream"
        if exchange and not exchange.additions and (response.content_length or 0) > _MAX_READ_BYTES:
            exchange = None  # The client asked for a vast list of probabilities, and just gets it.
        try:
            if exchange and not streamed:
                body = _passed(exchange, await response.read())
                headers = [header for header in headers if header[0] != b"content-length"]
                await _start(send, response, [*headers, (b"content-length", b"%d" % len(body))])
                await send({"type": "http.response.body", "body": body})
            else:
                await _start(send, response, headers)
                parts = response.content.iter_any()
                async for part in _events(exchange, parts) if exchange else parts:
                    await send({"type": "http.response.body", "body": part, "more_body": True})
                await send({"type": "http.response.body"})
        except FAILURES as error:
            refusal = Refusal(502, f"llama-server went away in mid-response: {_reason(error)}")
            if streamed:
                event = b"event: error\n" * (
                    exchange is not None and exchange.route == "/v1/messages"
                )
                event += b"data: %b\n\n" % msgspec.json.encode(refusal.body)
                await send({"type": "http.response.body", "body": event})
            elif exchange:
                await refusal.response(dict(own))(scope, request.receive, send)
            return "error", Failure(type=refusal.type, message=str(refusal))
    if response.status >= 400:
        return "rejected" if response.status < 500 else "error", Failure(type=str(response.status))
    if streamed:
        return "error", Failure(type="upstream_error", message="the stream ended before the answer")
    return "ok", None


async def _start(send: Send, response: aiohttp.ClientResponse, headers: list[Any]) -> None:
    await send({"type": "http.response.start", "status": response.status, "headers": headers})


def _reason(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorError):
        return str(error.os_error.strerror or error.os_error)
    return "it timed out" if isinstance(error, TimeoutError) else "the connection was closed"


async def _events(exchange: Exchange, parts: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Only whole events go out, so that an error can follow them."""
    events = sse.Events()
    async for part in parts:
        passed = []
        for event in events.feed(part):
            if field := sse.payload(event):
                value = _passed(exchange, field[2], failure=field[1] == b"error")
                event = event[: field.start(2)] + value + event[field.end(2) :]
            passed.append(event)
        if passed:
            yield b"".join(passed)
    if rest := events.rest():
        yield rest


def _passed(exchange: Exchange, data: bytes, failure: bool = False) -> bytes:
    """Record a response or a chunk, and give what the client should get of it."""
    if (part := decode(data)) is None:
        return data
    with health.guard("proxy"):
        exchange.read({"error": part} if failure else part)
    if not exchange.additions:
        return data
    exchange.additions.remove_from(part)
    return msgspec.json.encode(part)
