"""From npast, through the real Collector, into the real Jaeger."""

import json
import random
from contextlib import closing

import pytest
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from npast.assembly import build_recorder
from npast.pipeline import health
from npast.pipeline.options import Options
from npast.record import Failure, Piece, Prompt, Shift
from npast.sinks.otel.transport import open_transport
from tests.stack.services import CONFIG, Stack
from tests.support.processes import eventually
from tests.support.records import START_NS, make_generation
from tests.support.servers import call, npast_server

NORWAY = "Sweden: Stockholm. Denmark: Copenhagen. Norway:"
EVER = {"start": START_NS // 1000}  # Made-up records are older than a search looks by default.


@pytest.fixture
def send(monkeypatch):
    def send(stack, *generations, way="http"):
        grpc = way == "grpc"
        endpoint = stack.url("collector grpc" if grpc else "collector")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc" if grpc else "http/protobuf")
        provider = None
        if way not in ("http", "grpc"):
            provider = TracerProvider(resource=Resource({"service.name": "npast"}))
            # Over gRPC, where a batch must be smallest.
            exporter = OTLPSpanExporter(stack.url("collector grpc"), timeout=60)
            provider.add_span_processor(BatchSpanProcessor(exporter))
        recorder = build_recorder(Options(lossless=True), tracer_provider=provider)
        for generation in generations:
            recorder.replay(generation)
        recorder.close(None)
        if provider:
            provider.shutdown()
        assert ("otlp", "spans") not in health.dropped()
        return [generation.trace_id for generation in generations]

    return send


@pytest.fixture
def own_stack(tmp_path):
    with Stack(tmp_path) as stack:
        yield stack


@pytest.fixture(scope="module")
def sampling_stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("sampling")) as stack:
        stack.start("jaeger")
        stack.start("collector", f"--config={CONFIG}/tail-sampling.yml", env={"KEEP_PERCENT": 0})
        yield stack
        for name in ("collector", "jaeger"):  # They take seconds to stop in good order.
            stack.processes[name].kill()


def test_a_request_arrives_with_every_token_and_can_be_found(stack, model_path, db):
    with npast_server("serve", model_path, "--threads", 1, db=db, env=stack.env) as server:
        request = {"prompt": NORWAY, "temperature": 0, "max_tokens": 200}
        record = server.record(server.call("/v1/completions", request | {"min_tokens": 200}))
        other = server.record(
            server.call("/v1/completions", {"prompt": "1, 2,", "stop": " ", "temperature": 0})
        )
    _, events = eventually(lambda: stack.span(record.trace_id))
    assert len(events) == 200
    assert [
        (e["token.id"], e["token.text"], e["token.prob"], e["token.n_past"]) for e in events
    ] == [(token.id, token.text, token.prob, token.n_past) for token in record.tokens]
    eventually(lambda: stack.span(other.trace_id))
    both = {record.trace_id, other.trace_id}
    assert stack.search({"token.text": " Oslo"}) & both == {record.trace_id}
    assert stack.search({"npast.finish_reason": "stop"}) & both == {other.trace_id}
    assert stack.search({"gen_ai.request.model": record.model}) >= both
    assert stack.search({"gen_ai.request.model": "another"}) == set()


@pytest.mark.parametrize("way", ["http", "the application's provider"])
def test_32768_tokens_arrive_with_their_alternatives_and_the_last_is_found(stack, send, way):
    generation = make_generation(32_768)
    generation.tokens[-1].text = last = f" end of {way}"
    [trace_id] = send(stack, generation, way=way)
    found = eventually(lambda: stack.search({"token.text": last}, **EVER), timeout=180)
    assert found == {trace_id}
    tags, events = eventually(lambda: stack.span(trace_id), timeout=180)
    assert (tags["npast.child_spans"], tags.get("npast.shed")) == (4, None)
    assert [(e["token.index"], e["token.text"], listed(e["token.top.ids"])) for e in events] == [
        (token.index, token.text, [other.id for other in token.top]) for token in generation.tokens
    ]


def listed(array):
    return json.loads(array) if isinstance(array, str) else array


def test_the_worst_prompts_and_tokens_do_not_make_a_span_vanish(stack, send):
    chance = random.Random(1)
    pieces = tuple(Piece(id=chance.randrange(200_000), text='"\x01<') for _ in range(131_072))
    wide = make_generation(2000, top_k=100)
    narrow = make_generation(12_000, top_k=0)
    for token in wide.tokens + narrow.tokens:  # Badger indexes each distinct value.
        token.text, token.prob, token.entropy = (
            chance.randbytes(60).hex(),
            chance.random(),
            chance.random(),
        )
    generations = make_generation(prompt=Prompt(tokens=pieces)), wide, narrow
    for trace_id, generation in zip(
        send(stack, *generations, way="grpc"), generations, strict=True
    ):
        _, events = eventually(lambda: stack.span(trace_id), timeout=180)  # noqa: B023
        assert len(events) == len(generation.tokens)


def test_traces_sent_while_jaeger_is_down_outlive_the_collector_and_appear(own_stack, send):
    stack = own_stack
    stack.start("jaeger")
    stack.start("collector")
    [before] = send(stack, make_generation())
    eventually(lambda: stack.span(before))
    stack.processes["jaeger"].stop()
    during = send(stack, *(make_generation(500) for _ in range(5)))
    stack.processes["collector"].kill()
    stack.processes["collector"].wait()
    stack.start("collector")
    stack.start("jaeger")
    for trace_id in during:
        assert len(eventually(lambda: stack.span(trace_id))[1]) == 500  # noqa: B023
    assert stack.span(before)


def test_tail_sampling_keeps_errors_slow_requests_and_findings_with_their_children(
    sampling_stack, send, monkeypatch
):
    stack = sampling_stack
    monkeypatch.setenv("NPAST_SPAN_MAX_FIELDS", "100")
    healthy, *kept = send(
        stack,
        make_generation(20),
        make_generation(20, outcome="error", error=Failure(type="Boom")),
        make_generation(20, end_ns=START_NS + 31 * 10**9),
        make_generation(20, shifts=[Shift(token_index=19)]),
    )
    for trace_id in kept:
        tags, events = eventually(lambda: stack.span(trace_id))  # noqa: B023
        assert (tags["npast.child_spans"], len(events)) == (2, 20)
    assert call(f"{stack.url('jaeger')}/api/traces/{healthy}").status == 404


def test_children_that_come_after_the_tail_samplers_decision_follow_it(
    sampling_stack, otlp, monkeypatch
):
    monkeypatch.setenv("NPAST_SPAN_MAX_BYTES", "140000")  # So that each span is a request.
    healthy, failed = make_generation(700), make_generation(700, outcome="error")
    requests = []
    for generation in (healthy, failed):
        recorder = build_recorder(Options(lossless=True))
        recorder.replay(generation)
        recorder.close(None)
        requests.append(otlp.bodies.copy())
        otlp.bodies.clear()
    assert min(map(len, requests)) > 1

    stack = sampling_stack
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", stack.url("collector"))
    with closing(open_transport()) as transport:
        for first, *_ in requests:
            transport.send(first)
        eventually(lambda: stack.search({"npast.id": failed.id}, **EVER))
        for _, *later in requests:
            transport.send(b"".join(later))
    assert len(eventually(lambda: stack.span(failed.trace_id))[1]) == 700
    assert call(f"{stack.url('jaeger')}/api/traces/{healthy.trace_id}").status == 404
