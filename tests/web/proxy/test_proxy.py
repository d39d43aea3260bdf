"""`npast proxy` before the real llama-server. What the tap sees is the truth to hold it to."""

import re

import anthropic
import openai
import pytest

from npast.record import to_json
from tests.support.processes import eventually, free_port, npast
from tests.support.servers import call, npast_server, open_request
from tests.support.traces import traces
from tests.web.proxy import requests
from tests.web.proxy.requests import CHAT, HIDING, ROUTES, SAME, USER
from tests.web.proxy.responses import comparable

LONG = SAME | {"prompt": "1, 2, 3,", "n_predict": 900, "stream": True}
FIELDS = ["content", "generation_settings/n_probs", "stop_type", "no/such"]
MORE = {
    "tool call": (CHAT, requests.TOOL_CALL),
    "tool call stream": (CHAT, requests.TOOL_CALL | {"stream": True}),
    "reasoning": (CHAT, requests.REASONING),
    "reasoning stream": (CHAT, requests.REASONING | {"stream": True}),
    "own logprobs": (CHAT, SAME | {"messages": USER, "max_tokens": 3, "logprobs": True}),
    "own timings": (CHAT, ROUTES[f"{CHAT} stream"][1] | {"timings_per_token": True}),
    "response fields": ("/completion", ROUTES["/completion"][1] | {"response_fields": FIELDS}),
    "response fields stream": (
        "/completion",
        ROUTES["/completion stream"][1] | {"response_fields": FIELDS[1:]},
    ),
    "usage": (CHAT, ROUTES[f"{CHAT} stream"][1] | {"stream_options": {"include_usage": True}}),
}
ALL = ROUTES | HIDING | MORE
REPEATED = "one two three four five six. " * 8


@pytest.fixture(scope="module")
def drafting(proxy):
    with proxy("--spec-type", "ngram-simple", "--spec-ngram-simple-size-n", 3) as server:
        yield server


@pytest.mark.parametrize("name", ALL)
def test_the_client_gets_what_it_would_have_got_and_the_record_claims_only_the_truth(
    proxied, tapped, name
):
    path, body = ALL[name]
    direct, through = call(proxied.upstream.url + path, body), proxied.call(path, body)
    assert direct.status == 200, direct.text
    assert comparable(through) == comparable(direct)

    record, truth = proxied.record(through), tapped.record(tapped.call(path, body))
    assert (record.capture, record.outcome) == ("http", "ok")
    assert (record.model, record.prompt.count) == (truth.model, truth.prompt.count)
    assert len(record.tokens) == len(truth.tokens)
    if path != "/infill":
        assert [p.id for p in record.prompt.tokens] == [p.id for p in truth.prompt.tokens]
    placed = [token for token in record.tokens if token.n_past is not None]
    assert len(placed) == len(record.tokens) or "approximate" in record.notes[0]
    for token in placed:
        real = truth.tokens[token.index]
        assert token.n_past == real.n_past
        assert token.id == (None if token.missing else real.id)
        assert token.text in (None, real.text)
        assert token.missing or token.prob == pytest.approx(real.prob, abs=0.02)
        assert not token.time_ns or token.time_estimated == (
            token.missing or not body.get("stream")
        )
    pieces = {token.id: token.text for token in truth.tokens}
    assert all(token.text in (None, pieces[token.id]) for token in record.tokens if token.id)
    if name in ROUTES and "tools" not in body:
        assert record.missing == len(record.tokens) * (path in ("/v1/messages", "/v1/responses"))
    if "split" in name:
        assert record.missing >= 4
        assert record.answer_text == requests.SPLIT_TEXT


@pytest.mark.parametrize("stream", [False, True])
def test_each_of_several_answers_is_a_span_in_one_trace(proxied, stream):
    body = {
        "prompt": ["1, 2,", "a b c"],
        "n": 2,
        "max_tokens": 4,
        "temperature": 0,
        "stream": stream,
    }
    records = proxied.records(proxied.call("/v1/completions", body), 4)
    found = sorted((record.prompt_text, record.answer_text) for record in records)
    assert found == [("1, 2,", " 3, ")] * 2 + [("a b c", " d e f g")] * 2
    assert [len(record.tokens) for record in records] == [4] * 4


def test_prompts_are_recovered_from_conversations_with_tools(proxied, tapped):
    function = requests.TOOL["function"]
    use = {"type": "tool_use", "id": "c1", "name": "weather", "input": {"city": "Oslo"}}
    result = {"type": "tool_result", "tool_use_id": "c1", "content": "Rain"}
    bodies = {
        "/v1/messages": {
            "max_tokens": 1,
            "tools": [{"name": "weather", "description": "Rain?", "input_schema": requests.CITY}],
            "messages": [
                *USER,
                {"role": "assistant", "content": [use]},
                {"role": "user", "content": [result]},
            ],
        },
        "/v1/responses": {
            "max_output_tokens": 1,
            "tools": [{"type": "function", **function}],
            "input": [
                *USER,
                {
                    "type": "function_call",
                    "call_id": "c1",
                    "name": "weather",
                    "arguments": '{"city":"Oslo"}',
                },
                {"type": "function_call_output", "call_id": "c1", "output": "Rain"},
            ],
        },
    }
    for path, body in bodies.items():
        record, truth = (server.record(server.call(path, body)) for server in (proxied, tapped))
        assert (record.prompt_text, record.prompt.text) == (truth.prompt_text, None)


@pytest.mark.parametrize("through", ["proxied", "tapped"])
def test_the_official_clients_get_the_same_answers(request, proxied, through):
    def answers(url):
        chat = {"model": "any", "messages": USER, "max_tokens": 8}
        same = {"extra_body": SAME}
        with openai.OpenAI(base_url=f"{url}/v1", api_key="none") as client:
            chunks = client.chat.completions.create(**chat, **same, stream=True)
            yield [chunk.choices for chunk in chunks]
            yield client.chat.completions.create(**chat, **same).choices
            yield client.responses.create(
                model="any", input="Hi", max_output_tokens=8, **same
            ).output_text
        with anthropic.Anthropic(base_url=url, api_key="none") as client:
            yield client.messages.create(**chat, **same).content
            with client.messages.stream(**chat, **same) as stream:
                yield list(stream.text_stream)

    assert list(answers(request.getfixturevalue(through).url)) == list(
        answers(proxied.upstream.url)
    )


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("GET", "/", None),
        ("GET", "/props?a=%20b", None),
        ("GET", "/nowhere", None),
        ("HEAD", "/health", None),
        ("OPTIONS", CHAT, None),
        ("POST", "/tokenize", {"content": "🦙"}),
        ("POST", CHAT, b"{not json"),
        ("POST", CHAT, {"messages": 7}),
        ("POST", "/completion", {"prompt": " a" * 3000}),
    ],
)
def test_all_else_passes_through(proxied, method, path, body):
    headers = {"origin": "http://example.test", "accept-encoding": "gzip"}
    direct = call(proxied.upstream.url + path, body, headers, method)
    through = proxied.call(path, body, headers=headers, method=method)
    assert (through.status, through.raw) == (direct.status, direct.raw)
    assert {
        (k.lower(), v) for k, v in direct.headers.items() if k not in ("Keep-Alive", "Connection")
    } <= {(k.lower(), v) for k, v in through.headers.items()}


def test_a_prompt_that_does_not_fit_is_a_finding(proxied):
    record = proxied.record(proxied.call("/completion", {"prompt": " a" * 3000}))
    assert (record.outcome, record.prompt.original_count) == ("rejected", 3000)
    assert [finding.code for finding in record.findings] == ["prompt_truncated"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_disconnect_cancels_the_upstream_request(proxied, stream):
    def busy():
        return any(slot["is_processing"] for slot in call(f"{proxied.upstream.url}/slots").json)

    cancelled = proxied.metric("npast_requests_total", outcome="cancelled")
    with open_request(f"{proxied.url}/completion", LONG | {"stream": stream}) as connection:
        eventually(busy)
        assert not stream or connection.recv(10)  # Chunks come as they are made.
    eventually(lambda: not busy(), interval=2)  # It looks for a disconnect after a quiet second.
    slots = call(f"{proxied.upstream.url}/slots").text
    [decoded] = map(int, re.findall(r'"n_predict":900,.*?"n_decoded":(\d+)', slots)[:1])
    assert 0 < decoded < 900
    eventually(lambda: proxied.metric("npast_requests_total", outcome="cancelled") == cancelled + 1)


@pytest.mark.parametrize(("route", "keep"), [("/completion", 20), ("/v1/completions", 0)])
def test_shifts_are_derived_as_the_engine_makes_them(proxy, run, route, keep):
    arguments = "-c", 256, "-np", 1, "--context-shift"
    body = LONG | {"prompt": "1, 2, 3," * 25, "n_predict": 200, "n_keep": keep, "ignore_eos": True}
    with proxy(*arguments) as proxied, run(*arguments) as tapped:
        record, truth = (server.record(server.call(route, body)) for server in (proxied, tapped))
    assert len(truth.shifts) == 2
    assert [t.n_past for t in record.tokens] == [t.n_past for t in truth.tokens]
    assert [(s.token_index, s.kept, s.discarded) for s in record.shifts] == [
        (s.token_index, s.kept, s.discarded) for s in truth.shifts
    ]


def test_an_upstream_that_dies_in_mid_stream_breaks_the_stream_and_leaves_the_tokens_so_far(proxy):
    with proxy() as server, open_request(f"{server.url}/completion", LONG) as connection:
        eventually(lambda: server.metric("npast_predicted_tokens_total") > 5)
        server.upstream.kill()
        received = connection.makefile("rb").read()
        assert not received.endswith(b"\r\n0\r\n\r\n")
        record = server.newest(outcome="error")
        assert len(record.tokens) == received.count(b'"stop":false')

        down = server.call("/completion", LONG)
        assert (down.status, down.json["error"]["type"]) == (502, "upstream_error")
        assert server.record(down).error.message.startswith("the server at http://127.0.0.1")
        assert server.metric("npast_requests_total", outcome="error") == 2


@pytest.mark.parametrize("route", ["/completion", "/v1/completions", CHAT])
@pytest.mark.parametrize("stream", [False, True])
def test_tokens_from_a_draft_keep_their_text_and_a_note_says_what_they_lack(
    drafting, route, stream
):
    asked = {"messages": [{"role": "user", "content": REPEATED}]} if route == CHAT else {}
    body = SAME | (asked or {"prompt": REPEATED}) | {"grammar": f'root ::= "{REPEATED}"'}
    body |= {"max_tokens": 24, "stream": stream}
    response = drafting.call(route, body)
    record = drafting.record(response)
    assert (len(record.tokens), record.missing) == (24, 0)
    assert REPEATED.startswith("".join(token.text for token in record.tokens))
    assert "from a draft" in record.notes[0]
    last = response.events[-1] if stream else response.json
    counts = last["timings"]["draft_n"], last["timings"]["draft_n_accepted"]
    assert (record.drafts.proposed, record.drafts.accepted) == counts


def test_a_client_cannot_pass_for_an_experiment(proxied, tapped):
    claim = {"x-npast-derived": '{"kind": "rescore", "from": "a"}', "x-npast-pass": "0" * 32}
    for server in (proxied, tapped):
        before = server.metric("npast_requests_total")
        assert server.record(server.call(*ROUTES["/completion"], headers=claim)).derived is None
        assert server.metric("npast_requests_total") > before


def test_metrics_add_the_upstreams_own(proxied):
    proxied.call(*ROUTES["/completion"])
    assert proxied.metric("llamacpp:tokens_predicted_total") > 0
    assert proxied.metric("npast_requests_total", model="SmolLM2-135M-Instruct-Q8_0") > 0


def test_no_label_comes_from_a_request(proxied):
    before = proxied.metric("npast_requests_total", model="SmolLM2-135M-Instruct-Q8_0")
    proxied.record(proxied.call(CHAT, ROUTES[CHAT][1] | {"model": "made-up"}))
    assert proxied.metric("npast_requests_total", model="SmolLM2-135M-Instruct-Q8_0") > before
    assert "made-up" not in proxied.call("/metrics").text


def test_its_own_key_guards_the_server_behind_it(proxy):
    with proxy(own=["--api-key", "sesame"]) as server:
        for path, body in (ROUTES["/v1/messages"], ("/slots", None), ("/props", None)):
            assert server.call(path, body).status == 401
            assert server.call(path, body, headers={"x-api-key": "sesame"}).status == 200
        assert server.call("/x.js/../slots").status == 401


def test_a_clients_key_opens_the_server_to_the_prompts_recovery(proxy):
    with proxy("--api-key", "sesame") as server:
        secret = {"messages": [{"role": "user", "content": "Zanzibar"}], "stop": ["Zanzibar"]}
        for path, body in ((CHAT, secret), ("/completion", {"prompt": "Zanzibar"})):
            refused = server.record(server.call(path, body, headers={"x-api-key": "wrong"}))
            assert (refused.outcome, b"Zanzibar" in to_json(refused)) == ("rejected", False)
        assert traces(server.db, "Zanzibar") == []
        record = server.record(
            server.call(*ROUTES[CHAT], headers={"authorization": "Bearer sesame"})
        )
        assert "Say hello." in record.prompt_text
        for key, status in (("", 401), ("wrong", 401), ("sesame", 200)):
            headers = {"authorization": f"Bearer {key}"} if key else {}
            assert server.call("/npast/api/generations", headers=headers).status == status


def test_it_starts_before_its_upstream(db):
    with npast_server("proxy", f"localhost:{free_port()}/v1/", db=db, ready="/metrics") as server:
        assert server.call("/health").status == 502


@pytest.mark.parametrize(
    "url", ["ftp://host", "http://", "http://h:99999", "http://me:pw@127.0.0.1:1"]
)
def test_a_bad_url_is_refused_without_repeating_it(url):
    done = npast("proxy", url, "--port", 0)
    assert (done.returncode, done.stderr[:15], "pw" in done.stderr) == (1, "Error: URL must", False)
