import resource
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from npast.record import Piece, Prompt, to_json
from npast.store import Store
from tests.sources.logs.reading import kobold_request
from tests.support import llama_server as real
from tests.support.processes import NPAST, npast
from tests.support.records import make_generation
from tests.support.servers import npast_server
from tests.web.proxy.requests import CHAT, ROUTES, SPLIT, USER

FIXTURES = Path(__file__).parents[1] / "sources/logs/fixtures"
LOG = FIXTURES / "server-2024-json.log"


@pytest.fixture(autouse=True)
def _own_store(db, monkeypatch):
    monkeypatch.setenv("NPAST_DB", str(db))


def test_a_log_goes_to_the_terminal_the_store_and_otlp_once(db, otlp):
    first, again = npast("import", LOG), npast("import", "-", input=LOG.read_text())
    assert "Fix: Raise the context with --ctx-size" in first.stdout
    assert (first.returncode, again.returncode, again.stdout) == (0, 0, first.stdout)
    assert "2 generations from llama-server's log, 2 of them already stored" in again.stderr
    assert (Store(db).count(), len(Store(db).runs()), len(otlp.spans)) == (2, 1, 3)
    span = next(
        span for span in otlp.spans if "npast.run" in span.attributes and span.events("token")
    )
    assert (span.attributes["npast.capture"], span.message.start_time_unix_nano) == (
        "log",
        1715000002 * 10**9,
    )
    assert span.attributes["npast.finding.context_shift"] is True


def test_an_export_reads_back_as_it_was(tmp_path):
    npast("import", *FIXTURES.iterdir())
    exported, other = npast("export").stdout, tmp_path / "other.db"
    npast("import", "--db", other, "-", input="\ufeff" + exported.replace("\n", "\r\n\r\n"))
    assert npast("export", "--db", other).stdout == exported
    assert len(exported.splitlines()) == Store(other).count() > 30


def test_no_cache_miss_is_made_up_between_files_or_from_an_export(db, tmp_path):
    def request(first):
        pieces = [Piece(id=id, text="w") for id in (first, *range(100, 500))]
        return make_generation(prompt=Prompt(count=401, cached=0, tokens=pieces))

    files = {
        "export.jsonl": b"\n".join(to_json(request(first)) for first in (1, 2)).decode(),
        "one.txt": kobold_request(3),
        "two.txt": kobold_request(4),
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert "cache_miss" not in npast("import", *files, cwd=tmp_path).stdout
    assert Store(db).count() == 4
    assert "cache_miss" in npast("import", "-", input=files["one.txt"] + files["two.txt"]).stdout


@pytest.mark.parametrize(("flags", "kept"), [((), 8), (("--top-k", 2), 2), (("--top-k", 0), 0)])
def test_top_k_counts_where_it_is_given(db, flags, kept):
    npast("import", *flags, "-", input=to_json(make_generation(top_k=8)).decode())
    assert {len(token.top) for token in Store(db).get("last").tokens} == {kept}


def test_bad_files_are_named_and_the_others_still_imported(db, tmp_path):
    files = {
        "notes.txt": b"Dear diary\n",
        "empty.log": b"\r\n",
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    done = npast("import", *files, "absent.log", ".", LOG, cwd=tmp_path)
    assert (done.returncode, Store(db).count(), "Traceback" in done.stderr) == (1, 2, False)
    for message in (
        "notes.txt: it is in no format that npast reads. Those are: llama",
        "empty.log: it is empty",
        "absent.log: No such file",
        ".: Is a directory",
    ):
        assert f"Error: {message}" in done.stderr


def test_what_was_skipped_is_reported():
    done = npast("import", "-", input=LOG.read_text()[:-20])
    assert "skipped 1 line, from line 21: JSON that is cut off" in done.stderr


def test_an_endless_line_is_refused_within_a_cap_on_memory_and_what_came_before_is_kept(db):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (800_000_000, 800_000_000))

    with subprocess.Popen(["cat", LOG, "/dev/zero"], stdout=subprocess.PIPE) as endless:
        command = [*NPAST, "import", "-"]
        done = subprocess.run(command, stdin=endless.stdout, capture_output=True, preexec_fn=cap)
        endless.kill()
    assert b"line 22 is longer than the limit of 64 MiB" in done.stderr
    assert Store(db).count() == 2


@pytest.fixture(scope="module")
def observed(model_path, tmp_path_factory):
    """A verbose server under `npast run`, and the responses to requests that overlapped."""
    db = tmp_path_factory.mktemp("observed") / "npast.db"
    command = real.command(model_path, "-v", "-c", 512, "-np", 2, "--context-shift")
    requests = [
        (
            "/completion",
            {"prompt": "1, 2, 3," * 30, "n_predict": 30, "ignore_eos": True, "n_probs": 2},
        ),
        (
            CHAT,
            SPLIT
            | {
                "messages": USER,
                "stream": True,
                "logprobs": True,
                "top_logprobs": 2,
                "timings_per_token": True,
            },
        ),
        (
            "/completion",
            {"prompt": "x", "grammar": r'''root ::= "it's\n\n'\n    a\\n\r\n"''', "stream": True},
        ),
        ROUTES["/v1/messages stream"],
        ROUTES["/v1/responses"],
    ]
    with npast_server("run", "--", *command, db=db) as server, ThreadPoolExecutor(2) as pool:
        responses = list(pool.map(lambda request: server.call(*request), requests))
        records = [server.record(response) for response in responses]
    return server.process, responses, records


def test_a_verbose_log_gives_the_ids_and_positions_that_the_tap_did(observed, db):
    process, _, records = observed
    assert npast("import", process.log.name).returncode == 0

    def essence(g):
        shown = [(t.id, t.n_past, b"" if t.special else t.data) for t in g.tokens]
        return (
            shown,
            g.prompt.count,
            g.prompt.cached,
            [(s.token_index, s.discarded) for s in g.shifts],
        )

    assert sorted(map(essence, Store(db).generations())) == sorted(map(essence, records))
    assert any(record.shifts for record in records)


def test_todays_saved_responses_and_streams_read_back(observed, db):
    _, responses, records = observed
    placed = 0
    for response, record in zip(responses, records, strict=True):
        assert npast("import", "-", input=response.text).returncode == 0
        saved = Store(db).get("last")
        assert (saved.prompt.count, len(saved.tokens)) == (record.prompt.count, len(record.tokens))
        assert saved.answer_text == record.answer_text.replace("<|im_end|>", "").replace(
            "<|endoftext|>", ""
        )
        for token in saved.tokens:
            if token.n_past is not None:
                assert token.n_past == record.tokens[token.index].n_past
                placed += 1
    assert placed
    assert Store(db).count() == len(records)


def test_a_quiet_log_has_counts_and_shifts_and_names_the_flag_for_tokens(model_path, db):
    with npast_server(
        "run",
        "--",
        *real.command(model_path, "-c", 256, "-np", 1, "--context-shift"),
        db=db.with_name("live"),
    ) as server:
        body = {"prompt": "1, 2, 3," * 30, "n_predict": 30, "ignore_eos": True}
        record = server.record(server.call("/completion", body))
    assert "llama-server logs them with -v" in npast("import", server.process.log.name).stderr
    logged = Store(db).get("last")
    assert [token.n_past for token in logged.tokens] == [token.n_past for token in record.tokens]
    assert logged.findings[0].token_index == record.shifts[0].token_index
