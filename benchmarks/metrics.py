"""Processor time of the metrics sink for each token."""

import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry

from benchmarks.table import Row
from npast.sinks.metrics.sink import MetricsSink
from tests.support.records import make_generation

ANSWERS, TOKENS = 50, 1000


def _microseconds(sink: MetricsSink, batch: int) -> float:
    generation = make_generation(TOKENS)
    batches = [generation.tokens[at : at + batch] for at in range(0, TOKENS, batch)]
    start = time.thread_time()
    for _ in range(ANSWERS):
        sink.start(generation)
        for tokens in batches:
            sink.progress(generation, tokens)
        sink.finish(generation)
    return (time.thread_time() - start) * 1e6 / (ANSWERS * TOKENS)


def rows() -> Iterator[Row]:
    sink = MetricsSink(CollectorRegistry())
    for speed in (50, 200):
        samples = [_microseconds(sink, speed // 5) for _ in range(15)]  # Five batches a second.
        yield Row(f"Metrics, for a token at {speed} a second", samples, "µs", at_most=1)
