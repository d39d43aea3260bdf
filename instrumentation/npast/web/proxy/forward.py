"""Pass a request to the server and its response back, as it comes."""

import asyncio
import os
import re
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

from starlette.requests import Request
from starlette.types import Send
from yarl import URL

from npast.pipeline import health
from npast.protocol.llama_server import sse
from npast.record import Failure, Outcome
from npast.sources.http import relay
from npast.sources.http.exchange import TAG_HEADER, Exchange
from npast.sources.http.relay import Header, Reply
from npast.web.bodies import Refusal
from npast.web.connection import Outlet
from npast.web.proxy import access
from npast.web.routes import TRACE_HEADER

Ending = tuple[Outcome, Failure | None]

_MAX_READ_BYTES = 100_000_000
# No addition causes these: a wrong key, an unknown model, and a server that is busy or loading.
_NOT_ABOUT_THE_REQUEST = (401, 404, 429, 503)
_OPENS_WITH_ERROR = re.compile(rb'\s*(event: ?error|error:|(data: ?)?\{\s*"error"\s*:\s*["{])')
_STREAM_TYPES = b"text/event-stream", b"application/x-ndjson"


class Forwarding:
    """One request. Without `data`, its body is passed on as it comes."""

    def __init__(
        self,
        upstream: URL,
        request: Request,
        headers: list[Header],
        data: bytes | None,
        send: Send,
        exchange: Exchange | None = None,
    ) -> None:
        self._upstream = upstream
        self._request = request
        self._outlet = Outlet.of(request.scope)
        self._headers = headers
        self._data = data
        self._send = send
        self._exchange = exchange
        self._own = {TRACE_HEADER: exchange.trace_id} if exchange and exchange.trace_id else {}
        self._replies = ExitStack()
        self._answered = self._started = False

    async def run(self, refused: Callable[[set[str], bytes], None] | None = None) -> Ending:
        """The outcome is for an answer that the response leaves unfinished. `refused` is told
        of additions that made the server fail, and what it said. Cancelling this closes the
        connection, which is how the server learns to stop."""
        try:
            with self._replies:
                reply = await self._ask_with_additions(refused)
                await self._pass_on(reply)
        except OSError as error:
            return await self._fail(error)
        if reply.status >= 400:
            return "rejected" if reply.status < 500 else "error", Failure(type=str(reply.status))
        if not _is_stream(reply):
            return "ok", None
        if self._exchange and self._exchange.outlives_client:  # `DELETE /v1/stream` ends it so.
            return "cancelled", None
        return "error", Failure(type="upstream_error", message="the stream ended before the answer")

    async def _ask_with_additions(self, refused: Callable[[set[str], bytes], None] | None) -> Reply:
        """If the server fails and an addition may be why, the client's own request goes next."""
        reply, exchange = await self._ask(), self._exchange
        if not (exchange and (added := exchange.added)):
            return reply
        complaint = await self._complaint(reply)
        if complaint is None or reply.status in _NOT_ABOUT_THE_REQUEST:
            return reply
        if not exchange.additions_may_explain(reply.status):
            return reply
        exchange.withhold(added)
        plain = await self._ask()
        if await self._complaint(plain) is not None:
            return reply if self._started and not _is_stream(plain) else plain
        if refused:
            refused(added, complaint)
        return plain

    async def _ask(self) -> Reply:
        request, headers, data, exchange = self._request, self._headers, self._data, self._exchange
        query = request.scope["query_string"]
        target = request.scope["raw_path"] + (b"?" + query if query else b"")
        if self._outlet.wants_websocket:
            headers = [*headers, (b"upgrade", b"websocket")]
        if exchange:
            headers = [header for header in headers if header[0] != b"accept-encoding"]
            if exchange.tag:  # First, since the tap reads only a request's first bytes.
                headers.insert(0, (TAG_HEADER.encode(), b"%08x" % exchange.tag))
            if exchange.additions and data:
                with health.guard("proxy"):
                    data = exchange.additions.add_to(data)
        reply = await relay.request(self._upstream, request.method, target, headers, data)
        self._replies.enter_context(closing(reply))
        if data is None:
            await reply.upload(request.stream())
        return reply

    async def _complaint(self, reply: Reply) -> bytes | None:
        """The start of the reply's body, if it is a failure. None of it is used up."""
        try:
            await reply.head()
            if reply.status < 400 and _is_stream(reply):  # Its first event may be long in coming.
                await self._start_stream(reply)
            start = await reply.peek()
        except ConnectionError:
            return b""
        return start if reply.status >= 400 or _OPENS_WITH_ERROR.match(start) else None

    async def _pass_on(self, reply: Reply) -> None:
        await reply.head()
        self._answered, exchange = True, self._exchange
        headers = access.response_headers(reply.headers)
        # A client that asked for a vast list of probabilities just gets it.
        vast = int(reply.header(b"content-length") or 0) > _MAX_READ_BYTES
        if exchange:
            exchange.answered(reply.status)
        if reply.status == 101:
            await self._tunnel(reply)
        elif exchange is None or (vast and not exchange.additions):
            await self._start(reply.status, headers)
            await self._stream(reply, lambda part: part)
            await self._end(b"")
        elif _is_stream(reply):
            await self._start_stream(reply)
            events = sse.Events(lines=b"ndjson" in reply.header(b"content-type"))
            await self._stream(reply, lambda part: exchange.passed(events.feed(part)))
            await self._end(events.rest())
        else:
            parts = []
            while part := await reply.read():
                parts.append(part)
            body = await exchange.passed_whole(b"".join(parts))
            length = b"content-length", b"%d" % len(body)
            await self._start(reply.status, [*_without_length(headers), length])
            await self._end(body)

    async def _tunnel(self, reply: Reply) -> None:
        """Copy a WebSocket's bytes both ways, until either end closes."""
        outlet, self._started = self._outlet, True
        from_client = outlet.switch_protocols(reply.headers)

        async def copy_to_server() -> None:
            while data := await from_client.read(2**16):
                await reply.send(data)

        copying = asyncio.create_task(copy_to_server())
        try:
            with suppress(OSError):
                while data := await reply.read():
                    await outlet.write_raw(data)
        finally:
            copying.cancel()
            outlet.hang_up()

    async def _fail(self, error: OSError) -> Ending:
        address = str(self._upstream).rstrip("/")
        what = "went away in mid-response" if self._answered else f"at {address} does not answer"
        refusal = Refusal(502, f"the server {what}: {_reason(error)}")
        if self._started:  # A clean end would pass for a whole answer.
            self._outlet.hang_up()
        else:
            request = self._request
            await refusal.response(self._own)(request.scope, request.receive, self._send)
        return "error", Failure(type=refusal.type, message=str(refusal))

    async def _start_stream(self, reply: Reply) -> None:
        await self._start(reply.status, _without_length(access.response_headers(reply.headers)))

    async def _start(self, status: int, headers: list[Header]) -> None:
        if not self._started:
            self._started = True
            own = [(name.encode(), value.encode()) for name, value in self._own.items()]
            start = {"type": "http.response.start", "status": status, "headers": headers + own}
            await self._send(start)

    async def _stream(self, reply: Reply, passed: Callable[[bytes], bytes]) -> None:
        outlet = self._outlet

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


def _is_stream(reply: Reply) -> bool:
    return reply.header(b"content-type").startswith(_STREAM_TYPES)


def _without_length(headers: list[Header]) -> list[Header]:
    return [header for header in headers if header[0] != b"content-length"]


def _reason(error: OSError) -> str:
    if isinstance(error, TimeoutError):
        return "it timed out"
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    return error.strerror or str(error)
