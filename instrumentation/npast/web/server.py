"""Run an ASGI application until it is told to stop."""

import asyncio
import gc
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click
import uvicorn
from starlette.types import ASGIApp

from npast.errors import UserError
from npast.web.connection import Connection
from npast.web.listen import address_of

GRACE_SECONDS = 5


class Server(uvicorn.Server):
    """Uvicorn, except that a stop signal makes `run` return, so that telemetry can be flushed."""

    def __init__(
        self,
        app: ASGIApp,
        end_requests: Callable[[], None] | None = None,
        own_signals: bool = True,
        **settings: Any,
    ) -> None:
        """On a stop, requests get `GRACE_SECONDS` to finish before `end_requests` is called."""
        self._end_requests = end_requests
        self._stops = (signal.SIGINT, signal.SIGTERM) if own_signals else ()
        config = uvicorn.Config(
            app,
            log_level="warning",
            access_log=False,
            # A proxied response has the upstream's own.
            server_header=False,
            date_header=False,
            http=Connection,
            ws="none",
            proxy_headers=False,  # The viewer must know who is really at the other end.
            timeout_graceful_shutdown=GRACE_SECONDS + 2,
            **settings,
        )
        try:
            config.load()
        except OSError as error:
            raise UserError(f"cannot use the TLS key and certificate: {error}") from None
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        # A full collection would otherwise walk every imported module, and stall all streams.
        gc.freeze()
        # A chunk needs the GIL several times, and by default each wait for it can take 5 ms.
        sys.setswitchinterval(0.001)
        await super().startup(sockets)

    async def main_loop(self) -> None:
        """Uvicorn's own wakes ten times a second, to renew a date that npast does not send."""
        while not self.should_exit:  # noqa: ASYNC110 (A signal handler sets it.)
            await asyncio.sleep(0.25)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if self._end_requests:
            asyncio.get_running_loop().call_later(GRACE_SECONDS, self._end_requests)
        await super().shutdown(sockets)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        # Uvicorn's own raises the signal again once it has stopped, which kills the process.
        previous = [signal.signal(number, self.handle_exit) for number in self._stops]
        try:
            yield
        finally:
            for number, handler in zip(self._stops, previous, strict=True):
                signal.signal(number, handler)


def announce(server: socket.socket, secure: bool = False) -> None:
    address = address_of(server).replace("http:", "https:" if secure else "http:")
    click.echo(f"npast: listening on {address}, viewer at {address}/npast/", err=True)
