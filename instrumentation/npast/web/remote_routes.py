"""`/metrics` and the viewer run in the recorder process. This passes their ASGI calls to it."""

import asyncio
import itertools
from collections.abc import Awaitable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, NamedTuple

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from npast.processes.channel import no_result
from npast.processes.supervisor import Supervisor
from npast.sinks.metrics.process import losses
from npast.web.bodies import Refusal

if TYPE_CHECKING:
    from npast.processes.host import Host

TRACE_HEADER = "x-npast-trace-id"

_SCOPE_KEYS = (
    *("type", "asgi", "http_version", "method", "scheme", "server", "client"),
    *("root_path", "path", "raw_path", "query_string", "headers"),
)
_PART_BYTES = 2**18  # So that copying a large page holds up no stream.
_DOWN = "npast's recorder process is being started again. Try again in a moment."


class _Serve(NamedTuple):
    number: int
    scope: dict[str, Any]


class _Receive(NamedTuple):
    number: int


class _Send(NamedTuple):
    number: int
    message: Message


def is_own_path(path: str) -> bool:
    return path in ("/metrics", "/npast") or path.startswith("/npast/")


class RemoteRoutes:
    """The parent's end, as an ASGI application."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._numbers = itertools.count()
        self._open: dict[int, tuple[asyncio.AbstractEventLoop, Receive, Send]] = {}
        supervisor.handle(_Receive, self._run)
        supervisor.handle(_Send, self._run)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        number, started = next(self._numbers), False

        async def send_noted(message: Message) -> None:
            nonlocal started
            started = True
            await send(message)

        self._open[number] = asyncio.get_running_loop(), receive, send_noted
        try:
            call = _Serve(number, {key: scope.get(key) for key in _SCOPE_KEYS})
            await asyncio.wrap_future(self._supervisor.call(call))
        finally:
            del self._open[number]
        if not started:
            await _while_down(scope)(scope, receive, send)

    def _run(self, call: _Receive | _Send) -> Future[Any]:
        async def run() -> Any:
            return await (send(call.message) if isinstance(call, _Send) else receive())

        if call.number not in self._open:  # The server is stopping, and has ended the request.
            return no_result()
        loop, receive, send = self._open[call.number]
        return asyncio.run_coroutine_threadsafe(run(), loop)


class _Losses(CollectorRegistry):
    def collect(self) -> Any:
        return [losses()]


def _while_down(scope: Scope) -> Response:
    if scope["path"] != "/metrics":
        return Refusal(503, _DOWN).response()
    encode, content_type = choose_encoder(Headers(scope=scope).get("accept", ""))
    return Response(encode(_Losses()), headers={"content-type": content_type})


def serve_routes(host: "Host", app: ASGIApp) -> None:
    """The recorder process's end."""

    def call(message: object, size: int = 0) -> Awaitable[Any]:
        return asyncio.wrap_future(host.channel.call(message, size))

    async def serve(number: int, scope: Scope) -> None:
        async def receive() -> Message:
            return await call(_Receive(number)) or {"type": "http.disconnect"}

        async def send(message: Message) -> None:
            body = message.get("body", b"")
            starts = range(0, len(body), _PART_BYTES)
            for start in starts[:-1]:
                part = {"body": body[start : start + _PART_BYTES], "more_body": True}
                await call(_Send(number, {**message, **part}))
            await call(_Send(number, {**message, "body": body[starts[-1] :]} if body else message))

        await app(scope, receive, send)

    host.handle(_Serve, lambda request: asyncio.create_task(serve(*request)))
