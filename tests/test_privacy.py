"""A marker goes into every field that can hold content, and no sink may show it with content off.

Each case also runs with content on, to prove that the search would have found it.
"""

import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from msgspec import inspect
from msgspec.structs import replace

from npast.pipeline.options import CONTENT_VARIABLE
from npast.record import Divergence, Failure, Finding, Generation, Piece, Pieces, from_json, to_json
from npast.store import Store
from tests.support import llama_server as real
from tests.support.processes import eventually, npast
from tests.support.records import make_generation, store_all
from tests.support.servers import npast_server

MARKER, MARKED_ID = "Zanzibar", 987_654_321
# The text fields that the engine or npast fills, never a request. All others get the marker.
OWN_TEXT = {
    "Generation": {"id", "trace_id", "span_id", "parent_span_id", "model", "route"}
    | {"response_id", "notes", "continues", "retries", "run", "agent", "started_by", "compacted_by"}
    | {"client", "conversation", "thread"},  # A request names these, but apart from its prompt.
    "Derived": {"origin"},  # An experiment's header names it, apart from its prompt.
    "Divergence": {"previous_id"},
    "Failure": {"type"},
    "Finding": {"code", "reason", "message", "remedy", "cause", "other", "lines"},
    "Change": {"server_flags", "drop_flags"},
    "Runtime": {"version", "gpus", "quantisation", "fingerprint", "cache_type"},
    "Settings": {"samplers", "lora", "tool_choice"},
    "Stall": {"other"},
    "Token": {"displaced_by"},
}
on_and_off = pytest.mark.parametrize("content", [True, False], ids=["on", "off"])


def planted(kind, name="", own=False):
    """A value of this type with every field set."""
    match kind:
        case inspect.StructType():
            own_text = OWN_TEXT.get(kind.cls.__name__, ())
            fields = {f.name: planted(f.type, f.name, f.name in own_text) for f in kind.fields}
            return kind.cls(**fields)
        case inspect.UnionType():
            return planted(kind.types[0], name, own)
        case inspect.ListType():
            return [planted(kind.item_type, name, own)]
        case inspect.VarTupleType():
            return (planted(kind.item_type, name, own),)
        case inspect.CustomType():
            return Pieces.of([planted(inspect.type_info(Piece))])
        case inspect.LiteralType():
            return kind.values[0]
        case inspect.StrType() if own:
            return "a" * (32 if name == "trace_id" else 16)
        case inspect.StrType():
            return MARKER.encode().hex() if name == "hex" else MARKER
        case inspect.DictType() if name == "constraints":
            return {"grammar": MARKER}
        case inspect.IntType():
            return MARKED_ID if name in ("id", "bos_id") else 0 if name == "index" else 1
    return {inspect.FloatType: 0.5, inspect.BoolType: False, inspect.DictType: {}}[type(kind)]


def shows_marker(data):
    data = data.encode() if isinstance(data, str) else data
    forms = MARKER, MARKER.encode().hex(), str(MARKED_ID)
    return any(form.lower().encode() in data.lower() for form in forms)


def stored(db):
    """Its files as they are, and what they hold once unpacked."""
    files = b"".join(path.read_bytes() for path in db.parent.glob(f"{db.name}*") if path.is_file())
    return files + to_json([[*Store(db).generations()], Store(db).summaries()])


def sent(otlp):
    return b"".join(otlp.bodies) + repr([span.message for span in otlp.spans]).encode()


def leaks(**sinks):
    return {name: shows_marker(data) for name, data in sinks.items()}


@pytest.fixture(autouse=True)
def _spans_with_prompts(request, monkeypatch):
    """In the cases that turn content on and off, which must find it in every sink."""
    if "content" in request.fixturenames:
        monkeypatch.setenv("NPAST_SPAN_PROMPT", "full")


@pytest.fixture
def record():
    return replace(planted(inspect.type_info(Generation)), outcome="error", sampled=True)


@on_and_off
def test_import(record, otlp, db, content):
    done = npast(
        *("import", "-", "--db", db, "--console", "tokens"),
        input=to_json(record).decode(),
        env={"NPAST_CONTENT": str(content)},
    )
    assert (done.returncode, Store(db).count(), len(otlp.spans)) == (0, 1, 1), done.stderr
    found = leaks(terminal=done.stdout + done.stderr, store=stored(db), spans=sent(otlp))
    assert found == dict.fromkeys(found, content)


@on_and_off
def test_what_leaves_a_store(record, otlp, db, content):
    store_all(db, [replace(record, tool_tokens={MARKER: 1})])
    outputs = {
        name: npast(*name.split(), "--db", db, env={"NPAST_CONTENT": str(int(content))}, check=True)
        for name in ("resend", "export", "show --json", "show --html")
    }
    found = leaks(**{name: done.stdout for name, done in outputs.items()} | {"resend": sent(otlp)})
    assert found == dict.fromkeys(found, content)


def test_search_finds_each_text_that_the_store_holds(record, db):
    """Digests, the bytes and alternatives of single tokens, and another request's words aside."""
    parts = to_json(record).decode().split(MARKER)
    names = [re.findall(r'"(\w+)":\[?"$', part)[0] for part in parts[:-1]]
    numbered = "".join(f"{part}<{at}>" for at, part in enumerate(parts[:-1])) + parts[-1]
    store = store_all(db, [from_json(numbered)])
    unfound = {name for at, name in enumerate(names) if not store.ids(search=f"<{at}>")}
    digests = {"grammar_digest", "logit_bias_digest", "history", "tail", "answer", "exchange"}
    assert unfound == digests | {"onward", "previous_text", "text"}
    found = store.get(record.id)
    for text in (found.text, found.prompt.text, found.tokens[0].merged_text):
        assert store.summaries(search=text)[0].match.text == text


def test_by_default_a_span_has_the_answer_and_nothing_of_the_prompt(otlp, db):
    def quoting(code, excerpt=MARKER, **evidence):
        return Finding(code=code, message="", remedy="", excerpt=excerpt, evidence=evidence)

    record = make_generation(outcome="error", error=Failure(type="500", message=MARKER))
    record.prompt.tokens = Pieces.of([Piece(id=MARKED_ID, text=MARKER)])
    record.findings = [
        *(quoting(code) for code in ("cache_miss", "bos_mismatch", "tool_loop", "from_the_future")),
        quoting("special_token_leak", in_prompt=1),
        quoting("repetition_loop", "again"),
    ]
    npast("import", "-", "--db", db, input=to_json(record).decode(), check=True)
    npast("resend", "--db", db, check=True)
    assert not shows_marker(sent(otlp))
    for span in otlp.spans:
        assert "".join(event["token.text"] for event in span.events("token")) == record.answer_text
        assert span.events("finding")[-1]["finding.excerpt"] == "again"
    npast("resend", "--db", db, env={CONTENT_VARIABLE: "true"}, check=True)
    assert (len(otlp.spans), shows_marker(sent(otlp))) == (3, True)


def test_the_previous_prompt_that_format_1_kept_never_leaves(otlp, db):
    record = make_generation()
    record.prompt.divergence = Divergence(
        index=1, previous_count=4, shared_after=2, previous_text=MARKER
    )
    record.findings = [Finding(code="cache_miss", message="", remedy="", excerpt=f"{MARKER} → a")]
    store_all(db, [record])
    assert shows_marker(stored(db))
    for name in ("resend", "export", "show --json", "show --html"):
        assert not shows_marker(npast(*name.split(), "--db", db, check=True).stdout)
    assert (len(otlp.spans), shows_marker(sent(otlp))) == (1, False)


REQUESTS = [
    # A loop, whose finding quotes it.
    ("/completion", {"prompt": MARKER, "grammar": f'root ::= "{f"{MARKER} " * 20}"'}),
    ("/completion", {"prompt": "x", "n_predict": 1, "stop": [MARKER], "samplers": [MARKER]}),
    ("/completion", {"prompt": f"{MARKER} " * 900}),  # Refused for its length.
    ("/v1/chat/completions", {"messages": [{"role": MARKER, "content": MARKER}], "max_tokens": 1}),
]


@on_and_off
@pytest.mark.parametrize("source", ["run", "proxy", "serve"])
def test_servers(model_path, otlp, db, source, content):
    own = "--console", "tokens", "--content" if content else "--no-content"
    with ExitStack() as stack:
        if source == "run":
            arguments = "--", *real.command(model_path, "--log-disable")
        elif source == "proxy":
            arguments = (stack.enter_context(real.llama_server(model_path)).url,)
        else:
            arguments = model_path, "--threads", 1, "--n-ctx", 512
        server = stack.enter_context(npast_server(source, *own, *arguments, db=db))
        for path, body in REQUESTS:
            server.call(path, body | {"model": MARKER})
        eventually(lambda: server.metric("npast_requests_total") >= 3)
        assert not shows_marker(server.call("/metrics").raw)
    found = leaks(terminal=server.process.output, store=stored(db), spans=sent(otlp))
    assert found == dict.fromkeys(found, content)


@on_and_off
def test_in_process(model_path, otlp, db, content):
    program = f"""
import sys, npast, llama_cpp
npast.instrument(console=True, store=sys.argv[2], content={content})
llama = llama_cpp.Llama(sys.argv[1], n_threads=1, n_threads_batch=1, verbose=False)
llama({MARKER!r}, max_tokens=2, stop=[{MARKER!r}], model={MARKER!r})
try:
    llama("x", logit_bias={{{MARKER!r}: 1}})
except ValueError:
    pass
"""
    output = subprocess.check_output([sys.executable, "-c", program, model_path, db])
    found = leaks(terminal=output, store=stored(db), spans=sent(otlp))
    assert found == dict.fromkeys(found, content)


@on_and_off
def test_logs(otlp, db, content):
    log = (Path(__file__).parent / "sources/logs/fixtures/server-today.log").read_text()
    marked = re.sub(r"(next token: +\d+) '[^'\n]+'", rf"\1 '{MARKER}'", log)
    done = npast(
        *("import", "-", "--db", db, "--console", "tokens"),
        input=marked,
        env={"NPAST_CONTENT": str(content)},
    )
    found = leaks(terminal=done.stdout + done.stderr, store=stored(db), spans=sent(otlp))
    assert found == dict.fromkeys(found, content)
