"""Run an ASGI application until it is told to stop."""

import asyncio
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click
import uvicorn
from starlette.types import ASGIApp

from npast.web.listen import address_of

GRACE_SECONDS = 5


class Server(uvicorn.Server):
    """Uvicorn, except that a stop signal makes `run` return, so that telemetry can be flushed."""

    def __init__(
        self, app: ASGIApp, end_requests: Callable[[], None] | None = None, **settings: Any
    ) -> None:
        """On a stop, requests get `GRACE_SECONDS` to finish before `end_requests` is called."""
        self._end_requests = end_requests
        config = uvicorn.Config(
            app,
            log_level="warning",
            access_log=False,
            timeout_graceful_shutdown=GRACE_SECONDS + 2,
            **settings,
        )
        super().__init__(config)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if self._end_requests:
            asyncio.get_running_loop().call_later(GRACE_SECONDS, self._end_requests)
        await super().shutdown(sockets)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        # Uvicorn's own raises the signal again once it has stopped, which kills the process.
        stops = (signal.SIGINT, signal.SIGTERM)
        previous = [signal.signal(number, self.handle_exit) for number in stops]
        try:
            yield
        finally:
            for number, handler in zip(stops, previous, strict=True):
                signal.signal(number, handler)


def announce(server: socket.socket) -> None:
    address = address_of(server)
    click.echo(f"npast: listening on {address}, viewer at {address}/npast/", err=True)
