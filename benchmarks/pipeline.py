"""Tokens for each second of processor time, through all of npast and through the plain SDK."""

import random
import time
from array import array
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import SpanLimits, TracerProvider

from benchmarks.rounds import alternate
from benchmarks.table import Row
from benchmarks.tracing import drain, endpoint, full_recorder
from npast.pipeline.options import SpanPrompt
from npast.pipeline.recorder import Recorder
from npast.record import Piece, Pieces, Prompt
from npast.sinks.otel.events import token_event
from npast.sinks.otel.span_tree import Budget, SpanTree
from tests.support.records import make_generation

SPANS, TOKENS = 20, 512
PROMPT, NEW, DISTINCT = 47_000, 500, 6000


def _npast(recorder: Recorder) -> float:
    """Findings, metrics, the store, and OTLP up to the receiver's answer."""
    generations = [make_generation(TOKENS) for _ in range(SPANS)]
    start = time.process_time()
    for generation in generations:
        recording = recorder.start(replace(generation, outcome="running", tokens=[]))
        recording.generation.tokens += generation.tokens
        recording.finish()
    drain(recorder)
    return SPANS * TOKENS / (time.process_time() - start)


def _sdk() -> float:
    """Only adding the same events, and encoding them."""
    tracer = TracerProvider(span_limits=SpanLimits(max_events=TOKENS)).get_tracer("plain")
    events = [token_event(t, 0).attributes for t in make_generation(TOKENS).tokens]
    start = time.process_time()
    for _ in range(SPANS):
        with tracer.start_span("plain") as span:
            for attributes in events:
                span.add_event("token", attributes)
        encode_spans([span]).SerializeToString()
    return SPANS * TOKENS / (time.process_time() - start)


def _encoding_ms(extent: SpanPrompt) -> float:
    """Of a turn, after the one before it."""
    codes = array("i", random.choices(range(DISTINCT), k=PROMPT))
    for count in (PROMPT - NEW, PROMPT):
        # A table for each turn, as under `proxy`. A shared one is quicker.
        pieces = Pieces(codes, {id: Piece(id=id, text=f" {id:x}") for id in range(DISTINCT)})
        turn = make_generation(24, prompt=Prompt(cached=count - NEW, tokens=pieces[:count]))
        start = time.process_time()
        SpanTree(turn, extent, Budget())
    return (time.process_time() - start) * 1000


def rows() -> Iterator[Row]:
    with endpoint(), full_recorder() as recorder:
        rounds = alternate({"npast": lambda: _npast(recorder), "sdk": _sdk}, 16)
    yield Row(
        "Tokens per core-second, whole pipeline ÷ plain SDK",
        rounds.ratio("npast", "sdk"),
        at_least=5,
        detail=f"{rounds.median('npast'):,.0f} against {rounds.median('sdk'):,.0f}",
    )

    rounds = alternate({e: partial(_encoding_ms, e) for e in ("new", "full")}, 16)
    for extent, samples in rounds.items():
        yield Row(
            f"Encoding the events of an agent's turn, `--span-prompt {extent}`",
            samples,
            "ms",
            detail=f"{NEW} new tokens in a prompt of {PROMPT:,}",
        )
