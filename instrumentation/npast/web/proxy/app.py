"""The proxy as an ASGI application: npast's own routes, then everything of the server's."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

from prometheus_client import CollectorRegistry, Metric
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.routing import Router
from starlette.types import ASGIApp, Receive, Scope, Send

from npast.pipeline import health
from npast.pipeline.options import Options
from npast.pipeline.recorder import Recorder
from npast.protocol.derived import is_step
from npast.protocol.llama_server.paths import VECTOR_ROUTES, Destination, destination
from npast.protocol.llama_server.requests import read_request
from npast.protocol.ollama import requests as ollama_requests
from npast.sources.http import exchange as traced
from npast.sources.http.exchange import Exchange
from npast.sources.http.ollama.exchange import OllamaExchange, OllamaVectors
from npast.sources.http.over_http import HttpExchange
from npast.sources.http.relay import Header
from npast.sources.http.swapper import Swapper
from npast.sources.http.upstream import Upstream
from npast.sources.http.vectors import VectorExchange
from npast.web.bodies import Refusal, disconnected, read_body
from npast.web.connection import Outlet
from npast.web.listen import Listen, is_loopback
from npast.web.proxy import access
from npast.web.proxy.forward import Ending, Forwarding
from npast.web.proxy.ollama import Recogniser, check_as_ollama
from npast.web.proxy.refusals import Refusals, shape_of
from npast.web.routes import own_routes

MAX_BODY_BYTES = 100_000_000  # Room for images and audio.
MAX_REQUESTS = 1024
_LAST_WORK_SECONDS = 2
_FIRST_POLL_SECONDS, _SLOWEST_POLL_SECONDS = 0.2, 5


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
        self._swapper = Swapper(upstream)
        self._refusals = Refusals()
        self._stopping = False
        self._loop: asyncio.AbstractEventLoop | None = None
        self._forwarding: set[asyncio.Task[Ending]] = set()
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

    def stop(self, grace_seconds: float | None = None) -> None:
        """From now on, an answer that is left unfinished is nobody's fault. Requests that are
        still open after `grace_seconds` are ended. Any thread may call it."""
        self._stopping = True
        if grace_seconds is not None and (loop := self._loop):
            loop.call_soon_threadsafe(loop.call_later, grace_seconds, self.end_requests)

    def end_requests(self) -> None:
        for task in self._forwarding:
            task.cancel()

    def engine_ended(self) -> None:
        """The command that npast started is over."""

    async def attend(self) -> None:
        """Find out what the server is, once it is up. Known before the first request, its model
        labels the metrics from the start."""
        upstream, pause = self.upstream, _FIRST_POLL_SECONDS
        while not (await upstream.fetch("/props", {})).is_up:
            await asyncio.sleep(pause)
            pause = min(pause * 1.1, _SLOWEST_POLL_SECONDS)
        if name := (await upstream.facts({})).name:
            self.recogniser.decided, self._swapper.found = True, False
            self.recorder.expect(name)
        else:
            await self.recogniser.ask()
            await self._swapper.identify({})

    @asynccontextmanager
    async def _life(self, _: object) -> AsyncIterator[None]:
        async with self.upstream:
            attending = asyncio.create_task(self.attend())
            self._loop = asyncio.get_running_loop()
            yield
            self._loop = None
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=_LAST_WORK_SECONDS)
            for task in (attending, *self._tasks):
                task.cancel()
                with suppress(asyncio.CancelledError):
                    await task

    async def _upstream_metrics(self, request: Request) -> Iterable[Metric]:
        if self.recogniser.ollama:
            return []
        scraper = Headers(raw=self._headers(request))
        swapped = await self._swapper.identify(scraper)
        return await self.upstream.metrics(scraper, may_sleep=not swapped)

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
        self,
        request: Request,
        data: bytes,
        send: Send,
        exchange: Exchange | None = None,
        refused: Callable[[set[str], bytes], None] | None = None,
    ) -> Ending:
        """For as long as the server works on it: until the client leaves, as a rule."""
        url, headers = self.upstream.url, self._headers(request)
        work = asyncio.create_task(
            Forwarding(url, request, headers, data, send, exchange).run(refused)
        )
        gone = asyncio.create_task(disconnected(request))
        self._forwarding.add(work)
        try:
            await asyncio.wait((work, gone), return_when=asyncio.FIRST_COMPLETED)
            if exchange and exchange.outlives_client:
                await asyncio.wait([work])
            if work.cancelled():
                Outlet.of(request.scope).hang_up()
                return "interrupted", None
            return work.result() if work.done() else ("cancelled", None)
        finally:
            self._forwarding.discard(work)
            work.cancel()
            gone.cancel()

    async def _pass(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        path = scope["path"].removeprefix(self.upstream.prefix)
        self._requests += 1
        try:
            self._check(request, path)
            posted = request.method == "POST"
            if self.recogniser.ollama and posted and path.startswith("/api/blobs/"):
                headers = self._headers(request)
                await Forwarding(self.upstream.url, request, headers, None, send).run()
                return
            data = await read_body(request, MAX_BODY_BYTES)
            if posted and (where := self._destination(path)) and self.follows(request.headers):
                await self._trace(request, where, data, send)
            else:
                await self._forward(request, data, send)
        except Refusal as refusal:
            await refusal.response()(scope, receive, send)
        except (ClientDisconnect, asyncio.CancelledError):  # The second is the server stopping.
            pass
        finally:
            self._requests -= 1

    def _destination(self, path: str) -> Destination | None:
        if not self.recogniser.ollama:
            return destination(path)
        return Destination(path) if path in ollama_requests.ROUTES | VECTOR_ROUTES else None

    def _check(self, request: Request, path: str) -> None:
        if self._guard and access.needs_key(request.method, path):
            self._listen.check(request.headers)
        keyed = self._listen.api_keys or self.upstream.wants_key
        if is_loopback(self.upstream.url.host or "") and not (keyed or self.open_tools):
            access.keep_tools_local(request)
        if self._requests > MAX_REQUESTS:
            raise Refusal(429, f"{MAX_REQUESTS} requests are already open")

    async def _trace(self, request: Request, where: Destination, data: bytes, send: Send) -> None:
        try:
            exchange, body = None, read_request(data)
        except RecursionError:
            raise Refusal(400, "the body is nested too deeply") from None
        listen, ollama, route = self._listen, self.recogniser.ollama, where.route
        asked = traced.Request(
            self.recorder,
            self.upstream,
            route,
            body,
            request.headers,
            self._swapper,
            size=len(data),
            path_model=where.model,
            authorised=(
                listen.authorises(request.headers)
                if listen.api_keys
                else not self.upstream.wants_key
            ),
        )
        with health.guard("proxy"):
            if not ollama or route in VECTOR_ROUTES or ollama_requests.generates(route, body):
                exchange = self.new_exchange(asked)
        async with ollama.serving(body) if ollama else self._swapper.serving(asked.model):
            if exchange is None:
                await self._forward(request, data, send)
            else:
                await self._follow(request, data, send, exchange)

    async def _follow(self, request: Request, data: bytes, send: Send, exchange: Exchange) -> None:
        shape = shape_of(exchange.route, exchange.model, exchange.body)
        if known := self._refusals.of(shape) & exchange.added:
            exchange.withhold(known)
            exchange.note_refusal(known)

        def refused(added: set[str], complaint: bytes) -> None:
            exchange.note_refusal(self._refusals.learn(shape, added, complaint))

        self._active[exchange] = None
        self._admit()
        ending: Ending = ("interrupted", None)  # Unless this task is left to end.
        try:
            ending = await self._forward(request, data, send, exchange, refused)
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
            # Its sockets close a moment before its exit shows whether a hang-up ended it.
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
