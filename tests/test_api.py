"""`npast.instrument()` from end to end: the real model, into real sinks."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from llama_cpp import Llama
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from prometheus_client import REGISTRY, CollectorRegistry, generate_latest

import npast
from npast.pipeline.options import CONTENT_VARIABLE
from npast.record import to_json
from npast.store import Store
from tests.support.grammars import saying

FRANCE = "The capital of France is"
PROGRAM = """
import sys
from llama_cpp import Llama
llama = Llama(sys.argv[1], n_threads=1, n_threads_batch=1, verbose=False)
llama("1, 2, 3,", max_tokens=140, temperature=0)
stream = llama("1, 2, 3,", stream=True)
next(stream)
"""


@pytest.fixture(autouse=True)
def _undone():
    yield
    npast.uninstrument()


def test_2000_tokens_reach_a_receiver_as_2000_events(load, otlp):
    llama = load(n_ctx=2048)
    npast.instrument()
    assert llama("1, 2, 3,", max_tokens=2000, temperature=0)["usage"]["completion_tokens"] == 2000
    npast.uninstrument()
    [span] = otlp.spans
    events = span.events("token")
    assert [event["token.index"] for event in events] == list(range(2000))
    assert all(len(event["token.top.probs"]) == 5 for event in events)
    assert span.name == "text_completion SmolLM2-135M-Instruct-Q8_0"
    assert span.attributes["npast.gpu.layers"] == 0


def test_the_span_is_a_child_in_the_applications_provider_with_all_its_events(llama):
    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    npast.instrument(tracer_provider=provider)
    with provider.get_tracer("app").start_as_current_span("handler") as parent:
        stream = llama("1, 2, 3,", max_tokens=150, temperature=0, stream=True)
    list(stream)
    _, span = spans.get_finished_spans()
    assert span.parent.span_id == parent.get_span_context().span_id
    assert sum(event.name == "token" for event in span.events) == 150


def test_uninstrument_restores_the_class_and_the_registry(llama):
    before = dict(vars(Llama))
    npast.instrument()
    npast.instrument(top_k=1)
    llama(FRANCE, max_tokens=2, temperature=0)
    labels = {"model": "SmolLM2-135M-Instruct-Q8_0"}
    assert REGISTRY.get_sample_value("npast_predicted_tokens_total", labels) == 2
    npast.uninstrument()
    assert dict(vars(Llama)) == before
    assert b"npast_" not in generate_latest(REGISTRY)


@pytest.mark.parametrize("how", ["on", "argument", "standard variable", "own variable"])
def test_with_content_off_no_text_and_no_id_reaches_any_sink(
    llama, otlp, db, capsys, monkeypatch, how
):
    if how == "standard variable":
        monkeypatch.setenv(CONTENT_VARIABLE, "NO_CONTENT")
    if how == "own variable":
        monkeypatch.setenv("NPAST_CONTENT", "false")
    registry = CollectorRegistry()
    npast.instrument(console=True, store=db, registry=registry, content=how != "argument")
    llama(FRANCE, max_tokens=4, temperature=0, stop=["Zanzibar"])
    loop = saying(" Paris is in France." * 20)
    llama(FRANCE, grammar=loop, max_tokens=80, temperature=0)  # Its finding has an excerpt.
    with pytest.raises(ValueError, match="Zanzibar"):  # This error quotes the request.
        llama(FRANCE, logit_bias={"Zanzibar": 1})
    metrics = generate_latest(registry).decode()
    npast.uninstrument()

    stored = list(Store(db).generations())
    spans = [
        (
            span.attributes,
            span.message.status,
            [span.events(e) for e in ("prompt", "token", "finding")],
        )
        for span in otlp.spans
    ]
    sinks = {
        "terminal": capsys.readouterr().out,
        "spans": repr(spans),
        "store": b"".join(map(to_json, stored)).decode(),
        "file": db.read_bytes().decode("latin-1"),
    }
    secret = re.compile(r"(?i:paris|france|zanzibar)|(?<![\w.])(7042|4649)(?![\w.])")
    leaks = {name for name, text in sinks.items() if secret.search(text)}
    assert leaks == (set(sinks) if how == "on" else set())
    assert "npast_predicted_tokens_total{" in metrics
    assert not secret.search(metrics)
    first = stored[0].tokens[0]
    assert (first.n_past, first.prob) == (5, pytest.approx(0.45, abs=0.15))
    assert otlp.spans[1].attributes["npast.finding.repetition_loop"] is True


@pytest.mark.parametrize("launcher", ["instrument", "opentelemetry-instrument"])
def test_a_program_that_just_exits_delivers_everything(model_path, otlp, monkeypatch, launcher):
    command = [sys.executable, "-c", "import npast; npast.instrument()" + PROGRAM]
    if launcher != "instrument":
        command = [Path(sys.executable).with_name(launcher), sys.executable, "-c", PROGRAM]
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")
        monkeypatch.setenv("OTEL_METRICS_EXPORTER", "none")
        monkeypatch.setenv("OTEL_LOGS_EXPORTER", "none")
    done = subprocess.run([*command, model_path], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    found = [(span.attributes["npast.outcome"], len(span.events("token"))) for span in otlp.spans]
    assert found == [("ok", 140), ("cancelled", 1)]


def test_with_no_endpoint_nothing_complains(model_path):
    program = "import npast; npast.instrument()" + PROGRAM
    done = subprocess.run([sys.executable, "-c", program, model_path], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def test_a_bad_setting_is_named(monkeypatch):
    with pytest.raises(ValueError, match="top_k must be from 0 to 100"):
        npast.instrument(top_k=101)
    monkeypatch.setenv("NPAST_TOP_K", "many")
    with pytest.raises(ValueError, match="NPAST_TOP_K"):
        npast.instrument()
