"""The recorder process's side of `run` and `proxy`."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from functools import partial

from prometheus_client import Metric
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from npast.pipeline.messages import Whole
from npast.processes.host import Host
from npast.record import PastFailure
from npast.sources.http.client import Response
from npast.sources.http.front import Front
from npast.sources.http.messages import (
    Answered,
    Backend,
    ChildEnded,
    ChildStarted,
    Closed,
    Copied,
    GuardedQuestion,
    Opened,
    Printed,
    RunsSoFar,
    Stopping,
)
from npast.sources.http.upstream import Upstream
from npast.sources.live_runs.runs import LiveRuns
from npast.sources.tap.ring import Ring, say_over_http
from npast.sources.tap.tap import Tap
from npast.sources.traffic import Traffic
from npast.store.runs import recent_failures
from npast.web.bodies import Refusal
from npast.web.listen import Listen
from npast.web.proxy import access
from npast.web.routes import own_routes
from npast.web.viewer.guard import KEY_CHECKED


@asynccontextmanager
async def record_traffic(
    host: Host, backend: Backend, listen: Listen, kept: list[bytes]
) -> AsyncIterator[None]:
    """`kept` has the last `RunsSoFar` of an earlier recorder process, if there was one."""

    def started(command: ChildStarted) -> None:
        runs.started(command)
        if store := host.options.store:
            for run in recent_failures(store, command.words):
                host.pipeline.send(Whole(PastFailure(run)), 1)

    async def ask_guarded(call: GuardedQuestion) -> Response | None:
        asked = host.channel.call(call, len(call.question.body))
        response: Response | None = await asyncio.wrap_future(asked)
        return response

    def authorises(headers: Mapping[str, str]) -> bool:
        return listen.authorises(headers) if listen.api_keys else not front.upstream.wants_key

    def ended() -> None:
        host.ended += 1

    async def upstream_metrics(request: Request) -> Iterable[Metric]:
        return await front.metrics(Headers(raw=access.request_headers(request, backend.url)))

    front = Front(backend, ask_guarded)
    rings = [Ring.of_process(os.getppid(), files) for files in backend.rings]
    tap = Tap(rings, host.recorder, say_over_http)
    runs = LiveRuns(
        host.recorder,
        backend.may_swap,
        kept[0] if kept else None,
        lambda state: host.channel.send(RunsSoFar(state), len(state)),
    )
    traffic = Traffic(front, tap, runs, host.recorder, authorises, ended, host.channel.send)
    host.handle(Opened, traffic.opened)
    host.handle(Answered, traffic.answered)
    host.handle(Copied, traffic.copied)
    host.handle(Closed, traffic.closed)
    host.handle(Stopping, traffic.stopping)
    host.handle(ChildStarted, started)
    host.handle(Printed, runs.printed)
    host.handle(ChildEnded, traffic.child_ended)
    guard = None if listen.api_keys else partial(_ServersKey, front.upstream)
    async with own_routes(host, listen, upstream_metrics, backend.prefix, guard):
        yield
        await traffic.close()


class _ServersKey:
    """The server may want a key that npast was not told, as from a script or its own settings.
    The viewer shows that server's prompts, so it takes only keys that the server takes."""

    def __init__(self, upstream: Upstream, app: ASGIApp) -> None:
        self._app = app
        self._upstream = upstream

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app, upstream, path = self._app, self._upstream, scope.get("path", "")
        keyed = upstream.wants_key
        if keyed and path.startswith("/npast/api/"):
            if await upstream.takes_key({}):  # It was started again, without one.
                keyed = upstream.wants_key = False
            elif not await upstream.takes_key(Headers(scope=scope)):
                app = Refusal(401, "this needs the server's API key, and that server up").response()
        await app({**scope, KEY_CHECKED: keyed}, receive, send)
