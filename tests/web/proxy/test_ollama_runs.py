"""The runs of a real Ollama."""

import json
import signal

import pytest

from npast.protocol.ollama.responses import read_ollama
from tests.support.fast_model import fast_model
from tests.support.ollama import create, ollama_serve
from tests.support.processes import eventually, npast, started_by
from tests.support.servers import open_request


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MAX_LOADED_MODELS", "1")
    with ollama_serve(tmp_path, 2048) as started:
        create(started, "a", fast_model(), "{{ .Prompt }}")
        yield started


def answer(server, model="a", **options):
    body = {"model": model, "prompt": "x", "stream": False, "options": {"num_predict": 2} | options}
    return server.record(server.call("/api/generate", body))


def thrash(generation):
    return next((one for one in generation.findings if one.code == "model_thrash"), None)


def test_two_models_in_turn_and_one_whose_context_changes(server):
    create(server, "b", fast_model(2048), "{{ .Prompt }}")
    answers = [answer(server, name) for name in "abab"]
    runs = server.store.runs()[::-1]
    assert [(run.id, run.model) for run in runs] == [(g.run, g.model) for g in answers]
    assert list(map(bool, map(thrash, answers))) == [False, False, False, True]
    assert thrash(answers[-1]).change.server_env == {"OLLAMA_MAX_LOADED_MODELS": "2"}
    assert runs[0].outcome == "stopped"
    assert {buffer.kind for buffer in runs[0].buffers} >= {"weights", "cache"}

    finding = thrash([answer(server, "b", num_ctx=size) for size in (512, 1024, 512)][-1])
    assert finding.reason == "context_changed"
    assert len({answer(server, "b", **finding.change.request["options"]).run for _ in "12"}) == 1
    assert server.store.runs(finding="engine_failed") == []
    from_log = json.loads(npast("explain", "--json", input=server.process.output).stdout)
    assert {"evicted", "context_changed"} <= {one.get("reason") for one in from_log["findings"]}


@pytest.mark.parametrize(("name", "reason"), [("SIGKILL", "killed"), ("SIGSEGV", "aborted")])
def test_a_runner_that_dies_in_an_answer(server, name, reason):
    first = answer(server)
    body = {"model": "a", "prompt": "x", "options": {"num_predict": 20_000}}
    with open_request(f"{server.url}/api/generate", body) as connection:
        connection.recv(1)
        [runner] = [p for p in started_by(server.process.pid, True) if "--model" in p.cmdline()]
        runner.send_signal(getattr(signal, name))
        [run] = eventually(lambda: server.store.runs(finding="engine_failed"))
    assert (run.id, run.findings[0].reason) == (first.run, reason)
    assert run.crash.requests == (server.newest(outcome="error").id,)
    assert answer(server).run != first.run
    eventually(lambda: server.store.run(run.id).run.crash.signal == name)
    assert server.metric("npast_engine_failures_total") == 1


def test_a_refusal_that_ollama_passes_on_from_llama_server_is_read():
    inner = {"message": "too long", "type": "exceed_context_size_error", "n_prompt_tokens": 9000}
    text = json.dumps({"error": inner}, separators=",:")
    for body in ({"error": text}, {"error": {"message": text, "type": "invalid_request_error"}}):
        [update] = read_ollama(body)
        assert (update.error.type, update.details) == ("exceed_context_size_error", inner)
