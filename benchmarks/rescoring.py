"""Rescore the demo model's answers under its own quantisation and two coarser ones."""

import asyncio
import time
from collections.abc import Iterator

from benchmarks.table import Row
from benchmarks.tracing import scratch
from npast.analysis.drift import drift
from npast.demo.model import demo_model
from npast.experiments.rescore import rescore
from npast.experiments.target import connect
from npast.record import Generation
from npast.sources.http.urls import parse_url
from tests.support import llama_server as real
from tests.support.quantised import quantised
from tests.support.servers import npast_server

PROMPTS = ("Once upon a time", "def merge_sort(items):", "The causes of the French Revolution")
TOKENS = 100


async def _rescored(url: str, origins: list[Generation]) -> list[Generation]:
    async with connect(parse_url(url)) as target:
        return [await rescore(target, origin, lambda: None) for origin in origins]


def rows() -> Iterator[Row]:
    model, body = demo_model(), {"n_predict": TOKENS, "seed": 1, "ignore_eos": True}
    with scratch() as folder:
        with npast_server("run", "--", *real.command(model), db=folder / "npast.db") as server:
            answers = (server.call("/completion", body | {"prompt": text}) for text in PROMPTS)
            origins = list(map(server.record, answers))
        for name in ("Q8_0", "Q4_0", "Q2_K"):
            path = model if name == "Q8_0" else quantised(model, name, folder)
            with real.llama_server(path) as other:
                start = time.perf_counter()
                rescored = asyncio.run(_rescored(other.url, origins))
                took = time.perf_counter() - start
            found = drift(zip(origins, rescored, strict=True))
            yield Row(
                f"Perplexity of Q8_0's answers under {name} ÷ their own",
                [found.perplexity_ratio],
                detail=f"the favourite agrees at {found.agreement:.0%} of {found.tokens} tokens, "
                f"{took / found.tokens * 1000:.0f} ms each",
            )
