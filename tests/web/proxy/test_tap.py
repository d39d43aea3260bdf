"""`npast run` on the real llama-server: every token, exact, and with the right request."""

import json
import math
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from npast.record import spell
from tests.support.processes import eventually
from tests.support.servers import open_request
from tests.web.proxy import requests
from tests.web.proxy.requests import CHAT, HIDING, ROUTES, SAME, USER

COUNT = SAME | {"prompt": "1, 2, 3,", "return_tokens": True}


def text_of(response):
    """The answer's text, on any route."""

    def text(part):
        choice = (part.get("choices") or [{}])[0]
        blocks = part.get("content") or (part.get("output") or [{}])[0].get("content") or []
        delta = part.get("delta") or ""
        return (
            choice.get("text")
            or (choice.get("delta") or choice.get("message") or {}).get("content")
            or (blocks if isinstance(blocks, str) else "".join(block["text"] for block in blocks))
            or (delta if isinstance(delta, str) else delta.get("text", ""))
        )

    return "".join(map(text, response.events or [response.json]))


def shown(record):
    return spell(token for token in record.tokens if not token.special)


def assert_complete(record, twins=False):
    twin = twins and any("told apart" in note for note in record.notes)
    assert (record.capture, record.outcome, record.notes[twin:]) == ("engine", "ok", [])
    assert record.prompt.count == len(record.prompt.tokens)
    assert record.prompt.cached is not None
    for index, token in enumerate(record.tokens):
        assert (token.index, token.n_past) == (index, record.prompt.count + index)
        assert None not in (token.id, token.text)
        assert twin or (None not in (token.prob, token.rank, token.entropy) and len(token.top) == 5)
        assert record.start_ns < token.time_ns <= record.end_ns


@pytest.mark.parametrize("name", ROUTES | HIDING)
def test_every_token_is_there_on_every_route(tapped, name):
    response = tapped.call(*(ROUTES | HIDING)[name])
    record = tapped.record(response)
    assert_complete(record)
    counted = re.findall(r'"(?:predicted_n|output_tokens)":(\d+)', response.text)
    assert len(record.tokens) == int(counted[-1])
    assert shown(record) == text_of(response) + (", 6" if "stopped" in name else "")
    assert 'logprob":' not in response.text
    assert record.stop_cause == (
        "stop_string"
        if "stopped" in name
        else "end_token"
        if record.tokens[-1].special
        else "max_tokens"
    )


@pytest.mark.parametrize("stream", [False, True])
def test_tool_calls_and_reasoning_are_recorded_as_the_model_wrote_them(tapped, stream):
    called = tapped.call(CHAT, requests.TOOL_CALL | {"stream": stream})
    assert '"tool_calls":[' in called.text
    assert_complete(tapped.record(called))
    assert "<tool_call>" in tapped.record(called).answer_text
    reasoned = tapped.call(CHAT, requests.REASONING | {"stream": stream})
    assert "reasoning_content" in reasoned.text
    assert shown(tapped.record(reasoned)) == "<think>\nhm so\n</think>\n\nHi there"


def test_probabilities_match_n_probs(tapped):
    """The server sums its softmax in single precision, which drops the tail: its own list adds up
    to about 1.0002. So it is asked for the whole vocabulary, and that is scaled back to 1."""
    body = {"prompt": "Once upon a time", "n_predict": 8, "n_probs": 49_152, "seed": 3}
    response = tapped.call("/completion", body | {"temperature": 1.2})
    entries = response.json["completion_probabilities"]
    for token, entry in zip(tapped.record(response).tokens, entries, strict=True):
        total = math.fsum(math.exp(other["logprob"]) for other in entry["top_logprobs"])
        assert total == pytest.approx(1, abs=1e-3)
        for ours, theirs in zip((token, *token.top), (entry, *entry["top_logprobs"]), strict=False):
            assert ours.id == theirs["id"]
            assert ours.prob == pytest.approx(math.exp(theirs["logprob"]) / total, abs=1e-5)


def test_cache_reuse_is_what_the_server_reports(tapped):
    for prompt in ("A long and winding road", "A long and winding road that leads"):
        response = tapped.call(
            "/v1/messages", {"messages": [{"role": "user", "content": prompt}], "max_tokens": 1}
        )
    assert (
        tapped.record(response).prompt.cached
        == response.json["usage"]["cache_read_input_tokens"]
        > 5
    )


def test_n_past_matches_the_servers_own_log_through_shifts(run):
    with run("-c", 256, "-np", 1, "--context-shift", "-v") as server:
        record = server.record(
            server.call("/completion", COUNT | {"n_predict": 400, "ignore_eos": True})
        )
    log = server.process.output
    # The server logs its count as it adds each token: some builds before, and some after.
    logged = [int(n) for n in re.findall(r"slot decode token.*? n_(?:past|tokens) = (\d+)", log)]
    before = logged[0] == record.prompt.count
    assert [token.n_past for token in record.tokens[1:]] == [count + before for count in logged]
    assert [token.id for token in record.tokens] == [
        int(n) for n in re.findall(r"next token: +(\d+)", log)
    ]
    assert [(shift.kept, shift.discarded) for shift in record.shifts] == [(0, 127)] * 2
    assert [token.n_past for token in record.tokens[record.shifts[0].token_index - 1 :][:2]] == [
        255,
        129,
    ]
    assert record.findings[0].code == "context_shift"


@pytest.mark.parametrize("stream", [False, True])
def test_each_of_n_answers_gets_its_own_tokens(tapped, stream):
    body = {
        "prompt": "Once upon a time",
        "n": 2,
        "max_tokens": 12,
        "temperature": 1.5,
        "stream": stream,
    }
    response = tapped.call("/v1/completions", body | {"grammar": "root ::= [a-z ]{200}"})
    choices = [choice for part in response.events or [response.json] for choice in part["choices"]]
    texts = ["".join(c["text"] for c in choices if c["index"] == index) for index in (0, 1)]
    records = tapped.records(response, 2)
    assert sorted(map(shown, records)) == sorted(texts)
    assert {record.tokens[-1].n_past for record in records} == {4 + 11}


def test_accepted_drafts_do_not_run_past_the_stop_string_of_a_choice_without_a_count(run):
    words = " one two three four five six seven eight nine ten."
    body = {"prompt": words * 4, "grammar": f'root ::= "{words * 4}"', "stop": ["six"], "n": 2}
    sizes = "--spec-ngram-simple-size-n", 3, "--spec-ngram-simple-size-m", 16
    with run("-np", 2, "--spec-type", "ngram-simple", *sizes) as server:
        response = server.call("/v1/completions", body | {"temperature": 0})
        records = server.records(response, 2)
    assert response.json["timings"]["draft_n_accepted"] > 0
    assert [record.answer_text for record in records] == [" one two three four five six"] * 2


@pytest.mark.parametrize("kind", ["model", "ngram"])
def test_drafts_are_not_output(run, model_path, kind):
    drafts = {
        "model": [
            "-md",
            model_path,
            "--spec-type",
            "draft-simple",
            "-td",
            1,
            "--spec-draft-p-min",
            0,
        ],
        "ngram": [
            "--spec-type",
            "ngram-simple",
            "--spec-ngram-simple-size-n",
            2,
            "--spec-ngram-simple-size-m",
            8,
        ],
    }
    prompt = "one two three four five, one two three four five, one two"
    endings = [
        {"n_predict": 30},
        {"stop": ["five"]},
        {"n_predict": 20, "temperature": 1.5, "seed": 1},
    ]
    with run("-np", 2, *drafts[kind]) as server, ThreadPoolExecutor(3) as pool:
        responses = list(
            pool.map(lambda e: server.call("/completion", COUNT | {"prompt": prompt} | e), endings)
        )
        for response in responses:
            record = server.record(response)
            assert_complete(record)
            assert [token.id for token in record.tokens] == response.json["tokens"]
    assert responses[0].json["timings"]["draft_n_accepted"] > 5


def test_identical_requests_at_once_each_get_their_own_tokens(run):
    def ask(number):
        body = {"prompt": "Once upon a time", "return_tokens": True, "stream": number % 2 == 0}
        return server.call(
            "/completion", body | {"n_predict": 4 + number % 5, "temperature": number % 3}
        )

    with run("-np", 4) as server, ThreadPoolExecutor(8) as pool:
        for response in list(pool.map(ask, range(32))):
            record, last = server.record(response), (response.events or [response.json])[-1]
            assert_complete(record, twins=True)
            assert (len(record.tokens), record.slot) == (last["tokens_predicted"], last["id_slot"])
            sent = [id for part in response.events or [last] for id in part["tokens"]]
            assert [t.id for t in record.tokens if t.id in sent] == sent


def test_200_mixed_requests_on_4_slots_some_cancelled_each_get_their_own_tokens(run):
    chance = random.Random(1)

    def plan(number):
        # A fifth share one prompt, so that only their answers tell them apart.
        words = "A story" if chance.random() < 0.2 else f"Story {number} of"
        messages = {"messages": [{"role": "user", "content": words}]}
        path, body = chance.choice(
            [
                ("/completion", {"prompt": words}),
                ("/v1/completions", {"prompt": words}),
                (CHAT, messages),
                ("/v1/messages", messages),
                ("/v1/responses", {"input": words}),
            ]
        )
        cancel = chance.random() < 0.15
        length = 40 if cancel else chance.randint(1, 8)
        body |= {"max_tokens": length, "max_output_tokens": length, "stream": chance.random() < 0.5}
        return f"{number + 1:032x}", words, path, body, cancel

    def send(trace_id, words, path, body, cancel):
        headers = {"traceparent": f"00-{trace_id}-{'1' * 16}-01"}
        if not cancel:
            return text_of(server.call(path, body, headers=headers))
        with open_request(server.url + path, body, headers) as connection:
            received = b""
            while (
                body["stream"] and received.count(b"data:") < 6 and (part := connection.recv(9999))
            ):
                received += part
                if received.endswith(b"0\r\n\r\n"):
                    break
            eventually(lambda: trace_id in {s.trace_id for s in server.store.summaries(limit=30)})
        events = [json.loads(line) for line in re.findall(rb"data: (\{.*\})\n", received)]
        return text_of(type("Partial", (), {"events": events, "json": {}}))

    plans = [plan(number) for number in range(200)]
    with run("-np", 4) as server:
        with ThreadPoolExecutor(8) as pool:
            texts = list(pool.map(lambda planned: send(*planned), plans))
        eventually(lambda: server.metric("npast_requests_total") == 200)
        counted = server.metric("npast_predicted_tokens_total")
    records = {record.trace_id: record for record in server.store.generations()}

    def squeezed(text):
        return re.sub(r"\s|\ufffd|\\x..", "", text)

    for (trace_id, words, _, _, cancel), text in zip(plans, texts, strict=True):
        record = records[trace_id]
        assert words in record.prompt_text, words
        if cancel:
            assert squeezed(shown(record)).startswith(squeezed(text))
        else:
            assert_complete(record, twins=words == "A story")
            assert squeezed(shown(record)) == squeezed(text)
    assert sum(r.outcome == "cancelled" and bool(r.tokens) for r in records.values()) > 10
    tokens = [token for record in records.values() for token in record.tokens]
    times = [token.time_ns for token in tokens if token.time_ns and not token.time_estimated]
    assert (len(tokens), len(times)) == (counted, len(set(times)))


def test_tokens_are_counted_while_a_request_that_is_not_streamed_runs(tapped):
    before = tapped.metric("npast_predicted_tokens_total")
    with open_request(
        f"{tapped.url}/v1/messages",
        {
            "messages": [
                {"role": "user", "content": "Count to 500: 1, 2, 3,"},
                {"role": "assistant", "content": "1, 2, 3, 4, 5, 6,"},
            ],
            "max_tokens": 900,
            "temperature": 0,
        },
    ):
        eventually(lambda: tapped.metric("npast_predicted_tokens_total") > before + 3)
        assert tapped.metric("npast_requests_running") == 1
    assert len(tapped.newest(outcome="cancelled").tokens) > 3


def test_with_content_off_the_store_has_no_text_and_no_id(run):
    with run(own=["--no-content"]) as server:
        record = server.record(server.call(CHAT, {"messages": USER, "max_tokens": 3}))
    assert (record.prompt_text, record.answer_text, record.runtime.bos_id) == ("", "", None)
    assert {piece.id for token in record.tokens for piece in (token, *token.top)} == {None}
    assert record.tokens[0].prob > 0
