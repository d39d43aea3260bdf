"""The real Ollama, with a home of its own, behind `npast run` and `npast proxy`."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import ollama as client
import psutil
import pytest

from npast.analysis.findings import diagnose
from npast.web.proxy.app import MAX_BODY_BYTES
from npast.web.proxy.ollama import wanted_address
from tests.support.fast_model import fast_model
from tests.support.ollama import cli, create, ollama_serve
from tests.support.picky import picky
from tests.support.processes import eventually
from tests.support.servers import call, npast_server, open_request
from tests.web.proxy.requests import TOOL, USER

N_CTX = 256
TEMPLATE = (
    "{{ if .Tools }}{{ .Tools }}{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}\n"
    "{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ .Content }}"
    '{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}'
    "{{ end }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"
    "{{ if .Think }}<think>{{ end }}"
)
PLAIN = {"model": "tiny", "think": False}
SAID = PLAIN | {"format": {"const": "Hi there"}}
LONG = "one two three " * 150
HISTORY = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": LONG},
    {"role": "assistant", "content": "ok"},
    {"role": "user", "content": LONG},
    {"role": "assistant", "content": "ok"},
    *USER,
]


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    with ollama_serve(tmp_path_factory.mktemp("ollama"), N_CTX) as server:
        create(server, "tiny", fast_model(), TEMPLATE)
        yield server


def traced(server, path, body):
    response = server.call(path, body)
    assert response.status == 200, response.text
    return server.record(response)


def found(record):
    wanted = ("history_dropped", "prompt_truncated")
    return {finding.code: finding for finding in record.findings if finding.code in wanted}


def timeless(response):
    lines = [line.removeprefix("data: ") for line in response.text.split("\n")]
    varying = ("created", "created_at", "id")

    def steady(pairs):
        return [(k, v) for k, v in pairs if k not in varying and not k.endswith("duration")]

    return [json.loads(x, object_pairs_hook=steady) if x[:1] == "{" else x for x in lines]


SHAPED = {"type": "json_schema", "json_schema": {"schema": SAID["format"]}}
CALL = {"const": {"name": "weather", "arguments": {"city": "Oslo"}}}
REQUESTS = {
    "chat": ("/api/chat", SAID | {"messages": USER}),
    "generate": ("/api/generate", SAID | {"prompt": "Say hello."}),
    "own logprobs": ("/api/chat", SAID | {"messages": USER, "logprobs": True}),
    "tool": ("/api/chat", PLAIN | {"messages": USER, "tools": [TOOL], "format": CALL}),
    "openai": (
        "/v1/chat/completions",
        {
            "model": "tiny",
            "messages": USER,
            "response_format": SHAPED,
            "reasoning_effort": "none",
            "temperature": 0,
        },
    ),
}


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("name", REQUESTS)
def test_the_client_gets_what_ollama_gives_and_the_record_has_its_tokens(ollama, name, stream):
    path, body = REQUESTS[name][0], REQUESTS[name][1] | {"stream": stream}
    response = ollama.call(path, body)
    assert timeless(response) == timeless(call(ollama.bare + path, body))
    record = ollama.record(response)
    assert (record.engine, record.model, record.outcome) == ("ollama", "tiny:latest", "ok")
    assert ("Oslo" if name == "tool" else '"Hi there"') in record.answer_text
    assert record.finish_reason == ("tool_calls" if name == "tool" else "stop")
    *listed, end = record.tokens
    assert all(token.prob is not None and not token.missing for token in listed)
    assert (end.missing, listed[0].n_past, record.notes) == (True, record.prompt.count, [])
    assert (record.runtime.n_ctx, record.runtime.gpu_layers, found(record)) == (N_CTX, 0, {})
    assert "Say hello." in record.prompt_text
    timings = record.timings
    assert name == "openai" or (timings.load_ms and timings.prompt_ms and timings.predict_ms)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/messages", {"messages": USER, "max_tokens": 3}),
        ("/v1/responses", {"input": "Say hello.", "max_output_tokens": 3}),
        ("/v1/completions", {"prompt": "Say hello.", "max_tokens": 3}),
    ],
)
def test_routes_without_logprobs_have_their_counts(ollama, path, body, stream):
    body = body | {"model": "tiny", "stream": stream, "temperature": 0}
    asked = {"model": "tiny", "messages": USER, "stream": False, "options": {"num_predict": 1}}
    count = call(f"{ollama.bare}/api/chat", asked).json["prompt_eval_count"]
    response = ollama.call(path, body)
    record = ollama.record(response)
    assert (record.outcome, record.missing, record.prompt.count) == ("ok", 3, count)
    assert path != "/v1/completions" or timeless(response) == timeless(
        call(ollama.bare + path, body)
    )


@pytest.mark.parametrize("path", ["/api/chat", "/v1/chat/completions", "/v1/messages"])
def test_dropped_messages_are_reported_with_how_much_and_the_remedy_ends_it(ollama, path):
    body = {"model": "tiny", "messages": HISTORY, "max_tokens": 2, "options": {"num_predict": 2}}
    record = traced(ollama, path, body)
    [(code, finding)] = found(record).items()
    assert (code, finding.evidence["messages"]) == ("history_dropped", 3)
    assert 0 < finding.evidence["characters"] - 2 * len(LONG) < 120
    assert LONG not in record.prompt_text
    assert "Be brief." in record.prompt_text
    assert "num_ctx 8192 or OLLAMA_CONTEXT_LENGTH=8192" in finding.remedy
    if path == "/api/chat":
        body["options"] |= finding.change.request["options"]
        for _ in ("fresh", "cached"):
            roomy = traced(ollama, path, body)
            assert (found(roomy), roomy.notes, roomy.prompt_text.count(LONG)) == ({}, [], 2)


def test_a_cut_prompt_is_reported_and_one_that_just_fits_is_not(ollama):
    def asked(words):
        body = {"model": "tiny", "prompt": " one" * words, "raw": True}
        return traced(ollama, "/api/generate", body | {"options": {"num_predict": 1}})

    cut = asked(3 * N_CTX)
    lost = found(cut)["prompt_truncated"].evidence["cut_characters"]
    assert lost == pytest.approx(4 * (3 * N_CTX - cut.prompt.count), rel=0.05)
    for words in (N_CTX - 2, cut.prompt.count):
        fits = asked(words)
        assert (fits.prompt.count, found(fits)) == (words, {})
        assert len(fits.notes) == (words == N_CTX)  # It cannot be told from one just over.


@pytest.mark.parametrize("key", ["logprobs", "stream_options"])
def test_an_ollama_that_refuses_an_addition_answers_the_clients_own_request(ollama, db, key):
    path, body = REQUESTS["openai"][0], REQUESTS["openai"][1] | {"stream": True, "tools": [TOOL]}

    def objects(seen, fields):
        return seen == path and fields.get(key) and f"{key} is not supported with tools + stream"

    with (
        picky(ollama.bare, objects) as newer,
        npast_server("proxy", newer.url, db=db, ready="/api/version") as proxy,
    ):
        for _ in range(2):
            response = proxy.call(path, body)
            assert timeless(response) == timeless(call(ollama.bare + path, body))
            assert proxy.record(response).outcome == "ok"
        assert [seen for seen, _ in newer.seen].count(path) == 3


def test_thinking_is_in_the_record(ollama):
    body = {"model": "tiny", "messages": USER, "think": True, "options": {"num_predict": 3}}
    response = ollama.call("/api/chat", body | {"stream": False})
    thought = response.json["message"]["thinking"]
    assert (bool(thought), ollama.record(response).answer_text.strip()) == (True, thought.strip())


def test_a_model_without_video_memory_is_a_fallback_only_where_there_is_a_gpu(ollama):
    record = traced(ollama, "/api/chat", SAID | {"messages": USER})
    record.runtime.gpus = ()
    assert "cpu_fallback" not in [finding.code for finding in diagnose(record)]
    record.runtime.gpus = ("A card",)
    assert "num_gpu" in {f.code: f.remedy for f in diagnose(record)}["cpu_fallback"]


def test_npast_never_loads_a_model_that_was_to_be_unloaded(ollama):
    record = traced(ollama, "/api/chat", SAID | {"messages": HISTORY, "keep_alive": 0})
    assert (found(record), "not known" in record.notes[0]) == ({}, True)
    eventually(lambda: not ollama.call("/api/ps").json["models"])


def test_npasts_questions_run_nothing_on_the_model(ollama):
    """A run would take the place of the client's prompt in Ollama's cache."""

    def runs():
        return len(re.findall("loading cache slot|launch_slot_", ollama.process.output))

    body = PLAIN | {"options": {"num_predict": 1}}
    before = runs()
    call(f"{ollama.bare}/api/chat", body | {"messages": USER})
    each = eventually(lambda: runs() - before)
    record = traced(ollama, "/api/chat", body | {"messages": [*HISTORY, HISTORY[1]]})
    assert list(found(record)) == ["history_dropped", "prompt_truncated"]
    assert runs() == before + 2 * each


def test_errors_and_a_cancel_are_recorded_as_such(ollama):
    absent = ollama.call("/api/chat", {"model": "made-up", "messages": USER})
    assert (absent.status, ollama.record(absent).outcome) == (404, "rejected")
    assert "made-up" not in ollama.call("/metrics").text
    long = {"type": "array", "items": {"enum": [1, 2]}, "minItems": 1500}
    endless = PLAIN | {"prompt": "x", "format": long, "options": {"num_predict": 2500}}
    with open_request(f"{ollama.url}/api/generate", endless) as connection:
        connection.recv(1)
    assert ollama.newest(outcome="cancelled").tokens


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "rebound.example"},
        {"host": "203.0.113.7"},
        {"host": "box.local"},
        {"origin": "https://other.example"},
        {"origin": "http://localhost:3000"},
        {"host": "rebound.example", "origin": "http://rebound.example"},
    ],
)
def test_it_lets_in_just_whom_ollama_lets_in(ollama, headers):
    bare = call(f"{ollama.bare}/api/tags", headers=headers).status
    assert bare == (200 if "local" in str(headers) else 403)
    assert [ollama.call(path, headers=headers).status for path in ("/api/tags", "/metrics")] == [
        bare
    ] * 2
    if bare == 403:
        assert ollama.call("/npast/api/generations", headers=headers).status == 403
        assert ollama.call("/api/chat", SAID | {"messages": USER}, headers=headers).status == 403


def test_its_command_and_its_python_client_work_through_the_proxy(ollama, db):
    with npast_server("proxy", ollama.bare, db=db, ready="/api/version") as proxy:
        proxy.env = ollama.env | {"OLLAMA_HOST": proxy.url}
        assert "tiny:latest" in cli(proxy, "list")
        cli(proxy, "run", "tiny", "--think=false", "Say hello.")
        own = client.Client(proxy.url)
        parts = list(own.chat(**SAID, messages=USER, stream=True))
        assert "".join(part.message.content for part in parts).strip() == '"Hi there"'
        assert {part.logprobs for part in parts} == {None}
        eventually(lambda: len(proxy.store.summaries(outcome="ok")) == 2)
        assert len(proxy.newest().tokens) == parts[-1].eval_count


def test_a_blob_over_the_limit_for_bodies_is_passed_on_as_it_comes(ollama):
    part, count = bytes(range(256)) * 4096, MAX_BODY_BYTES // 2**20 + 2
    digest = hashlib.sha256(part * count).hexdigest()
    before = psutil.Process(ollama.process.pid).memory_info().rss
    for status in (201, 200):  # The second time, Ollama answers without reading it.
        response = ollama.call(f"/api/blobs/sha256:{digest}", (part for _ in range(count)))
        assert response.status == status
    assert psutil.Process(ollama.process.pid).memory_info().rss < before + MAX_BODY_BYTES / 2
    (ollama.home / f"models/blobs/sha256-{digest}").unlink()


def test_pull_streams_its_progress_from_a_stand_in_registry(ollama):
    blobs = {f"sha256:{hashlib.sha256(data).hexdigest()}": data for data in (b"{}", b"licence")}
    config, layer = ({"digest": name, "size": len(data)} for name, data in blobs.items())
    layer["mediaType"] = "application/vnd.ollama.image.license"
    manifest = json.dumps({"schemaVersion": 2, "config": config, "layers": [layer]}).encode()

    class Registry(BaseHTTPRequestHandler):
        def do_GET(self):
            data = blobs.get(self.path.rpartition("/")[2], manifest)
            self.send_response(200)
            self.send_header("content-length", len(data))
            self.send_header("location", f"http://{address}{self.path}")
            self.end_headers()
            self.wfile.write(data * (self.command == "GET"))

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as registry:
        address = f"127.0.0.1:{registry.server_port}"
        threading.Thread(target=registry.serve_forever).start()
        try:
            name = f"http://{address}/own/pulled"
            steps = list(client.Client(ollama.url).pull(name, insecure=True, stream=True))
        finally:
            registry.shutdown()
    assert (steps[0].status, steps[-1].status) == ("pulling manifest", "success")


@pytest.mark.parametrize(
    ("given", "address"),
    [
        ("", ("127.0.0.1", 11434)),
        ("0.0.0.0", ("0.0.0.0", 11434)),
        (":81", ("0.0.0.0", 81)),
        ('"[::1]:81"', ("::1", 81)),
        ("::", ("::", 11434)),
        ("http://localhost/x", ("localhost", 80)),
    ],
)
def test_ollama_host_keeps_its_meaning(monkeypatch, given, address):
    monkeypatch.setenv("OLLAMA_HOST", given)
    assert wanted_address() == address
