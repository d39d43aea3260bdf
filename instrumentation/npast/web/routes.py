"""The routes that every tracing server adds to its own: `/metrics` and the viewer."""

from collections.abc import Awaitable, Callable, Iterable

from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.exposition import choose_encoder
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from npast.pipeline.options import Options
from npast.web.listen import Listen
from npast.web.viewer import viewer_routes

TRACE_HEADER = "x-npast-trace-id"

MoreMetrics = Callable[[Request], Awaitable[Iterable[Metric]]]


def server_registry() -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    return registry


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


def own_routes(
    registry: CollectorRegistry,
    options: Options,
    listen: Listen,
    more: MoreMetrics | None = None,
    prefix: str = "",
) -> list[BaseRoute]:
    return [metrics_route(registry, more), *viewer_routes(options.store, listen, prefix=prefix)]
