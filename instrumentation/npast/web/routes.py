"""The routes that every tracing server adds to its own: `/metrics` and the viewer."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager

from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.exposition import choose_encoder
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp

from npast.processes.host import Host
from npast.web.listen import Listen
from npast.web.remote_routes import serve_routes
from npast.web.viewer import viewer_routes

MoreMetrics = Callable[[Request], Awaitable[Iterable[Metric]]]


class _BothProcesses(ProcessCollector):
    """The `process_*` series of the recorder process and its parent together."""

    def collect(self) -> Iterable[Metric]:
        own = {family.name: family for family in super().collect()}
        for family in ProcessCollector(pid=os.getppid, registry=None).collect():
            if family.name in own and not family.name.endswith("start_time_seconds"):
                [sample], [other] = family.samples, own[family.name].samples
                family.samples = [sample._replace(value=sample.value + other.value)]
            yield family


class _Joined:
    def __init__(self, registry: CollectorRegistry, more: Iterable[Metric]) -> None:
        self._registry = registry
        self._more = more

    def collect(self) -> Iterable[Metric]:
        own = list(self._registry.collect())
        names = {metric.name for metric in own}
        return own + [metric for metric in self._more if metric.name not in names]


def metrics_route(registry: CollectorRegistry, more: MoreMetrics | None = None) -> Route:
    """`more` adds series of another server to a scrape. It must not raise."""

    async def metrics(request: Request) -> Response:
        # Only OpenMetrics carries exemplars, and Prometheus asks for it.
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        joined = _Joined(registry, await more(request) if more else ())
        body = await run_in_threadpool(encode, joined)
        return Response(body, headers={"content-type": content_type})

    return Route("/metrics", metrics)


@asynccontextmanager
async def own_routes(
    host: Host,
    listen: Listen,
    more: MoreMetrics | None = None,
    prefix: str = "",
    guard: Callable[[ASGIApp], ASGIApp] | None = None,
) -> AsyncIterator[None]:
    """The recorder process's service for them."""
    _BothProcesses(registry=host.registry)
    viewer = viewer_routes(host.options.store, listen, prefix=prefix)
    router = Router([metrics_route(host.registry, more), *viewer], redirect_slashes=False)
    serve_routes(host, guard(router) if guard else router)
    yield
