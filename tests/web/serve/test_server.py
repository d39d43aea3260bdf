"""Queueing, disconnects, bad requests, the key, starting and stopping."""

import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.processes import eventually, npast
from tests.support.servers import npast_server, open_request

LONG = {"prompt": "1, 2, 3,", "n_predict": 1000, "temperature": 0}
USER = [{"role": "user", "content": "Hi"}]


def test_concurrent_requests_queue_and_all_complete(server):
    def count_from(start):
        request = {"prompt": f"{start}, {start + 1},", "n_predict": 30, "temperature": 0}
        return server.call("/completion", request | {"stream": start % 2 == 0})

    with ThreadPoolExecutor(4) as pool:
        responses = list(pool.map(count_from, (10, 21, 30, 41)))
    records = [server.record(response) for response in responses]
    for response, record in zip(responses, records, strict=True):
        assert (
            "".join(p["content"] for p in response.events or [response.json]) == record.answer_text
        )
        assert (record.outcome, len(record.tokens)) == ("ok", 30)
    records.sort(key=lambda record: record.admitted_ns)
    assert records[-1].admitted_ns > records[-2].tokens[-1].time_ns > records[-1].start_ns


@pytest.mark.parametrize("stream", [False, True])
def test_a_disconnect_stops_a_generation_and_frees_a_place_in_the_queue(server, stream):
    before = server.metric("npast_requests_total", outcome="cancelled")
    predicted = server.metric("npast_predicted_tokens_total")
    with open_request(f"{server.url}/completion", LONG | {"stream": stream}):
        eventually(lambda: server.metric("npast_predicted_tokens_total") > predicted)
        with open_request(f"{server.url}/completion", LONG):
            eventually(lambda: server.metric("npast_requests_waiting") == 1)
        eventually(lambda: server.metric("npast_requests_waiting") == 0)
    eventually(lambda: server.metric("npast_requests_total", outcome="cancelled") == before + 2)
    assert server.metric("npast_predicted_tokens_total") - predicted < 1000


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/completion", b"{not json", "not a JSON object"),
        ("/completion", b"[]", "not a JSON object"),
        ("/completion", b'{"prompt": "\xff"}', "not a JSON object"),
        ("/completion", b'{"prompt": "\\ud83d"}', "not a JSON object"),
        pytest.param("/completion", b'{"a":' * 100_000, "nested too deeply", id="nested"),
        ("/completion", {}, "prompt: Field required"),
        ("/completion", {"prompt": ""}, "the prompt is empty"),
        ("/completion", {"prompt": [1, 99_999]}, "99999 is no token id"),
        ("/completion", {"prompt": [10**30]}, "is no token id"),
        ("/completion", {"prompt": "a", "n_probs": 101}, "n_probs: Input should be less"),
        ("/completion", {"prompt": "a", "temperature": "hot"}, "temperature"),
        ("/completion", {"prompt": "a", "top_k": 2**40}, "top_k"),
        ("/completion", {"prompt": "a", "grammar": "root ::= ("}, "grammar does not parse"),
        ("/completion", {"prompt": "a", "grammar": 'a ::= "b"'}, "no rule named root"),
        ("/completion", {"prompt": "a", "json_schema": {"type": "wheel"}}, "wheel"),
        ("/completion", {"prompt": "a", "logit_bias": {"-1": 1}}, "-1 is no token id"),
        ("/v1/completions", {"prompt": ["a", "b"]}, "one prompt"),
        ("/v1/completions", {"prompt": "a", "n": 2}, "n: Input should be 1"),
        ("/v1/chat/completions", {"messages": []}, "messages"),
        ("/v1/chat/completions", {"messages": [{"role": "king"}]}, "messages.0.role"),
        ("/extras/detokenize", {"tokens": [99_999]}, "token ids run from"),
    ],
)
def test_a_bad_body_gets_its_cause(server, path, body, cause):
    response = server.call(path, body)
    assert response.status == 400
    assert cause in response.json["error"]["message"]
    if "extras" not in path:
        assert server.record(response).outcome == "rejected"


def test_a_request_for_many_answers_is_one_rejected_record(server):
    before = server.metric("npast_requests_total")
    response = server.call("/v1/completions", {"prompt": "a", "n": 1024})
    assert server.record(response).outcome == "rejected"
    assert server.metric("npast_requests_total") == before + 1


@pytest.mark.parametrize(
    ("path", "body", "kept", "notes"),
    [
        ("/completion", {"prompt": "a b " * 900}, "a b " * 900, 0),
        ("/completion", {"prompt": "a b " * 255_000}, "a b " * 131_072, 1),
        ("/chat/completions", {"messages": USER * 200}, "\n\n".join(["user: Hi"] * 200), 1),
    ],
    ids=["text", "past the limit", "chat"],
)
def test_a_prompt_that_is_too_long_is_kept_and_not_counted(server, path, body, kept, notes):
    before = server.metric("npast_prompt_tokens_total")
    record = server.record(server.call(path, body))
    assert (record.outcome, record.prompt_text, len(record.notes)) == ("rejected", kept, notes)
    assert [finding.code for finding in record.findings] == ["prompt_truncated"]
    assert server.metric("npast_prompt_tokens_total") == before


def test_clients_that_leave_in_the_queue_or_in_a_long_prompt_keep_theirs(model_path, db):
    ids = [1000 + n % 977 for n in range(8000)]
    with npast_server("serve", model_path, "--threads", 1, "--n-ctx", 8192, db=db) as server:
        with open_request(f"{server.url}/completion", {"prompt": ids}):
            eventually(lambda: server.metric("npast_requests_running") == 1)
            with open_request(f"{server.url}/completion", {"prompt": [5, 6]}):
                eventually(lambda: server.metric("npast_requests_waiting") == 1)
            queued = server.newest(outcome="cancelled")
        eventually(lambda: len(server.store.summaries(outcome="cancelled")) == 2)
        counted = server.metric("npast_prompt_tokens_total")
        after = server.record(server.call("/completion", {"prompt": ids[:513], "n_predict": 1}))
    left = next(server.store.generations())
    assert ([piece.id for piece in queued.prompt.tokens], queued.prompt.processed) == ([5, 6], None)
    assert [piece.id for piece in left.prompt.tokens] == ids
    assert 512 <= left.prompt.processed == counted < 8000
    assert (after.prompt.cached, after.prompt.processed, len(after.tokens)) == (512, None, 1)


def test_a_body_past_the_limit_is_refused_before_it_is_sent(server):
    response = server.call("/completion", b"", headers={"content-length": str(10**10)})
    assert response.status == 413


def test_a_full_queue_refuses_at_once(model_path, db):
    arguments = model_path, "--threads", 1, "--max-waiting", 1
    with npast_server("serve", *arguments, db=db) as server:
        url = f"{server.url}/completion"
        with open_request(url, LONG), open_request(url, LONG):
            eventually(lambda: server.metric("npast_requests_waiting") == 1)
            eventually(lambda: server.metric("npast_requests_running") == 1)
            assert server.call("/completion", LONG).status == 429


def test_the_key_guards_all_that_reveals_content_and_is_never_recorded(model_path, db, otlp):
    key, body = "sesame-1234", {"prompt": "a", "max_tokens": 1, "messages": USER, "input": "a"}
    with npast_server("serve", model_path, "--threads", 1, "--api-key", key, db=db) as server:
        for path in ("/completion", "/v1/completions", "/v1/chat/completions", "/extras/tokenize"):
            assert server.call(path, body).status == 401
            assert server.call(path, body, headers={"authorization": "Bearer no"}).status == 401
            assert server.call(path, body, headers={"authorization": f"Bearer {key}"}).status == 200
        assert server.call("/v1/models").status == 401
        assert server.call("/metrics").status == 200
    assert len(otlp.spans) == 3
    assert key not in repr([otlp.bodies, list(server.store.generations()), server.process.output])


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_stopping_flushes_what_finished_and_what_ran(model_path, db, otlp, stop):
    with npast_server("serve", model_path, "--threads", 1, db=db) as server:
        server.call("/completion", LONG | {"n_predict": 2})
        with open_request(f"{server.url}/completion", LONG | {"n_predict": 4000}) as connection:
            eventually(lambda: server.metric("npast_predicted_tokens_total") > 2)
            server.process.send_signal(stop)
            assert server.process.wait(60) == 0
            assert b"the server is stopping" in connection.makefile("rb").read()
    assert [span.attributes["npast.outcome"] for span in otlp.spans] == ["ok", "interrupted"]
    assert [g.outcome for g in server.store.generations()] == ["ok", "interrupted"]


def refusal(*arguments):
    done = npast("serve", "--port", 0, *arguments)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
    return done.stderr


def test_a_busy_port_is_named(model_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"cannot listen on 127.0.0.1:{port}" in refusal(model_path, "--port", port)


def test_a_missing_or_broken_model_is_named(model_path, tmp_path):
    assert "there is no model file at" in refusal(tmp_path / "absent.gguf")
    (tmp_path / "page.gguf").write_text("<html>")
    assert "is not a GGUF file" in refusal(tmp_path / "page.gguf")
    with model_path.open("rb") as whole:
        (tmp_path / "cut.gguf").write_bytes(whole.read(5_000_000))
    assert "may be cut short" in refusal(tmp_path / "cut.gguf")
    assert "--chat-format" in refusal(model_path, "--chat-format", "semaphore")
