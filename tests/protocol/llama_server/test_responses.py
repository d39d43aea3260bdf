"""The parsers of llama-server's responses, on what no real server should send too."""

import itertools
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npast.analysis.findings import diagnose
from npast.protocol.json_access import decode
from npast.protocol.llama_server import sse
from npast.protocol.llama_server.answer import Answer
from npast.protocol.llama_server.chats import as_chat
from npast.protocol.llama_server.requests import Additions
from npast.protocol.llama_server.tokens import HttpTokens
from npast.protocol.llama_server.updates import read_updates
from npast.record import Drafts, Generation, Prompt, Runtime, from_json, spell, to_json

KEYS = """choices delta message content text logprobs completion_probabilities top_logprobs probs
tok_str id token bytes logprob prob stop tokens tokens_predicted tokens_evaluated tokens_cached
timings predicted_n predicted_ms cache_n prompt_n usage finish_reason error type response output
generation_settings n_ctx n_keep n_discard truncated stop_type __verbose input messages role tools
tool_calls function output_tokens stop_reason index draft_n draft_n_accepted"""
WORDS = st.sampled_from(
    ["", "é", "stop", "limit", "message", "message_delta", "response.completed"]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 300) | st.floats(allow_nan=False) | WORDS,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=8)
    ),
    max_leaves=30,
)
OBJECTS = st.dictionaries(st.sampled_from(KEYS.split()), JSON, max_size=10)


def assemble(*parts, n_ctx=100):
    generation = Generation(capture="http", runtime=Runtime(n_ctx=n_ctx), prompt=Prompt(count=5))
    answer = Answer(generation)
    tokens = HttpTokens(answer, {}, 5)
    for update in (update for part in parts for update in read_updates(part)):
        answer.add(update)
        tokens.add(update, 10**9)
    tokens.close(10**9)
    return generation


def entry(id, text, own=None, **more):
    top = [] if own is None else [{"id": id, "token": own, "logprob": -1}]
    return {"id": id, "token": text, "logprob": -1, "top_logprobs": top} | more


def whole(entries, count, **more):
    body = {"content": "", "stop": True, "stop_type": "limit", "tokens_predicted": count}
    return body | {"completion_probabilities": entries} | more


@given(st.lists(st.sampled_from([b"data: {}", b": ping", b"\n", b"\r\n", b"\r", b"x"])), st.data())
def test_events_do_not_depend_on_how_the_stream_was_cut(parts, data):
    stream = b"".join(parts)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)))))
    events = sse.Events()
    found = [events.feed(stream[a:b]) for a, b in itertools.pairwise([0, *cuts, None])]
    assert all(part.endswith((b"\n\n", b"\n\r\n")) for part in found if part)
    rest = events.rest()
    assert b"".join(found) + rest == stream
    assert b"\n\n" not in rest


@given(st.lists(OBJECTS | OBJECTS.map(lambda body: body | {"content": "x"}) | JSON, max_size=4))
def test_any_json_gives_a_sound_record(parts):
    generation = assemble(*parts)
    assert [token.index for token in generation.tokens] == list(range(len(generation.tokens)))
    assert from_json(to_json(generation)) == generation
    diagnose(generation)
    for part in parts:
        assert decode(Additions(5, True).strip(to_json(part))) is not None or part is None


@given(OBJECTS, st.sampled_from(["/v1/messages", "/v1/responses"]))
def test_any_request_converts_to_a_chat(body, route):
    assert isinstance(as_chat(route, body)["messages"], list)


def test_what_npast_adds_leaves_the_other_values_as_they_were():
    data = b'{"z": 1.10, "a": {"y": 1e400, "b": 12345678901234567890123}}'
    assert (
        Additions(5).add_to(data)
        == b'{"z":1.10,"a":{"y": 1e400, "b": 12345678901234567890123},"n_probs":5}'
    )


@pytest.mark.parametrize("usage", [3, 8], ids=["of the first answer", "of all answers"])
def test_no_answer_is_given_the_count_of_several(usage):
    choices = [{"index": index, "text": "a", "finish_reason": "length"} for index in (0, 1)]
    body = {"choices": choices, "usage": {"completion_tokens": usage}}
    assert [update.count for update in read_updates(body)] == [None, None]
    body["timings"] = {"predicted_n": 3}
    assert [update.count for update in read_updates(body)] == [3, None]


def test_a_false_certainty_is_dropped_and_zero_stays_zero():
    speculated, impossible = entry(1, "a", logprob=0.0), entry(2, "b", "b", logprob=-3.4e38)
    assert [token.prob for token in assemble(whole([speculated, impossible], 2)).tokens] == [
        None,
        0,
    ]


def test_merged_text_is_not_passed_off_as_one_tokens():
    generation = assemble(whole([entry(1, "a"), entry(2, " 🦙"), entry(3, "b")], 5))
    assert [token.text for token in generation.tokens] == ["a", None, None, None, "b"]
    assert [token.n_past for token in generation.tokens] == [5, 6, 7, 8, 9]
    assert (generation.tokens[3].prob, spell(generation.tokens)) == (math.exp(-1), "a 🦙b")


def test_between_two_gaps_of_unknown_size_n_past_is_absent():
    entries = [entry(1, "a"), entry(2, "🦙"), entry(3, "b"), entry(4, "鐵"), entry(5, "c")]
    positions = [token.n_past for token in assemble(whole(entries, 9)).tokens]
    assert positions == [5, None, None, None, None, None, None, 12, 13]


@pytest.mark.parametrize(("held", "last"), [(6, [9, 6]), (3, [9, None])])
def test_a_derived_shift_must_agree_with_the_servers_last_count(held, last):
    body = whole([entry(1, "a")] * 6, 6, tokens_cached=held, generation_settings={"n_keep": 0})
    generation = assemble(body, n_ctx=10)
    assert [token.n_past for token in generation.tokens[-2:]] == last
    assert [shift.token_index for shift in generation.shifts] == [5]


TRICKY_TEXTS = st.sampled_from(
    ["a", "logprob", '"logprob":1}]}]', '"logprobs":{"content":[{', "\\"]
)


@settings(max_examples=25)
@given(st.lists(st.lists(st.tuples(TRICKY_TEXTS, st.integers(0, 2)), max_size=4), max_size=3))
def test_a_vast_response_loses_its_probabilities_and_nothing_else(choices):
    def entry(text, **more):
        return {"id": 1, "token": text, "bytes": list(text.encode()), "logprob": -1e-7, **more}

    def choice(tokens):
        entries = [entry(text, top_logprobs=[entry(text)] * count) for text, count in tokens]
        message = {"content": "".join(text for text, _ in tokens)}
        return {"message": message, "logprobs": {"content": entries * 2000}, "index": 0}

    response = {"choices": list(map(choice, choices)), "usage": {"completion_tokens": 1}}
    stripped = decode(Additions(5).strip(to_json(response)))
    for one in response["choices"]:
        del one["logprobs"]
    assert stripped == response


def test_the_servers_counts_of_drafts_are_the_first_choices_and_replace_the_taps():
    choices = [{"index": index, "text": "a", "finish_reason": "stop"} for index in (0, 1)]
    body = {"choices": choices, "timings": {"draft_n": 9, "draft_n_accepted": 4}}
    first, second = read_updates(body)
    answer = Answer(Generation(capture="engine"))
    answer.add(first)
    assert (answer.generation.drafts, second.drafts) == (Drafts(proposed=9, accepted=4), None)
    answer.generation.drafts = Drafts(proposed=10, accepted=4, plain_step_ms=3)
    answer.adopt_drafts()
    assert answer.generation.drafts == Drafts(proposed=9, accepted=4, plain_step_ms=3)
