"""Tokens for each second of processor time, through all of npast and through the plain SDK."""

import time
from collections.abc import Iterator
from contextlib import closing

from msgspec.structs import replace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from prometheus_client import CollectorRegistry

from benchmarks.rounds import alternate
from benchmarks.table import Row
from benchmarks.tracing import assert_no_losses, endpoint, scratch
from npast.assembly import build_recorder
from npast.pipeline.options import Options
from npast.pipeline.recorder import Recorder
from npast.sinks.otel.events import token_event
from tests.support.records import make_generation

SPANS, TOKENS = 20, 512


def _npast(recorder: Recorder) -> float:
    """Findings, metrics, the store, and OTLP up to the receiver's answer."""
    generations = [make_generation(TOKENS) for _ in range(SPANS)]
    start = time.process_time()
    for generation in generations:
        recording = recorder.start(replace(generation, outcome="running", tokens=[]))
        recording.generation.tokens += generation.tokens
        recording.finish()
    recorder.pipeline.flush()
    while _is_busy():  # With the OTLP receiver's answer.
        pass
    return SPANS * TOKENS / (time.process_time() - start)


def _is_busy() -> bool:
    used = time.process_time()
    time.sleep(0.05)
    return time.process_time() - used > 0.002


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


def rows() -> Iterator[Row]:
    with endpoint(), scratch() as folder:
        options = Options(store=folder / "npast.db")
        with closing(build_recorder(options, CollectorRegistry())) as recorder:
            rounds = alternate({"npast": lambda: _npast(recorder), "sdk": _sdk}, 16)
    assert_no_losses()
    yield Row(
        "Tokens per core-second, whole pipeline ÷ plain SDK",
        rounds.ratio("npast", "sdk"),
        at_least=5,
        detail=f"{rounds.median('npast'):,.0f} against {rounds.median('sdk'):,.0f}",
    )
