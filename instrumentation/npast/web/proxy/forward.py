"""Pass a request to the server and its response back, as it comes."""

import asyncio
import os
import re
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial

from starlette.requests import Request
from starlette.types import Send
from yarl import URL

from npast.pipeline import health
from npast.protocol.llama_server import sse
from npast.protocol.llama_server.requests import Additions
from npast.record import Failure, Outcome
from npast.sources.http import client
from npast.sources.http.client import Header, Incoming
from npast.sources.http.messages import Framing
from npast.web.bodies import Refusal
from npast.web.connection import Outlet
from npast.web.proxy import access
from npast.web.proxy.changes import TAG_HEADER
from npast.web.proxy.tee import Copy
from npast.web.remote_routes import TRACE_HEADER

Ending = tuple[Outcome, Failure | None]

# How any stream ends. It counts only for an answer that the stream has left unfinished.
STREAM_ENDED: Ending = (
    "error",
    Failure(type="upstream_error", message="the stream ended before the answer"),
)

_MAX_COPIED_BYTES = 100_000_000
_MANY_BYTES = 100_000  # Work on more goes to a thread, so that it holds up no other stream.
# No addition causes these: a wrong key, an unknown model, and a server that is busy or loading.
_NOT_ABOUT_THE_REQUEST = (401, 404, 429, 503)
_OPENS_WITH_ERROR = re.compile(rb'\s*(event: ?error|error:|(data: ?)?\{\s*"error"\s*:\s*["{])')
_FRAMINGS: dict[bytes, Framing] = {b"text/event-stream": "events", b"application/x-ndjson": "lines"}


class Forwarding:
    """One request. Without `data`, its body is passed on as it comes."""

    def __init__(
        self,
        upstream: URL,
        request: Request,
        headers: list[Header],
        data: bytes | None,
        send: Send,
        copy: Copy | None = None,
    ) -> None:
        self._upstream = upstream
        self._request = request
        self._outlet = Outlet.of(request.scope)
        self._headers = headers
        self._data = data
        self._send = send
        self._copy = copy
        self._own = {TRACE_HEADER: copy.trace_id} if copy and copy.trace_id else {}
        self._connections = ExitStack()
        self._answered = self._started = False

    async def run(self) -> Ending:
        """The outcome is for an answer that the response leaves unfinished. Cancelling this closes
        the connection, which is how the server learns to stop."""
        try:
            with self._connections:
                incoming = await self._ask_with_changes()
                await self._pass_on(incoming)
        except OSError as error:
            return await self._fail(error)
        if incoming.status >= 400:
            return "rejected" if incoming.status < 500 else "error", Failure(
                type=str(incoming.status)
            )
        return STREAM_ENDED if _is_stream(incoming) else ("ok", None)

    async def _ask_with_changes(self) -> Incoming:
        """If the server fails and a change may be why, the client's own request goes next."""
        incoming, changes = await self._ask(), self._copy and self._copy.changes
        if not (changes and (names := changes.names)):
            return incoming
        complaint = await self._complaint(incoming)
        if complaint is None or incoming.status in _NOT_ABOUT_THE_REQUEST:
            return incoming
        if not changes.may_explain(incoming.status, incoming.header(b"server")):
            return incoming
        changes.withhold(names)
        plain = await self._ask()
        if await self._complaint(plain) is not None:
            return incoming if self._started and not _is_stream(plain) else plain
        changes.blame(names, complaint)
        return plain

    async def _ask(self) -> Incoming:
        request, headers, data = self._request, self._headers, self._data
        query = request.scope["query_string"]
        target = request.scope["raw_path"] + (b"?" + query if query else b"")
        if self._outlet.wants_websocket:
            headers = [*headers, (b"upgrade", b"websocket")]
        if changes := self._copy and self._copy.changes:
            headers = [header for header in headers if header[0] != b"accept-encoding"]
            if changes.tag:  # First, since the tap reads only a request's first bytes.
                headers.insert(0, (TAG_HEADER.encode(), b"%08x" % changes.tag))
            if changes.additions and data:
                with health.guard("proxy"):
                    data = changes.additions.add_to(data)
        incoming = await client.request(self._upstream, request.method, target, headers, data)
        self._connections.enter_context(closing(incoming))
        if data is None:
            await incoming.upload(request.stream())
        return incoming

    async def _complaint(self, incoming: Incoming) -> bytes | None:
        """The start of the response's body, if it is a failure. None of it is used up."""
        try:
            await incoming.head()
            if incoming.status < 400 and _is_stream(
                incoming
            ):  # Its first event may be long in coming.
                await self._start_stream(incoming)
            start = await incoming.peek()
        except ConnectionError:
            return b""
        return start if incoming.status >= 400 or _OPENS_WITH_ERROR.match(start) else None

    async def _pass_on(self, incoming: Incoming) -> None:
        await incoming.head()
        self._answered, copy, framing = True, self._copy, _framing(incoming)
        headers = access.response_headers(incoming.headers)
        if copy:
            copy.answered(incoming.status, framing)
        if incoming.status == 101:
            await self._tunnel(incoming)
        elif not (copy and (additions := copy.changes.additions)):
            # A client that asked for a vast list of probabilities just gets it.
            vast = int(incoming.header(b"content-length") or 0) > _MAX_COPIED_BYTES
            await self._start(incoming.status, headers)
            await self._stream(incoming, copy.add if copy and not vast else bytes)
            await self._end(b"")
        elif framing == "whole":
            parts = await incoming.read_parts()

            def strip() -> bytes:
                return _stripped(additions, b"".join(parts))

            vast = sum(map(len, map(copy.add, parts))) > _MANY_BYTES
            body = await asyncio.to_thread(strip) if vast else strip()
            length = b"content-length", b"%d" % len(body)
            await self._start(incoming.status, [*_without_length(headers), length])
            await self._end(body)
        else:
            events, strip_one = sse.Events(framing == "lines"), partial(_stripped, additions)
            await self._start_stream(incoming)
            await self._stream(incoming, lambda part: events.rewrite(copy.add(part), strip_one))
            await self._end(events.rest())

    async def _tunnel(self, incoming: Incoming) -> None:
        """Copy a WebSocket's bytes both ways, until either end closes."""
        outlet, self._started = self._outlet, True
        from_client = outlet.switch_protocols(incoming.headers)

        async def copy_to_server() -> None:
            while data := await from_client.read(2**16):
                await incoming.send(data)

        copying = asyncio.create_task(copy_to_server())
        try:
            with suppress(OSError):
                while data := await incoming.read():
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

    async def _start_stream(self, incoming: Incoming) -> None:
        await self._start(
            incoming.status, _without_length(access.response_headers(incoming.headers))
        )

    async def _start(self, status: int, headers: list[Header]) -> None:
        if not self._started:
            self._started = True
            own = [(name.encode(), value.encode()) for name, value in self._own.items()]
            headers = [header for header in headers if header[0] not in dict(own)]
            start = {"type": "http.response.start", "status": status, "headers": headers + own}
            await self._send(start)

    async def _stream(self, incoming: Incoming, passed: Callable[[bytes], bytes]) -> None:
        incoming.shortcut = self._outlet.shortcut(passed)
        while part := await incoming.read():
            message = {"type": "http.response.body", "body": passed(part), "more_body": True}
            await self._send(message)

    async def _end(self, body: bytes) -> None:
        await self._send({"type": "http.response.body", "body": body})


def _framing(incoming: Incoming) -> Framing:
    return _FRAMINGS.get(incoming.header(b"content-type").partition(b";")[0].strip(), "whole")


def _is_stream(incoming: Incoming) -> bool:
    return _framing(incoming) != "whole"


def _stripped(additions: Additions, data: bytes) -> bytes:
    try:  # Not `health.guard`, which would cost too much for each chunk.
        return additions.strip(data)
    except Exception as error:
        health.failed("proxy", error)
        return data


def _without_length(headers: list[Header]) -> list[Header]:
    return [header for header in headers if header[0] != b"content-length"]


def _reason(error: OSError) -> str:
    if isinstance(error, TimeoutError):
        return "it timed out"
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    return error.strerror or str(error)
