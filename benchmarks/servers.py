"""Time for a token of the fast model as an `openai` client sees it: the proxy, and its peers."""

import time
from collections.abc import Iterator
from functools import partial

import openai
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.openai import OpenAIInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from benchmarks.chats import request
from benchmarks.rounds import alternate
from benchmarks.run_engine import ARGUMENTS
from benchmarks.table import Row
from benchmarks.tracing import endpoint, full_server
from tests.support import llama_server as real
from tests.support.fast_model import fast_model

TOKENS, ROUNDS = 32, 25


def _per_token(client: openai.OpenAI, **more: object) -> float:
    """The first request is not timed, but its export falls in the time of the second."""
    for _ in range(2):
        start = time.perf_counter()
        *_, last = client.chat.completions.create(
            model="fast", messages=[], stream=True, extra_body=request(TOKENS, **more)
        )
    took = time.perf_counter() - start
    assert last.timings["predicted_n"] == TOKENS
    return took * 1e6 / TOKENS


def _with_peer(provider: TracerProvider, client: openai.OpenAI) -> float:
    OpenAIInstrumentor().instrument(tracer_provider=provider)
    try:
        return _per_token(client)
    finally:
        OpenAIInstrumentor().uninstrument()


def rows() -> Iterator[Row]:
    with (
        endpoint(),
        real.llama_server(fast_model(), *ARGUMENTS) as bare,
        full_server("proxy", bare.url) as proxy,
        full_server("proxy", bare.url, "--no-probs") as plain_proxy,
    ):
        direct, proxied, without_probs = (
            openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")
            for server in (bare, proxy, plain_proxy)
        )
        provider, peer_spans = TracerProvider(), InMemorySpanExporter()
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        provider.add_span_processor(SimpleSpanProcessor(peer_spans))
        ways = {
            "peer": partial(_with_peer, provider, direct),
            "bare": partial(_per_token, direct),
            "n_probs": partial(_per_token, direct, n_probs=5),
            "proxy": partial(_per_token, proxied),
            "no_probs": partial(_per_token, without_probs),
        }
        rounds = alternate(ways, ROUNDS)
        provider.shutdown()

    def beside(way: str, other: str) -> str:
        return f"{rounds.median(way):,.0f} µs against {rounds.median(other):,.0f} µs"

    yield Row(
        "`proxy`, time for a token ÷ bare",
        rounds.ratio("proxy", "bare"),
        detail=beside("proxy", "bare"),
    )
    yield Row(
        "`proxy --no-probs`, time for a token ÷ bare",
        rounds.ratio("no_probs", "bare"),
        detail=beside("no_probs", "bare"),
    )
    yield Row(
        "Without npast: `n_probs: 5` ÷ bare",
        rounds.ratio("n_probs", "bare"),
        detail=beside("n_probs", "bare"),
    )
    events = peer_spans.get_finished_spans()[-1].events
    with_data = sum(bool(event.attributes) for event in events)
    yield Row(
        "Without npast: OpenLLMetry ÷ bare",
        rounds.ratio("peer", "bare"),
        detail=f"{beside('peer', 'bare')}; {len(events)} events, {with_data} with attributes",
    )
