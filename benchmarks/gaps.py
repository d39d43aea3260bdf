"""The worst gap in a small stream, while a very large request ends and is viewed beside it.

The model is recurrent, so that 100,000 tokens of prompt take a second. For the long answer its
vocabulary is also cut, so that 32,000 tokens take a few.
"""

import asyncio
import json
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path

import aiohttp
import uvloop

from benchmarks.chats import ROUTE, request, source_code
from benchmarks.processor import seconds_when_idle, with_recorder
from benchmarks.rounds import Rounds, alternate
from benchmarks.table import Row
from benchmarks.tracing import endpoint, full_server
from tests.support import llama_server as real
from tests.support.fast_model import fast_model

ANSWER, PROMPT, SMALL_VOCABULARY = 32_000, 100_000, 2048
ARGUMENTS = "-np", 2, "-c", 262_144, "-b", 512
# Sorting the whole row again and again holds a stream to a GPU's speed on the cut vocabulary.
SLOWLY = {"samplers": ["typ_p"] * 20, "typical_p": 0.99, "min_keep": SMALL_VOCABULARY}
LAST_TOKENS = 500  # The small stream begins this long before the end of the answer.
AFTERMATH_SECONDS = 2  # It goes on for this long, while the large request is stored and exported.


async def _send(session: aiohttp.ClientSession, body: bytes) -> str | None:
    """Gives the trace id, if npast is in front."""
    async with session.post(ROUTE, data=body) as response:
        assert response.status == 200
        async for _ in response.content.iter_any():  # Parsing it would hold up the other stream.
            pass
        return response.headers.get("x-npast-trace-id")


async def _open_in_the_viewer(session: aiohttp.ClientSession, trace_id: str) -> None:
    async with session.get(f"/npast/api/generations/{trace_id}") as response:
        assert response.status == 200
        async for _ in response.content.iter_any():
            pass


async def _listen(session: aiohttp.ClientSession, body: dict, times: list[float]) -> None:
    async with session.post(ROUTE, json=body) as response:
        assert response.status == 200
        async for _ in response.content.iter_any():
            times.append(time.perf_counter())


async def _until_nearly_answered(session: aiohttp.ClientSession, large: asyncio.Task) -> None:
    decoded = 0
    while decoded < ANSWER - LAST_TOKENS:
        assert not large.done(), "the answer ended before the small stream began"
        await asyncio.sleep(0.03)
        async with session.get("/slots") as response:
            busy = [slot for slot in await response.json() if slot["is_processing"]]
        # Until its first token, a slot still has the count of its last request.
        counts = [slot["next_token"][0] for slot in busy]
        decoded = sum(count["n_decoded"] for count in counts if count["has_next_token"])


async def _worst_gap(url: str, pid: int, body: dict) -> float:
    """In milliseconds. It returns when the process is idle again."""
    data, times = json.dumps(body | {"cache_prompt": False}).encode(), []
    small = request(20_000, stream=True)
    connector = aiohttp.TCPConnector(force_close=True)  # llama-server may drop a used one.
    headers = {"content-type": "application/json"}
    async with aiohttp.ClientSession(url, connector=connector, headers=headers) as session:
        if body["max_tokens"] == ANSWER:
            large = asyncio.create_task(_send(session, data))
            await _until_nearly_answered(session, large)
            listening = asyncio.create_task(_listen(session, small | SLOWLY, times))
        else:
            listening = asyncio.create_task(_listen(session, small, times))
            await asyncio.sleep(0.2)
            large = asyncio.create_task(_send(session, data))
        trace_id = await large
        await asyncio.sleep(AFTERMATH_SECONDS)
        if trace_id:
            await _open_in_the_viewer(session, trace_id)
        assert not listening.done(), listening.result()
        times.append(time.perf_counter())  # A gap that is still open counts too.
        listening.cancel()
    await asyncio.to_thread(seconds_when_idle, *with_recorder(pid))
    return max(later - earlier for earlier, later in pairwise(times)) * 1000


def _measure(model: Path, make_body: Callable[[str], dict], count: int) -> Rounds:
    with (
        real.llama_server(model, *ARGUMENTS) as bare,
        full_server("run", "--", *real.command(model, *ARGUMENTS)) as run,
        full_server("proxy", bare.url) as proxy,
    ):
        body = make_body(bare.url)

        def gap(url: str, pid: int, **more: object) -> float:
            return uvloop.run(_worst_gap(url, pid, body | more))

        ways = {
            "run": partial(gap, run.url, run.process.pid),
            "bare": partial(gap, bare.url, bare.pid),
            "proxy": partial(gap, proxy.url, proxy.process.pid),
            "n_probs": partial(gap, bare.url, bare.pid, n_probs=5),
        }
        return alternate(ways, count, warm_up=False)


def _long_prompt(url: str) -> dict:
    return request(8, [{"role": "user", "content": source_code(url, [PROMPT])[0]}])


def rows() -> Iterator[Row]:
    small, whole = fast_model(SMALL_VOCABULARY, recurrent=True), fast_model(recurrent=True)
    for large, model, make_body, count in (
        (f"{PROMPT:,}-token prompt", whole, _long_prompt, 3),
        (f"{ANSWER:,}-token answer", small, lambda _: request(ANSWER), 2),
    ):
        with endpoint():
            rounds = _measure(model, make_body, count)
        for way in ("run", "proxy"):
            detail = f"{rounds.median(way):,.0f} ms, bare {rounds.median('bare'):,.0f} ms"
            if way == "proxy":
                detail += f", bare with `n_probs: 5` {rounds.median('n_probs'):,.0f} ms"
            yield Row(
                f"`{way}`, worst gap in a stream beside a {large} − bare",
                rounds.difference(way, "bare"),
                "ms",
                at_most=5 if way == "run" and model == small else 20,
                detail=detail,
            )
