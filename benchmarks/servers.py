"""Time per token of the real llama-server, as a streaming client sees it."""

import time
from collections.abc import Iterator
from functools import partial

import openai
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.openai import OpenAIInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from benchmarks.models import PROMPT, THREADS
from benchmarks.rounds import alternate
from benchmarks.table import Row
from benchmarks.tracing import endpoint, full_server
from npast.demo.model import demo_model
from tests.support import llama_server as real

TOKENS, ROUNDS = 32, 70
ARGUMENTS = "-t", THREADS, "-tb", THREADS, "-np", 1


def _per_token(client: openai.OpenAI, **more: object) -> float:
    """The first request is not timed, but its export falls in the time of the second."""
    for _ in range(2):
        start = time.perf_counter()
        *_, last = client.chat.completions.create(
            model="demo",
            messages=[{"role": "user", "content": PROMPT}],
            max_tokens=TOKENS,
            seed=1,
            stream=True,
            extra_body={"ignore_eos": True, **more},
        )
    took = time.perf_counter() - start
    assert last.timings["predicted_n"] == TOKENS
    return took * 1000 / TOKENS


def _with_peer(provider: TracerProvider, client: openai.OpenAI) -> float:
    OpenAIInstrumentor().instrument(tracer_provider=provider)
    try:
        return _per_token(client)
    finally:
        OpenAIInstrumentor().uninstrument()


def rows() -> Iterator[Row]:
    with (
        endpoint(),
        real.llama_server(demo_model(), *ARGUMENTS) as bare,
        full_server("run", "--", *real.command(demo_model(), *ARGUMENTS)) as run,
        full_server("proxy", bare.url) as proxy,
    ):
        direct, tapped, proxied = (
            openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")
            for server in (bare, run, proxy)
        )
        provider, peer_spans = TracerProvider(), InMemorySpanExporter()
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        provider.add_span_processor(SimpleSpanProcessor(peer_spans))
        ways = {
            "peer": partial(_with_peer, provider, direct),
            "bare": partial(_per_token, direct),
            "run": partial(_per_token, tapped),
            "n_probs": partial(_per_token, direct, n_probs=5),
            "proxy": partial(_per_token, proxied),
        }
        rounds = alternate(ways, ROUNDS)
        provider.shutdown()
        assert run.newest().capture == "engine"

    bare_ms = f"bare {rounds.median('bare'):.1f} ms a token"
    yield Row("`npast run` ÷ bare", rounds.ratio("run", "bare"), at_most=1.05, detail=bare_ms)
    yield Row("`npast proxy` ÷ `n_probs: 5`", rounds.ratio("proxy", "n_probs"), at_most=1.05)
    yield Row("Without npast: `n_probs: 5` ÷ bare", rounds.ratio("n_probs", "bare"))
    span = peer_spans.get_finished_spans()[-1]
    with_data = sum(bool(event.attributes) for event in span.events)
    yield Row(
        "Without npast: OpenLLMetry ÷ bare",
        rounds.ratio("peer", "bare"),
        detail=f"its span has {len(span.events)} events, {with_data} with attributes",
    )
