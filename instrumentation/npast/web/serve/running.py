"""Put a server together, and take it down in the order that loses no telemetry."""

import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import click

from npast.assembly import build_recorder
from npast.errors import need_extra
from npast.pipeline.options import Options
from npast.web.listen import Listen
from npast.web.routes import server_registry
from npast.web.server import Server


@contextmanager
def serving(
    model: str, options: Options, listen: Listen, max_waiting: int = 256, **settings: Any
) -> Iterator[tuple[Server, socket.socket]]:
    """A server with its model loaded, ready for `server.run([socket])`."""
    need_extra("llama", "llama_cpp", "sse_starlette", "huggingface_hub", "gguf")
    from npast.web.serve.app import create_app
    from npast.web.serve.engine import Engine
    from npast.web.serve.models import find_model

    registry = server_registry()
    with (
        listen.bind() as bound,
        closing(build_recorder(options, registry)) as recorder,
        closing(Engine(find_model(model), recorder, max_waiting, **settings)) as engine,
    ):
        click.echo(f"npast: {engine.describe()}", err=True)
        app = create_app(engine, registry, options, listen)
        yield Server(app, end_requests=engine.interrupt_all), bound
