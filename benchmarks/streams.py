"""A client of the fake upstream, directly or through the proxy."""

import asyncio
import re
import time

import aiohttp
import uvloop

_SENT = re.compile(rb'"sent_ns":(\d+)')


def stream(url: str, streams: int, requests: int = 1, spread: float = 0, **body) -> list[float]:
    """The milliseconds that each chunk took to arrive. Streams begin over `spread` seconds."""
    delays: list[float] = []

    async def client(session: aiohttp.ClientSession, number: int) -> None:
        await asyncio.sleep(spread * number / streams)
        for _ in range(requests):
            request = {"prompt": "a", "stream": True} | body
            async with session.post(f"{url}/completion", json=request) as response:
                async for line in response.content:
                    if sent := _SENT.search(line):
                        delays.append((time.monotonic_ns() - int(sent[1])) / 1e6)

    async def clients() -> None:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            await asyncio.gather(*(client(session, number) for number in range(streams)))

    uvloop.run(clients())
    assert len(delays) == streams * requests * body["n_predict"]
    return delays
