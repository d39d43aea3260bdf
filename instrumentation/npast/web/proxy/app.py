"""The proxy as an ASGI application: npast's own routes, then everything of the server's."""

import asyncio
import re
from collections.abc import AsyncIterator, Coroutine, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

from prometheus_client import CollectorRegistry, Metric
from starlette.requests import ClientDisconnect, Request
from starlette.routing import Router
from starlette.types import Receive, Scope, Send

from npast.pipeline import health
from npast.pipeline.options import Options
from npast.pipeline.recorder import Recorder
from npast.protocol.llama_server.requests import ROUTES, read_request
from npast.protocol.loose import Json
from npast.record import Failure, Outcome
from npast.sources.http.exchange import Exchange
from npast.sources.http.over_http import HttpExchange
from npast.sources.http.upstream import Upstream, port_listener
from npast.web.bodies import Refusal, read_body
from npast.web.listen import Listen
from npast.web.proxy.forward import Ending, forward, while_connected
from npast.web.routes import own_routes

MAX_BODY_BYTES = 100_000_000  # Room for images and audio.
MAX_REQUESTS = 1024
_LAST_WORK_SECONDS = 5
# As on llama-server itself, these need no key: the web UI's files, health and the models' names.
_PUBLIC = re.compile(r"/|(/v1)?/(health|models)|(/[\w@-][\w@.-]*)*/[\w.-]+\.[a-z0-9]+")


class Proxy:
    """With `guard`, it checks `listen`'s keys itself rather than leave that to the server."""

    def __init__(
        self,
        upstream: Upstream,
        recorder: Recorder,
        registry: CollectorRegistry,
        options: Options,
        listen: Listen,
        guard: bool = True,
    ) -> None:
        self.upstream = upstream
        self.recorder = recorder
        self.engine_stopped: bool | None = None  # Known only of a server that npast started.
        self._listen = listen
        self._guard = guard
        self._active: dict[Exchange, None] = {}
        self._requests = 0
        self._tasks: set[asyncio.Task[None]] = set()
        routes = own_routes(registry, options, listen, self._upstream_metrics)
        self.app = Router(routes, redirect_slashes=False, default=self._pass, lifespan=self._life)

    def new_exchange(self, route: str, body: Json, headers: Mapping[str, str]) -> Exchange:
        return HttpExchange(self.recorder, self.upstream, route, body, headers)

    async def attend(self) -> None:
        """Runs for as long as the proxy does."""
        # Known before the first request, the model labels its metrics from the start.
        while not (name := (await self.upstream.facts({})).name):
            if self.upstream.wants_key and not self._listen.api_keys:
                health.warn_once(
                    "key", "llama-server needs a key, but the viewer does not: add --api-key"
                )
            if self.upstream.router or self.upstream.wants_key:
                return
            await asyncio.sleep(0.2)
        self.recorder.expect(name)

    @asynccontextmanager
    async def _life(self, _: object) -> AsyncIterator[None]:
        async with self.upstream:
            attending = asyncio.create_task(self.attend())
            yield
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=_LAST_WORK_SECONDS)
            for task in (attending, *self._tasks):
                task.cancel()
                with suppress(asyncio.CancelledError):
                    await task

    async def _upstream_metrics(self, _: Request) -> Iterable[Metric]:
        return await self.upstream.metrics()

    async def _pass(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        path = scope["path"].removeprefix(self.upstream.prefix)
        self._requests += 1
        try:
            self._check(request, path)
            data = await read_body(request, MAX_BODY_BYTES)
            if request.method == "POST" and path in ROUTES:
                await self._trace(request, ROUTES[path], data, send)
            else:
                await while_connected(request, forward(self.upstream, request, data, send))
        except Refusal as refusal:
            await refusal.response()(scope, receive, send)
        except (ClientDisconnect, asyncio.CancelledError):  # The second is the server stopping.
            pass
        finally:
            self._requests -= 1

    def _check(self, request: Request, path: str) -> None:
        reading = request.method in ("GET", "HEAD") and _PUBLIC.fullmatch(path)
        if self._guard and not (reading or request.method == "OPTIONS"):
            self._listen.check(request.headers)
        if self._requests > MAX_REQUESTS:
            raise Refusal(429, f"{MAX_REQUESTS} requests are already open")

    async def _trace(self, request: Request, route: str, data: bytes, send: Send) -> None:
        try:
            exchange, body = None, read_request(data)
        except RecursionError:
            raise Refusal(400, "the body is nested too deeply") from None
        with health.guard("proxy"):
            exchange = self.new_exchange(route, body, request.headers)
            data = exchange.additions.add_to(data) if exchange.additions else data
        if exchange is None:
            await while_connected(request, forward(self.upstream, request, data, send))
            return
        self._active[exchange] = None
        self._admit()
        ending: Ending = ("cancelled", None)
        try:
            ending = await while_connected(request, self._forward(request, data, send, exchange))
        finally:
            del self._active[exchange]
            self._admit()
            # Apart from the request, so that the client's connection is free at once.
            self._spawn(self._end(exchange, *ending))

    async def _end(self, exchange: Exchange, outcome: Outcome, error: Failure | None) -> None:
        if outcome == "error" and self.engine_stopped is not None:
            # Its sockets close a moment before its exit can be seen.
            await asyncio.sleep(0 if self.engine_stopped else 0.5)
            outcome = "interrupted" if self.engine_stopped else outcome
        await exchange.end(outcome, error)

    async def _forward(
        self, request: Request, data: bytes, send: Send, exchange: Exchange
    ) -> Ending:
        port_listener.set(exchange.port_listener)
        return await forward(self.upstream, request, data, send, exchange)

    def _admit(self) -> None:
        """The server does not say who is waiting, but it fills its slots in order of arrival."""
        taken = 0
        for exchange in self._active:
            if taken >= (exchange.facts.runtime.n_slots or MAX_REQUESTS):
                break
            exchange.admit()
            taken += len(exchange.answers)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
