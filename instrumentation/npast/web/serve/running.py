"""Put a server together, and take it down in the order that loses no telemetry."""

import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import click

from npast.errors import need_extra
from npast.pipeline.options import Options
from npast.processes.messages import Service
from npast.processes.remote import remote_recorder
from npast.processes.supervisor import Supervisor
from npast.web.listen import Listen
from npast.web.remote_routes import RemoteRoutes
from npast.web.server import Server


@contextmanager
def serving(
    model: str, options: Options, listen: Listen, max_waiting: int = 256, **settings: Any
) -> Iterator[tuple[Server, socket.socket]]:
    """A server with its model loaded, ready for `server.run([socket])`."""
    need_extra("llama", "llama_cpp", "sse_starlette", "huggingface_hub", "gguf")
    from npast.web.serve.app import create_app
    from npast.web.serve.engine import ServedModel
    from npast.web.serve.models import find_model

    supervisor = Supervisor(options)
    own_routes, service = (
        RemoteRoutes(supervisor),
        Service("npast.web.routes:own_routes", (listen,)),
    )
    with (
        listen.bind() as bound,
        closing(remote_recorder(supervisor, options, services=(service,))) as recorder,
        closing(ServedModel(find_model(model), recorder, max_waiting, **settings)) as engine,
    ):
        click.echo(f"npast: {engine.describe()}", err=True)
        app = create_app(engine, own_routes, listen)
        yield Server(app, end_requests=engine.interrupt_all), bound
