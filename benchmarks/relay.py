"""The least that a proxy in Python can do: `python -m benchmarks.relay PORT UPSTREAM_PORT`."""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uvloop

from tests.support.processes import Process, free_port, running


class _End(asyncio.Protocol):
    """One of the two connections. It copies what it gets to the other."""

    def __init__(self, other: asyncio.Transport) -> None:
        self.other = other

    def data_received(self, data: bytes) -> None:
        self.other.write(data)

    def connection_lost(self, _: Exception | None) -> None:
        self.other.close()


class _Client(_End):
    def __init__(self, upstream_port: int) -> None:
        self._port = upstream_port
        self._early = b""

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.other = self  # Until the upstream answers.
        self._connecting = asyncio.create_task(self._connect(transport))

    def write(self, data: bytes) -> None:
        self._early += data

    def close(self) -> None:
        self._connecting.cancel()

    async def _connect(self, client: asyncio.Transport) -> None:
        connect = asyncio.get_running_loop().create_connection
        self.other, _ = await connect(lambda: _End(client), "127.0.0.1", self._port)
        self.other.write(self._early)


async def _serve(port: int, upstream_port: int) -> None:
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: _Client(upstream_port), "127.0.0.1", port)
    await server.serve_forever()


@contextmanager
def relay(upstream_url: str) -> Iterator[Process]:
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", __name__, port, upstream_url.rpartition(":")[2]]
    with running(command, f"{url}/health", cwd=Path(__file__).parents[1]) as process:
        process.url = url
        yield process


if __name__ == "__main__":
    uvloop.run(_serve(*map(int, sys.argv[1:])))
