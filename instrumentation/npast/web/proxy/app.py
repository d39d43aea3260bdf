"""The proxy as an ASGI application: npast's own routes, then everything of the server's."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Iterable, Mapping
from contextlib import asynccontextmanager, nullcontext, suppress
from typing import Any

from prometheus_client import CollectorRegistry, Metric
from starlette.requests import ClientDisconnect, Request
from starlette.routing import Router
from starlette.types import ASGIApp, Receive, Scope, Send

from npast.pipeline import health
from npast.pipeline.options import Options
from npast.pipeline.recorder import Recorder
from npast.protocol.derived import is_step
from npast.protocol.llama_server.requests import ROUTES, read_request
from npast.protocol.ollama import requests as ollama_requests
from npast.sources.http import exchange as traced
from npast.sources.http.exchange import Exchange
from npast.sources.http.ollama.exchange import OllamaExchange, OllamaVectors
from npast.sources.http.over_http import HttpExchange
from npast.sources.http.relay import Header
from npast.sources.http.upstream import Upstream
from npast.sources.http.vectors import VECTOR_ROUTES, VectorExchange
from npast.web.bodies import Refusal, read_body
from npast.web.listen import Listen, is_loopback
from npast.web.proxy import access
from npast.web.proxy.forward import Ending, forward, while_connected
from npast.web.proxy.ollama import Recogniser, check_as_ollama
from npast.web.routes import own_routes

MAX_BODY_BYTES = 100_000_000  # Room for images and audio.
MAX_REQUESTS = 1024
_LAST_WORK_SECONDS = 5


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
        self.owns_engine = False
        self.open_tools = False  # The user lets the network use the server's tools without a key.
        self.recogniser = Recogniser(upstream)
        self.stands_in = False  # It listens where the server would have.
        self._stopping = False
        self._listen = listen
        self._guard = guard
        self._active: dict[Exchange, None] = {}
        self._requests = 0
        self._tasks: set[asyncio.Task[None]] = set()
        routes = own_routes(registry, options, listen, self._upstream_metrics, upstream.prefix)
        router = Router(routes, redirect_slashes=False, default=self._pass, lifespan=self._life)
        self._routed = access.ServersKey(router, upstream) if not listen.api_keys else router

    def new_exchange(self, request: traced.Request) -> Exchange:
        if ollama := self.recogniser.ollama:
            kind = OllamaVectors if request.route in VECTOR_ROUTES else OllamaExchange
            return kind(ollama, request)
        return (VectorExchange if request.route in VECTOR_ROUTES else HttpExchange)(request)

    def follows(self, headers: Mapping[str, str]) -> bool:
        return not is_step(headers)

    def stop(self) -> None:
        """From now on, an answer that is left unfinished is not its client's doing."""
        self._stopping = True

    def engine_ended(self) -> None:
        self.stop()

    async def attend(self) -> None:
        """Runs for as long as the proxy does."""
        # Known before the first request, the model labels its metrics from the start.
        while not (name := (await self.upstream.facts({})).name):
            await self.recogniser.ask()
            if self.upstream.router or self.upstream.wants_key or self.recogniser.ollama:
                return
            if self.upstream.may_swap and self.upstream.status not in (0, 503):
                await self.upstream.ask("/v1/models", {})  # It shows whether a key is wanted.
                return
            await asyncio.sleep(0.2)
        self.recogniser.decided = True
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
        return [] if self.recogniser.ollama else await self.upstream.metrics()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app: ASGIApp = self._routed
        if scope["type"] == "http":
            await self.recogniser.ask()
            own = scope["path"] == "/metrics" or scope["path"].startswith("/npast")
            if own and self.recogniser.ollama:
                request = Request(scope)
                try:
                    allowed = request.url.hostname in self._listen.allowed_hosts
                    await check_as_ollama(self.upstream.url, self._headers(request, allowed))
                except Refusal as refusal:
                    app = refusal.response()
        await app(scope, receive, send)

    def _headers(self, request: Request, host_allowed: bool = False) -> list[Header]:
        url = self.upstream.url
        if not self.recogniser.ollama:
            return access.request_headers(request, url)
        bare_host = self._listen.host if self.stands_in else url.host
        return access.ollama_headers(
            request, url, is_loopback(bare_host or "") and not host_allowed
        )

    async def _forward(
        self, request: Request, data: bytes, send: Send, exchange: Exchange | None = None
    ) -> Ending:
        work = forward(self.upstream.url, request, self._headers(request), data, send, exchange)
        return await while_connected(request, work)

    async def _pass(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        path = scope["path"].removeprefix(self.upstream.prefix)
        self._requests += 1
        try:
            self._check(request, path)
            ollama = self.recogniser.ollama
            if ollama and request.method == "POST" and path.startswith("/api/blobs/"):
                await forward(self.upstream.url, request, self._headers(request), None, send)
                return
            data = await read_body(request, MAX_BODY_BYTES)
            routes = ollama_requests.ROUTES if ollama else ROUTES
            known = request.method == "POST" and (path in routes or path in VECTOR_ROUTES)
            if known and self.follows(request.headers):
                await self._trace(request, path if ollama else ROUTES.get(path, path), data, send)
            else:
                await self._forward(request, data, send)
        except Refusal as refusal:
            await refusal.response()(scope, receive, send)
        except (ClientDisconnect, asyncio.CancelledError):  # The second is the server stopping.
            pass
        finally:
            self._requests -= 1

    def _check(self, request: Request, path: str) -> None:
        if self._guard and access.needs_key(request.method, path):
            self._listen.check(request.headers)
        keyed = self._listen.api_keys or self.upstream.wants_key
        if is_loopback(self.upstream.url.host or "") and not (keyed or self.open_tools):
            access.keep_tools_local(request)
        if self._requests > MAX_REQUESTS:
            raise Refusal(429, f"{MAX_REQUESTS} requests are already open")

    async def _trace(self, request: Request, route: str, data: bytes, send: Send) -> None:
        try:
            exchange, body = None, read_request(data)
        except RecursionError:
            raise Refusal(400, "the body is nested too deeply") from None
        ollama = self.recogniser.ollama
        with health.guard("proxy"):
            if not ollama or route in VECTOR_ROUTES or ollama_requests.generates(route, body):
                asked = traced.Request(self.recorder, self.upstream, route, body, request.headers)
                exchange = self.new_exchange(asked)
                data = exchange.additions.add_to(data) if exchange.additions else data
        with ollama.serving(body) if ollama else nullcontext():
            if exchange is None:
                await self._forward(request, data, send)
            else:
                await self._follow(request, data, send, exchange)

    async def _follow(self, request: Request, data: bytes, send: Send, exchange: Exchange) -> None:
        self._active[exchange] = None
        self._admit()
        ending: Ending = ("interrupted", None)  # Unless this task is left to end.
        try:
            ending = await self._forward(request, data, send, exchange)
        finally:
            del self._active[exchange]
            self._admit()
            stopped = self._stopping and ending[0] == "cancelled"
            exchange.close("interrupted" if stopped else ending[0], ending[1])
            # Apart from the request, so that the client's connection is free at once.
            self._spawn(self._finish(exchange))

    async def _finish(self, exchange: Exchange) -> None:
        outcome, error = exchange.ending
        if outcome == "error" and self.owns_engine and not exchange.answers[0].error:
            # Its sockets close a moment before its exit can be seen.
            await asyncio.sleep(0 if self._stopping else 0.5)
            exchange.ending = "interrupted" if self._stopping else outcome, error
        await exchange.finish()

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
