"""`npast run` around llama-server's router, which starts a server for each model."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from tests.support import programs
from tests.support.fast_model import fast_model
from tests.support.processes import eventually, free_port, npast
from tests.support.servers import call, npast_server, open_request

ASK = {"prompt": "1, 2, 3,", "n_predict": 4, "return_tokens": True}


@pytest.fixture(scope="module")
def router(tmp_path_factory):
    folder = tmp_path_factory.mktemp("router")
    (folder / "models").mkdir()
    for name in ("small", "large", "late", "next", "asleep"):
        (folder / f"models/{name}.gguf").symlink_to(fast_model())
    (folder / "presets.ini").write_text(
        "[small]\nc = 256\n[large]\nc = 32768\n[late]\nc = 256\n[next]\nc = 256\n"
        "[asleep]\nc = 256\n"
        f"[vectors]\nmodel = {fast_model()}\nc = 256\nembeddings = true\npooling = mean\n"
    )
    models = "--models-dir", folder / "models", "--models-preset", folder / "presets.ini"
    command = programs.llama_server(), *models, "-t", 1, "-tb", 1, "-fa", "on", "--offline"
    cache = {"LLAMA_CACHE": folder, "HF_HOME": folder}
    with npast_server("run", "--", *command, db=folder / "npast.db", env=cache) as server:
        yield server


def answer(server, model, **more):
    response = server.call("/completion", ASK | {"model": model} | more)
    return response.json, server.record(response)


def child_of(server, name):
    children = psutil.Process(server.process.pid).children(recursive=True)
    # A killed model stays a zombie until the router waits for it.
    return next(c for c in children if name in (c.as_dict(["cmdline"])["cmdline"] or ()))


def ring_bytes(server):
    files = Path(f"/proc/{server.process.pid}/fd").iterdir()
    rings = [f for f in files if f.is_symlink() and "npast-tap" in os.path.realpath(f)]
    assert rings
    return sum(ring.stat().st_blocks * 512 for ring in rings)


def test_models_that_answer_the_same_prompt_at_once_each_keep_their_own(router):
    models = ["small", "large"] * 12
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda model: answer(router, model), models))
    for model, (reply, record) in zip(models, answers, strict=True):
        assert (record.capture, record.model) == ("engine", model)
        assert record.runtime.n_ctx == {"small": 256, "large": 32768}[model]
        assert ([t.id for t in record.tokens], record.runtime.gpu_layers) == (reply["tokens"], 0)
    assert "over HTTP" not in router.process.output


def test_prompts_with_the_same_answer_are_told_apart_behind_a_router(router):
    prompts = [f"question {n}" for n in range(16)]
    same = {"grammar": 'root ::= "Y"', "n_predict": 1}
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda prompt: answer(router, "large", prompt=prompt, **same), prompts)
    assert [(r.prompt_text, r.answer_text) for _, r in answers] == [(p, "Y") for p in prompts]


def test_loading_is_a_phase_of_its_own_and_a_scrape_loads_nothing(router):
    router.call("/metrics?model=late")
    states = {m["id"]: m["status"]["value"] for m in router.call("/models").json["data"]}
    assert states["late"] == "unloaded"
    (_, first), (_, second) = answer(router, "late"), answer(router, "late")
    timings = first.timings
    phases = timings.load_ms + timings.queue_ms + timings.prompt_ms
    assert phases == pytest.approx(first.first_token_ms, abs=1)
    assert first.notes == ["It waited for its model to be loaded."]
    assert (second.timings.load_ms, second.notes) == (None, [])
    assert router.metric("npast_load_duration_seconds_count", model="late") == 1
    router.call("/completion", ASK | {"model": "made-up"})
    assert "made-up" not in router.call("/metrics").text


def test_behind_the_proxy_too_loading_is_no_time_in_the_queue(router, db):
    with npast_server("proxy", router.url, db=db) as proxy:
        (_, first), (_, second) = answer(proxy, "asleep"), answer(proxy, "asleep")
    assert (first.model, first.timings.load_ms > first.timings.queue_ms) == ("asleep", True)
    assert second.timings.load_ms is None


def test_a_crash_loses_nothing_of_the_others_and_its_ring_is_given_back(router):
    answer(router, "small"), answer(router, "large")
    held = ring_bytes(router)
    endless = ASK | {"model": "large", "n_predict": 30_000, "stream": True}
    with open_request(f"{router.url}/completion", endless):
        crashed = router.newest(outcome="running")
        eventually(lambda: router.store.get(crashed.id).tokens)
        child_of(router, "large").kill()
        reply, record = answer(router, "small")
        assert [token.id for token in record.tokens] == reply["tokens"]
        eventually(lambda: router.store.get(crashed.id).outcome == "error")
    eventually(lambda: ring_bytes(router) < held)
    assert (router.store.get(crashed.id).missing, answer(router, "next")[1].missing) == (0, 0)


def test_a_run_that_no_request_claims_is_recorded(router):
    answer(router, "small")
    [port] = [c.laddr.port for c in child_of(router, "small").net_connections() if not c.raddr]
    call(f"http://127.0.0.1:{port}/completion", {"prompt": "aside", "grammar": 'root ::= "Hm"'})
    eventually(lambda: router.newest(outcome="ok").prompt_text == "aside")
    record = router.newest(outcome="ok")
    assert (record.model, record.route, record.stop_cause) == ("small", None, "end_token")
    assert record.answer_text.startswith("Hm")


def test_embeddings_are_counted_under_their_model_and_not_listed(router):
    stored = router.store.count()
    response = router.call("/v1/embeddings", {"model": "vectors", "input": ["a b c", "d e"]})
    labels = {"model": "vectors", "operation": "embeddings"}
    eventually(lambda: router.metric("npast_input_tokens_total", **labels))
    assert router.metric("npast_input_tokens_total", **labels) == 5
    assert response.json["usage"]["prompt_tokens"] == 5
    assert router.metric("npast_requests_total", model="vectors") == 0
    answer(router, "small")
    assert router.store.count() == stored + 1


def test_the_upstream_cannot_be_npast_itself():
    port = free_port()
    done = npast("run", "--port", port, "--upstream", f"localhost:{port}", "--", "true")
    assert (done.returncode, "own address" in done.stderr) == (1, True)


def test_reranking_gets_a_span(proxy, otlp):
    with proxy("--reranking", "-a", "ranker", model=fast_model()) as server:
        body = {"query": "tree", "documents": ["oak", "a stone"]}
        response, bare = (
            server.call("/v1/rerank", body),
            call(f"{server.upstream.url}/rerank", body),
        )
        labels = {"gen_ai_operation_name": "rerank"}
        eventually(lambda: server.metric("gen_ai_server_request_duration_seconds_count", **labels))
    [span] = otlp.spans
    assert (response.status, response.json["usage"]) == (200, bare.json["usage"])
    assert (span.name, server.store.count()) == ("rerank ranker", 0)
    assert "gen_ai.usage.output_tokens" not in span.attributes
    assert span.attributes["gen_ai.usage.input_tokens"] == bare.json["usage"]["prompt_tokens"]
