"""Spans under the application's own tracer provider."""

import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider, sampling
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from npast.assembly import build_recorder
from npast.pipeline import health
from npast.pipeline.options import Options
from tests.support.records import make_generation


def in_memory(processor=SimpleSpanProcessor, **settings):
    provider, exporter = TracerProvider(shutdown_on_exit=False, **settings), InMemorySpanExporter()
    provider.add_span_processor(processor(exporter))
    return provider, exporter.get_finished_spans


def indices(span):
    return [event.attributes["token.index"] for event in span.events if event.name == "token"]


def call(recorder, tokens):
    """What the in-process source does."""
    recording = recorder.start(make_generation(tokens))
    recording.finish()
    recording.wait_for_span()


def test_batches_stay_within_what_a_receiver_takes_and_no_token_is_lost(send, otlp):
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    sizes = [3000, 200, 17_000, 3000, 200]
    send(*map(make_generation, sizes), tracer_provider=provider)
    provider.shutdown()
    traces = {}
    for span in otlp.spans:
        traces.setdefault(span.trace_id, []).append(span)
    counts = [[len(span.message.events) for span in spans] for spans in traces.values()]
    assert sorted(sum(events) - 1 for events in counts) == sorted(sizes)  # One is the prompt's.
    [(main, *children)] = [spans for spans in traces.values() if len(spans) > 1]
    assert main.attributes["npast.child_spans"] == 2
    assert {(c.name, c.message.parent_span_id) for c in children} == {
        ("tokens", main.message.span_id)
    }
    assert children[-1].events("token")[-1]["token.top.probs"][0] == 0.5


@pytest.mark.parametrize("method", ["force_flush", "shutdown"])
def test_a_flush_or_shutdown_right_after_a_long_call_has_its_span(method):
    provider, spans = in_memory(BatchSpanProcessor)
    before = dict(vars(provider))
    with closing(build_recorder(Options(), tracer_provider=provider)) as recorder:
        call(recorder, 4096)
        assert getattr(provider, method)() is not False
        assert list(map(indices, spans())) == [list(range(4096))]
    assert vars(provider) == before
    provider.shutdown()


def test_the_caller_of_a_long_answer_does_not_wait_and_that_of_a_short_one_has_its_span():
    released = threading.Event()

    class Stuck(SpanProcessor):
        def on_end(self, span):
            if len(span.events) > 4096:
                assert released.wait(60)

    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(Stuck())
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    with closing(build_recorder(Options(), tracer_provider=provider)) as recorder:
        assert not recorder.tracing.is_awaited(make_generation(4096))
        call(recorder, 4096)
        call(recorder, 10)
        recorder.pipeline.drain()  # On a busy machine the call's own wait can run out.
        assert [len(indices(span)) for span in exporter.get_finished_spans()] == [10]
        assert provider.force_flush(10) is False
        released.set()
    assert [len(indices(span)) for span in exporter.get_finished_spans()] == [10, 4096]


EXITING = """
import multiprocessing, sys
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider, export
import npast, npast.api
from tests.support.records import make_generation

def main(processor):
    provider = TracerProvider()  # Its exit handler is later than npast's, and so runs first.
    provider.add_span_processor(processor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    recording = npast.api._recorder.start(make_generation(4096))
    recording.finish()
    recording.wait_for_span()

npast.instrument()
if sys.argv[1] == "worker":  # It runs no exit handlers.
    forking = multiprocessing.get_context("fork")
    forking.Process(target=main, args=[export.SimpleSpanProcessor]).start()
else:
    main(export.BatchSpanProcessor)
"""


@pytest.mark.parametrize("process", ["main", "worker"])
def test_a_program_that_exits_right_after_a_long_call_has_its_span(otlp, process):
    command = [sys.executable, "-c", EXITING, process]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[3])
    assert (done.returncode, done.stderr) == (0, "")
    assert [len(span.events("token")) for span in otlp.spans] == [4096]


class Wrapping(trace.NoOpTracerProvider):
    """Hands out spans that pass each call on to one of the SDK's."""

    def __init__(self, provider, hidden):
        self._provider, self._hidden = provider, hidden

    def get_tracer(self, *names):
        self._tracer = self._provider.get_tracer(*names)
        return self

    def start_span(self, *arguments, **settings):
        inner = self._tracer.start_span(*arguments, **settings)
        methods = {name: getattr(inner, name) for name in trace.Span.__abstractmethods__}
        span = type("Wrapped", (trace.Span,), methods)()
        if not self._hidden:
            span.inner = inner
        return span


@pytest.mark.parametrize(("hidden", "count"), [(False, 1), (True, 8)])
def test_a_wrapping_provider_gets_every_token(send, hidden, count):
    provider, spans = in_memory()
    send(make_generation(1000), tracer_provider=Wrapping(provider, hidden))
    assert len(spans()) == count
    assert [index for span in spans() for index in indices(span)] == list(range(1000))


def test_children_that_the_sampler_refuses_are_counted_on_the_span(send, monkeypatch):
    class ByName(sampling.StaticSampler):
        def should_sample(self, context, trace_id, name, *others):
            sampler = sampling.ALWAYS_OFF if name == "tokens" else sampling.ALWAYS_ON
            return sampler.should_sample(context, trace_id, name, *others)

    monkeypatch.setenv("NPAST_SPAN_MAX_FIELDS", "100")
    provider, spans = in_memory(sampler=ByName(None))
    send(make_generation(20), tracer_provider=provider)
    [span] = spans()
    lost = 20 - len(indices(span))
    assert span.attributes["npast.shed.tokens"] == health.dropped()["span_budget", "tokens"] == lost
