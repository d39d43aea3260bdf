"""The relay: it forwards each request, and copies those that generate to the recorder process."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.routing import Router
from starlette.types import Receive, Scope, Send

from npast.pipeline.options import Options
from npast.processes.channel import no_result
from npast.processes.messages import Service
from npast.processes.supervisor import Supervisor
from npast.protocol.derived import is_step
from npast.protocol.json_access import Json, string
from npast.protocol.llama_server.requests import Additions, read_request
from npast.protocol.routes import Destination
from npast.sources.http.messages import (
    Backend,
    ChildEnded,
    ChildStarted,
    GuardedQuestion,
    Opened,
    RunsSoFar,
    Stopping,
)
from npast.sources.http.ollama.server import ollama_version
from npast.sources.http.upstream import Upstream
from npast.web.bodies import Refusal, disconnected, read_body
from npast.web.connection import Outlet
from npast.web.listen import Listen, is_loopback
from npast.web.proxy import access
from npast.web.proxy.changes import Refusals, RequestChanges, shape_of
from npast.web.proxy.forward import STREAM_ENDED, Ending, Forwarding
from npast.web.proxy.scrapes import Scrapes
from npast.web.proxy.servers import LlamaServer, OllamaServer
from npast.web.proxy.swap_guard import SwapGuard
from npast.web.proxy.tee import Copy, Tee
from npast.web.remote_routes import RemoteRoutes, is_own_path

MAX_BODY_BYTES = 100_000_000  # Room for images and audio.
MAX_REQUESTS = 1024
_CLOSE_SECONDS = 10
_RESUMABLE = (
    "With X-Conversation-Id, the client may resume this stream at a byte of the server's own "
    "copy, so npast could not ask for probabilities. `npast run` has them."
)


class Relay:
    """An ASGI application. Making one starts its recorder process, and `close` ends that.

    With `checks_keys` it checks `listen`'s keys itself, rather than leave that to the server. With
    `open_tools` the user lets the network use the server's tools without a key.
    """

    def __init__(
        self,
        backend: Backend,
        options: Options,
        listen: Listen,
        *,
        checks_keys: bool = True,
        open_tools: bool = False,
    ) -> None:
        self._backend, self._listen = backend, listen
        self._checks_keys, self._open_tools = checks_keys, open_tools
        self._probs = max(options.top_k, 1) if options.probs else 0
        self._server = LlamaServer(backend)
        self._is_recognised = self._stopping = False
        self._refusals = Refusals()
        self._swap_guard = SwapGuard(backend.url)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._forwarding: set[asyncio.Task[Ending]] = set()
        self._requests = 0
        self._lifespan = Router(lifespan=self._life).lifespan
        supervisor = self._supervisor = Supervisor(options)
        self._own_routes, self._tee = RemoteRoutes(supervisor), Tee(supervisor)
        supervisor.handle(GuardedQuestion, self._ask_guarded)
        self.printed, self._scrapes = self._tee.printed, Scrapes()
        kept: list[bytes] = []  # Each recorder process gets it as it is then.

        def keep(runs: RunsSoFar) -> None:
            kept[:] = [runs.state]

        supervisor.handle(RunsSoFar, keep)
        supervisor.start(Service("npast.web.proxy.service:record_traffic", (backend, listen, kept)))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._lifespan(scope, receive, send)
            return
        request = Request(scope, receive)
        try:
            await self._recognise()
            if is_own_path(scope["path"]):
                await self._server.check_own_route(request)
                if scope["path"] == "/metrics":
                    self._scrapes.note()
                await self._own_routes(scope, receive, send)
            else:
                await self._pass(request, send)
        except Refusal as refusal:
            await refusal.response()(scope, receive, send)
        except (ClientDisconnect, asyncio.CancelledError):  # The second is the server stopping.
            pass

    def stop(self, grace_seconds: float | None = None) -> None:
        """From now on, an answer that is left unfinished is nobody's fault. Requests that are
        still open after `grace_seconds` are ended. A signal handler or any thread may call it."""
        self._stopping = True
        self._tee.tell(Stopping())
        if grace_seconds is not None and (loop := self._loop):
            loop.call_soon_threadsafe(loop.call_later, grace_seconds, self.end_requests)

    def end_requests(self) -> None:
        for task in self._forwarding:
            task.cancel()

    def child_started(self, started: ChildStarted) -> None:
        self._supervisor.channel.send(started)

    def child_ended(self, ended: ChildEnded) -> None:
        """After a failure it waits for Prometheus, if that is about to come."""
        self._tee.tell(ended)
        if ended.code:
            self._scrapes.wait_for_next(gives_up=lambda: self._stopping)

    def close(self) -> None:
        self._supervisor.close(_CLOSE_SECONDS)

    @asynccontextmanager
    async def _life(self, _: object) -> AsyncIterator[None]:
        self._loop = asyncio.get_running_loop()
        ticking = asyncio.create_task(self._tee.keep_ticking())
        yield
        self._loop = None
        ticking.cancel()

    async def _recognise(self) -> None:
        """As a rule the recorder process has found out before the first request."""
        if self._is_recognised:
            return
        backend, version = self._backend, self._tee.advice.ollama
        if version is None:
            version = await ollama_version(Upstream(backend.url, backend.key, backend.prefix))
        if version:
            self._server = OllamaServer(backend, version, self._listen)
        self._is_recognised |= version is not None

    async def _pass(self, request: Request, send: Send) -> None:
        path, server = request.scope["path"].removeprefix(self._backend.prefix), self._server
        self._requests += 1
        try:
            self._check(request, path)
            if server.is_upload(request, path):
                await Forwarding(
                    self._backend.url, request, server.headers(request), None, send
                ).run()
                return
            data = await read_body(request, MAX_BODY_BYTES)
            if request.method == "POST" and (where := server.dialect.destination(path)):
                await self._trace(request, where, data, send)
            else:
                await self._forward(request, data, send)
        finally:
            self._requests -= 1

    def _check(self, request: Request, path: str) -> None:
        if self._checks_keys and access.needs_key(request.method, path):
            self._listen.check(request.headers)
        keyed = self._listen.api_keys or self._tee.advice.wants_key
        if is_loopback(self._backend.url.host or "") and not (keyed or self._open_tools):
            access.keep_tools_local(request)
        if self._requests > MAX_REQUESTS:
            raise Refusal(429, f"{MAX_REQUESTS} requests are already open")

    async def _trace(self, request: Request, where: Destination, data: bytes, send: Send) -> None:
        try:
            body = read_request(data)
        except RecursionError:
            raise Refusal(400, "the body is nested too deeply") from None
        dialect, model = self._server.dialect, where.model or string(body.get("model"))
        async with self._swap_guard.request(dialect.load_key(model, body)):
            copy = self._open_copy(request, where, data, body, dialect.model_key(model))
            ending: Ending = ("interrupted", None)  # Unless this task is left to end.
            try:
                ending = await self._forward(request, data, send, copy, dialect.model_key(model))
            finally:
                stopped = self._stopping and ending[0] == "cancelled"
                if copy:
                    self._tee.close(copy, "interrupted" if stopped else ending[0], ending[1])

    def _open_copy(
        self, request: Request, where: Destination, data: bytes, body: Json, model: str
    ) -> Copy | None:
        server, tee, route = self._server, self._tee, where.route
        has_tap = not tee.advice.tap_failed and server.has_tap(tee.advice)
        tapped = has_tap and model not in tee.advice.untapped_models
        # A rescoring's step is not recorded, but must claim its token, or that would be a stray.
        is_wanted = not is_step(request.headers) or (tapped and server.passes_tags)
        if not (is_wanted and server.dialect.uses_its_model(route, body)):
            return None
        # The tag is random, so that no client can give another's.
        tag = 1 + secrets.randbelow(2**32 - 1) if has_tap and server.passes_tags else None
        additions = server.dialect.additions(route, body, self._probs, tapped)
        changes = RequestChanges(additions, tag, shape_of(route, model, body), self._refusals)
        if additions and self._outlives_client(request, model) is not False:
            changes.additions = Additions()
            changes.notes.append(_RESUMABLE)
        changes.withhold_refused()
        opened = Opened(
            next(tee.numbers),
            time.monotonic_ns(),
            server.ollama_version,
            where,
            request.scope["headers"],
            data,
            None
            if is_step(request.headers)
            else tee.open_span(server.dialect, route, request.headers),
            changes.tag,
            tapped,
        )
        return tee.open(opened, changes)

    def _outlives_client(self, request: Request, model: str) -> bool | None:
        """Whether the server goes on after a disconnect, and keeps the stream for a return."""
        if not request.headers.get("x-conversation-id"):
            return False
        return self._server.resumes(self._tee.advice, model)

    async def _forward(
        self, request: Request, data: bytes, send: Send, copy: Copy | None = None, model: str = ""
    ) -> Ending:
        """For as long as the server works on it: until the client leaves, as a rule."""
        headers = self._server.headers(request)
        forwarding = Forwarding(self._backend.url, request, headers, data, send, copy)
        work = asyncio.create_task(forwarding.run())
        gone = asyncio.create_task(disconnected(request))
        self._forwarding.add(work)
        try:
            await asyncio.wait((work, gone), return_when=asyncio.FIRST_COMPLETED)
            if outlives := copy and self._outlives_client(request, model):
                await asyncio.wait([work])
            if work.cancelled():
                Outlet.of(request.scope).hang_up()
                return "interrupted", None
            # `DELETE /v1/stream` ends a stream that outlives its client, and leaves it unfinished.
            if not work.done() or (outlives and work.result() == STREAM_ENDED):
                return "cancelled", None
            return work.result()
        finally:
            self._forwarding.discard(work)
            work.cancel()
            gone.cancel()

    def _ask_guarded(self, call: GuardedQuestion) -> Future[Any]:
        loop = self._loop
        return (
            asyncio.run_coroutine_threadsafe(self._swap_guard.ask(call), loop)
            if loop
            else no_result()
        )
