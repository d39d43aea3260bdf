"""What spans hold, under npast's own export."""

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Status
from prometheus_client import CollectorRegistry

from npast.assembly import build_recorder
from npast.pipeline import health
from npast.pipeline.options import Options
from npast.protocol.settings import read_settings
from npast.record import (
    Alternative,
    Divergence,
    Drafts,
    Failure,
    Finding,
    Piece,
    Pieces,
    Prompt,
    Settings,
    Shift,
    TimeSpent,
)
from tests.support import otlp as receivers
from tests.support.records import make_generation, make_token

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


def test_a_span_has_the_documented_shape(send, receiver):
    generation = make_generation(2, top_k=2, shifts=[Shift(token_index=1, kept=1, discarded=2)])
    generation.tokens.append(make_token(2, id=None, text=None, prob=None, top=(), missing=True))
    send(generation, headers={"traceparent": f"00-{TRACE}-{PARENT}-01"}, span_prompt="full")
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


def test_a_span_has_the_known_parts_of_its_time_and_each_tokens_step(send, otlp):
    spent, drafts = TimeSpent(queue=0.0, decode=10.5), Drafts(proposed=480, accepted=0)
    token = make_token(0, step_us=31_250, batch=2, slowed_by="others")
    send(make_generation(tokens=[token], time_spent=spent, drafts=drafts))
    [span] = otlp.spans
    prefixes = "npast.time_spent.", "npast.drafts."
    assert {key: value for key, value in span.attributes.items() if key.startswith(prefixes)} == {
        "npast.time_spent.queue_ms": 0.0,
        "npast.time_spent.decode_ms": 10.5,
        "npast.time_spent.server_ms": 14.5,
        "npast.drafts.proposed": 480,
        "npast.drafts.accepted": 0,
    }
    step = {"token.step_us": 31_250, "token.batch": 2, "token.slowed_by": "others"}
    assert span.events("token")[0].items() >= step.items()


def test_batches_stay_within_what_a_receiver_takes(send, receiver):
    tokens = make_generation(3000).tokens
    send(*(make_generation(tokens=tokens) for _ in range(12)))
    assert [len(span.message.events) for span in receiver.spans] == [1 + 3000] * 12
    assert sum(map(len, receiver.bodies)) > 2 * receivers.MAX_BYTES


def test_what_does_not_fit_goes_on_in_children(send, otlp):
    generation = make_generation(20_000, shifts=[Shift(token_index=19_000)])
    send(generation)
    main, *children = otlp.spans
    assert main.attributes["npast.child_spans"] == len(children) == 2
    assert main.events("context_shift") == [{"shift.token_index": 19_000}]
    events = main.events("token")
    for child in children:
        own = child.events("token")
        first, last = generation.tokens[len(events)], generation.tokens[len(events) + len(own) - 1]
        assert (child.name, child.trace_id) == ("tokens", main.trace_id)
        assert child.message.parent_span_id == main.message.span_id
        assert child.attributes == {
            "npast.id": generation.id,
            "npast.tokens.first": first.index,
            "npast.tokens.last": last.index,
        }
        assert child.message.start_time_unix_nano == first.time_ns
        assert child.message.end_time_unix_nano == last.time_ns
        events += own
    assert [(e["token.index"], len(e["token.top.ids"])) for e in events] == [
        (index, 5) for index in range(20_000)
    ]
    assert not health.dropped()


def test_a_generation_that_is_sent_again_keeps_its_childrens_ids(send, otlp, monkeypatch):
    monkeypatch.setenv("NPAST_SPAN_MAX_FIELDS", "100")
    generation = make_generation(20)
    send(generation)
    first = [span.message.span_id for span in otlp.spans]
    recorder = build_recorder(Options())
    recorder.replay(generation, analysed=True)
    recorder.close()
    assert len(set(first)) == 3
    assert [span.message.span_id for span in otlp.spans] == first * 2


def test_eight_long_answers_that_end_together_all_arrive(send, otlp):
    tokens = make_generation(32_000).tokens
    send(*(make_generation(tokens=tokens) for _ in range(8)))
    spans = otlp.spans
    arrived = dict.fromkeys({span.trace_id for span in spans}, 0)
    for span in spans:
        arrived[span.trace_id] += sum(event.name == "token" for event in span.message.events)
    assert list(arrived.values()) == [32_000] * 8
    assert not health.dropped()


def test_alternatives_too_large_for_a_trace_store_are_shed_and_the_span_says_so(send, otlp):
    generation = make_generation(2)
    generation.tokens[1].top = (Alternative(id=1, text="x" * 700, prob=0.01),) * 100
    send(generation)
    [span] = otlp.spans
    assert ["token.top.ids" in event for event in span.events("token")] == [True, False]
    assert span.attributes["npast.shed.alternatives"] == 1
    assert health.dropped() == {("span_budget", "alternatives"): 1}


@pytest.mark.parametrize("text", [" word", "\x01" * 100])
def test_a_long_prompt_arrives_whole_in_parts(send, otlp, monkeypatch, text):
    monkeypatch.setenv("NPAST_SPAN_MAX_BYTES", "200000")
    pieces = Pieces.of(Piece(id=id, text=text) for id in range(20_000))
    send(make_generation(prompt=Prompt(tokens=pieces)), span_prompt="full")
    ids = []
    for part in otlp.events("prompt"):
        assert part["prompt.offset"] == len(ids)
        assert part["prompt.texts"] == [text] * len(part["prompt.ids"])
        assert len("".join(part["prompt.texts"])) <= 10_000
        ids += part["prompt.ids"]
    assert ids == list(range(20_000))
    assert len(otlp.spans) > 1
    assert max(map(len, otlp.bodies)) <= 200_000


@pytest.mark.parametrize(
    ("extent", "cached", "start"),
    [
        ("full", 2500, 0),
        ("new", 2500, 2500),
        ("new", None, 0),
        ("new", 3000, 3000),
        ("none", 0, 3000),
    ],
)
def test_span_prompt_says_where_the_prompt_begins(send, otlp, extent, cached, start):
    generation = make_generation(prompt_count=3000)
    generation.prompt.cached = cached
    send(generation, span_prompt=extent)
    parts = otlp.events("prompt")
    ids = [id for part in parts for id in part.get("prompt.ids", ())]
    assert ids == [piece.id for piece in generation.prompt.tokens[start:]]
    assert parts[0].get("prompt.offset") == (start if ids else None)
    assert (parts[0]["prompt.count"], parts[0].get("prompt.cached")) == (3000, cached)


@pytest.mark.parametrize(("extent", "text"), [("new", "Hello"), ("none", None)])
def test_a_prompt_without_tokens_is_whole_or_absent(send, otlp, extent, text):
    send(make_generation(prompt=Prompt(count=2, cached=1, text="Hello")), span_prompt=extent)
    assert [part.get("prompt.text") for part in otlp.events("prompt")] == [text]


def test_an_agents_turn_takes_under_40_kb(send, otlp):
    generation = make_generation(64, prompt_count=47_000)
    generation.prompt.cached = 46_500
    send(generation, span_prompt="new")
    assert len(otlp.events("prompt")[0]["prompt.ids"]) == 500
    assert sum(map(len, otlp.bodies)) < 40_000


def test_an_unfinished_prompt_says_how_far_it_got(send, otlp):
    generation = make_generation(0, prompt_count=50, outcome="cancelled")
    generation.prompt.processed = 32
    send(generation, make_generation())
    assert [span.attributes.get("npast.prompt.processed") for span in otlp.spans] == [32, None]
    assert [event.get("prompt.processed") for event in otlp.events("prompt")] == [32, None]


def test_a_span_holds_nothing_of_the_request_before(otlp):
    def asking(word):
        pieces = [Piece(id=id, text=" same") for id in range(2000)]
        pieces[10] = Piece(id=5000 + len(word), text=word)
        return make_generation(prompt=Prompt(count=2000, cached=10, tokens=pieces))

    stored = asking("Oslo")  # As format 1 has it.
    stored.prompt.divergence = Divergence(
        index=10, previous_count=2000, shared_after=1989, previous_text="Zanzibar"
    )
    stored.findings = [Finding(code="cache_miss", message="", remedy="", excerpt="Zanzibar")]
    recorder = build_recorder(Options(span_prompt="full"))
    for generation in (asking("Zanzibar"), asking("Paris"), stored):
        recorder.replay(generation)
    recorder.close()
    assert [b"Zanzibar" in s.message.SerializeToString() for s in otlp.spans] == [
        True,
        False,
        False,
    ]
    assert ["npast.finding.cache_miss" in s.attributes for s in otlp.spans] == [False, True, True]


def test_only_a_stream_has_a_time_to_first_chunk(send, otlp):
    streamed = make_generation(settings=Settings(stream=True))
    estimated = make_generation(settings=Settings(stream=True))
    estimated.tokens[0].time_estimated = True
    send(streamed, estimated, make_generation())
    key = "gen_ai.response.time_to_first_chunk"
    assert [span.attributes.get(key) for span in otlp.spans] == [0.01, None, None]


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


@pytest.mark.parametrize(("extent", "message"), [("full", "boom"), ("none", "RuntimeError")])
def test_a_failure_sets_the_status(send, otlp, extent, message):
    failure = Failure(type="RuntimeError", message="boom")  # A message may quote the prompt.
    send(make_generation(outcome="error", error=failure), span_prompt=extent)
    [span] = otlp.spans
    assert span.message.status == Status(code=Status.STATUS_CODE_ERROR, message=message)
    assert span.attributes["error.type"] == "RuntimeError"


def test_the_resource_follows_the_standard_variables(send, otlp, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "writer")
    send(make_generation())
    assert otlp.spans[0].resource["service.name"] == "writer"


def test_a_request_for_several_answers_has_their_count(send, otlp):
    several, one = make_generation(), make_generation()
    read_settings({"n": 1}, one.settings, "llama-server")
    read_settings({"n": 3}, several.settings, "llama-server")
    send(several, one)
    assert [span.attributes.get("gen_ai.request.choice.count") for span in otlp.spans] == [3, None]


def test_a_requests_lists_are_cut_to_what_a_trace_store_takes(send, otlp):
    texts = ("x" * 1000,) * 256
    send(make_generation(settings=Settings(stop=texts, dry_sequence_breakers=texts)))
    for key in ("gen_ai.request.stop_sequences", "npast.request.dry_sequence_breakers"):
        assert otlp.spans[0].attributes[key] == ["x" * 100] * 64
