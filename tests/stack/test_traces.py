"""From npast, through the real Collector, into the real Jaeger."""

import random

import pytest

from npast.assembly import build_recorder
from npast.pipeline import health
from npast.pipeline.options import Options
from npast.record import Failure, Piece, Prompt, Shift
from tests.stack.services import CONFIG, Stack
from tests.support.processes import eventually
from tests.support.records import START_NS, make_generation
from tests.support.servers import npast_server

NORWAY = "Sweden: Stockholm. Denmark: Copenhagen. Norway:"


@pytest.fixture
def send(monkeypatch):
    def send(stack, *generations, grpc=False):
        endpoint = stack.url("collector grpc" if grpc else "collector")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc" if grpc else "http/protobuf")
        recorder = build_recorder(Options(lossless=True))
        for generation in generations:
            recorder.replay(generation)
        recorder.close(None)
        assert ("otlp", "spans") not in health.dropped()
        return [generation.trace_id for generation in generations]

    return send


@pytest.fixture
def own_stack(tmp_path):
    with Stack(tmp_path) as stack:
        yield stack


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


@pytest.mark.parametrize("grpc", [False, True])
def test_long_generations_arrive_whole_or_say_what_they_shed(stack, send, grpc):
    sizes = 2000, 8192, 32_768
    ids = send(stack, *(make_generation(size) for size in sizes), grpc=grpc)
    for size, trace_id in zip(sizes, ids, strict=True):
        tags, events = eventually(lambda: stack.span(trace_id), timeout=180)  # noqa: B023
        assert len(events) + tags.get("npast.shed.tokens", 0) == size
        assert (len(events) == size) == (size <= 8192)
        bare = sum("token.top.ids" not in event for event in events)
        assert tags.get("npast.shed.alternatives", 0) == bare + size - len(events)


def test_the_worst_prompts_and_tokens_do_not_make_a_span_vanish(stack, send):
    chance = random.Random(1)
    pieces = tuple(Piece(id=chance.randrange(200_000), text='"\x01<') for _ in range(131_072))
    wide = make_generation(9000, top_k=100)
    for token in wide.tokens:  # Badger indexes each distinct value.
        token.text, token.prob, token.entropy = (
            chance.randbytes(60).hex(),
            chance.random(),
            chance.random(),
        )
    for trace_id in send(stack, make_generation(prompt=Prompt(tokens=pieces)), wide):
        assert eventually(lambda: stack.span(trace_id), timeout=180)[1]  # noqa: B023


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


def test_tail_sampling_keeps_errors_slow_requests_and_findings(own_stack, send):
    stack = own_stack
    stack.start("jaeger")
    stack.start("collector", f"--config={CONFIG}/tail-sampling.yml", env={"KEEP_PERCENT": 0})
    healthy, *kept = send(
        stack,
        make_generation(),
        make_generation(outcome="error", error=Failure(type="Boom")),
        make_generation(end_ns=START_NS + 31 * 10**9),
        make_generation(shifts=[Shift(token_index=1)]),
    )
    eventually(lambda: all(map(stack.span, kept)))
    assert stack.span(healthy) is None
