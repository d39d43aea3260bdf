"""`npast ui`"""

from pathlib import Path

import click

from npast.cli.flags import db_flag, listen_flags
from npast.store import Store
from npast.web.listen import Listen


@click.command("ui")
@listen_flags(port=8090)
@db_flag
def command(db: Path, listen: Listen) -> None:
    """Serve the viewer alone, on what any process has stored."""
    from prometheus_client import CollectorRegistry, ProcessCollector
    from starlette.responses import JSONResponse, RedirectResponse
    from starlette.routing import Route, Router

    from npast.web.routes import metrics_route
    from npast.web.server import Server, announce
    from npast.web.viewer import viewer_routes

    Store(db).count()  # A file that is no store is an error now.
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    routes = [
        Route("/", RedirectResponse("/npast/")),
        Route("/health", JSONResponse({"status": "ok"})),
        metrics_route(registry),
        *viewer_routes(db, listen, generates=False),
    ]
    with listen.bind() as bound:
        announce(bound)
        Server(Router(routes)).run([bound])
