import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from prometheus_client import CollectorRegistry

from npast.assembly import build_recorder
from npast.errors import UserError
from npast.pipeline import health
from npast.pipeline.options import Options
from npast.record import Failure, Shift
from npast.sinks.otel import wire
from npast.sinks.otel.events import Event
from tests.support import otlp as receivers
from tests.support.records import make_generation, make_token

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


def send(*generations, headers=None, **settings):
    recorder = build_recorder(Options(), **settings)
    for generation in generations:
        recorder.start(generation, headers).finish(generation.outcome, generation.error)
    recorder.close(60)


@pytest.fixture(params=["http", "grpc"])
def receiver(request, monkeypatch):
    with getattr(receivers, f"{request.param}_receiver")() as receiver:
        for name, value in receiver.env.items():
            monkeypatch.setenv(name, value)
        yield receiver


def test_a_span_has_the_documented_shape(receiver):
    generation = make_generation(2, top_k=2, shifts=[Shift(token_index=1, kept=1, discarded=2)])
    generation.tokens.append(make_token(2, id=None, text=None, prob=None, top=(), missing=True))
    send(generation, headers={"traceparent": f"00-{TRACE}-{PARENT}-01"})
    [span] = receiver.spans
    assert (span.name, span.resource["service.name"]) == ("text_completion test-model", "npast")
    assert (span.trace_id, span.message.parent_span_id.hex()) == (TRACE, PARENT)
    assert span.attributes.items() >= {
        "gen_ai.provider.name": "llama.cpp",
        "gen_ai.usage.input_tokens": 4,
        "gen_ai.usage.output_tokens": 3,
        "gen_ai.response.finish_reasons": ["stop"],
        "npast.capture": "engine",
        "npast.prob_kind": "raw",
        "npast.tokens.missing": 1,
        "npast.finding.context_shift": True,
    }.items()  # fmt: skip
    first, _, last = span.events("token")
    assert first == {
        "token.index": 0,
        "token.id": 0,
        "token.text": " the",
        "token.prob": 0.5,
        "token.rank": 1,
        "token.entropy": 1.25,
        "token.n_past": 4,
        "token.top.ids": [0, 1],
        "token.top.texts": [" the", " train"],
        "token.top.probs": [0.5, 0.25],
    }
    assert last["token.missing"] is True
    assert "token.id" not in last
    assert span.events("prompt")[0]["prompt.ids"] == [100, 101, 102, 103]
    assert span.events("context_shift") == [
        {"shift.token_index": 1, "shift.kept": 1, "shift.discarded": 2}
    ]
    times = [event.time_unix_nano for event in span.message.events if event.name == "token"]
    assert times == [token.time_ns for token in generation.tokens]


def test_batches_stay_within_what_a_receiver_takes(receiver):
    send(*(make_generation(3000) for _ in range(12)))
    assert [len(span.events("token")) for span in receiver.spans] == [3000] * 12
    assert sum(map(len, receiver.bodies)) > 2 * receivers.MAX_BYTES


def test_batches_of_an_applications_provider_do_too(otlp):
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    send(*(make_generation(3000) for _ in range(8)), tracer_provider=provider)
    provider.shutdown()
    assert [len(span.events("token")) for span in otlp.spans] == [3000] * 8


def test_alternatives_are_shed_before_tokens_and_the_span_says_so(otlp):
    send(make_generation(10_000), make_generation(32_768))
    large, huge = otlp.spans
    bare = sum("token.top.ids" not in event for event in large.events("token"))
    assert len(large.events("token")) == 10_000
    assert large.attributes["npast.shed.alternatives"] == bare > 0
    assert "npast.shed.tokens" not in large.attributes

    kept = [event["token.index"] for event in huge.events("token")]
    assert (kept[0], kept[-1]) == (0, 32_767)
    assert huge.attributes["npast.shed.tokens"] == 32_768 - len(kept)
    assert huge.message.dropped_events_count == health.dropped()["span_budget", "tokens"] > 0


def test_a_long_prompt_arrives_whole_in_parts(otlp):
    generation = make_generation(1, prompt_count=50_000)
    send(generation)
    parts = otlp.spans[0].events("prompt")
    assert len(parts) > 1
    ids = [id for part in parts for id in part["prompt.ids"]]
    assert ids == [piece.id for piece in generation.prompt.tokens]


def test_the_sampler_is_honoured_and_metrics_still_count(otlp, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_always_off")
    registry = CollectorRegistry()
    recorder = build_recorder(Options(), registry)
    for headers in ({}, {"traceparent": f"00-{TRACE}-{PARENT}-01"}):
        recorder.start(make_generation(), headers).finish()
    labels = {"model": "test-model", "outcome": "ok"}
    assert registry.get_sample_value("npast_requests_total", labels) == 2
    recorder.close()
    assert [span.trace_id for span in otlp.spans] == [TRACE]


def test_a_failure_sets_the_status(otlp):
    send(make_generation(outcome="error", error=Failure(type="RuntimeError", message="boom")))
    [span] = otlp.spans
    assert span.message.status == Status(code=Status.STATUS_CODE_ERROR, message="boom")
    assert span.attributes["error.type"] == "RuntimeError"


def test_the_standard_variables_apply(otlp, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "writer")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-tenant=blue")
    send(make_generation())
    assert otlp.spans[0].resource["service.name"] == "writer"
    assert otlp.headers[0]["x-tenant"] == "blue"


def test_an_unknown_protocol_is_refused_by_name(otlp, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "pigeon")
    with pytest.raises(UserError, match="OTEL_EXPORTER_OTLP_PROTOCOL"):
        send()


SCALARS = [st.text(), st.booleans(), st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False)]
VALUES = st.one_of(*SCALARS, *(st.lists(scalar, min_size=1).map(tuple) for scalar in SCALARS))


@given(st.dictionaries(st.text(min_size=1), VALUES), st.integers(0, 2**64 - 1))
def test_protobuf_reads_back_what_the_event_encoder_writes(attributes, time_ns):
    message = Span.FromString(wire.frame_event(wire.encode_body(Event("e", time_ns, attributes))))
    [decoded] = receivers.Span(message, message).events("e")
    expected = {k: list(v) if isinstance(v, tuple) else v for k, v in attributes.items()}
    assert repr(decoded) == repr(expected)
    assert message.events[0].time_unix_nano == time_ns
