"""The commands that read the store."""

import json
import sqlite3
import subprocess
from contextlib import closing

import pytest

from npast.record import Finding, Prompt, from_json
from tests.support.processes import NPAST, npast
from tests.support.records import START_NS, make_generation, store_all

HOUR_NS = 3600 * 10**9


@pytest.fixture
def stored(db, monkeypatch):
    monkeypatch.setenv("NPAST_DB", str(db))
    loop = Finding(code="repetition_loop", token_index=1, message="It loops.", remedy="Stop it.")
    generations = [
        make_generation(id="aa11", trace_id="1" * 32, span_id="1" * 16, sampled=True),
        make_generation(
            id="bb22",
            prompt=Prompt(text="鐵道 \x1b[2J"),
            findings=[loop],
            start_ns=START_NS + HOUR_NS,
        ),
    ]
    store_all(db, generations)
    return generations


def test_list_is_newest_first_plain_and_filtered(stored):
    heading, newest, oldest = npast("list").stdout.splitlines()
    assert heading.split()[:3] == ["id", "time", "model"]
    assert newest.startswith("bb22")
    assert newest.endswith("repetition_loop  鐵道 \\x1b[2J")
    assert oldest.startswith("aa11")
    for flags in (["--search", "鐵道"], ["--finding", "REPETITION_LOOP"], ["-n", 1]):
        assert json.loads(npast("list", "--json", *flags).stdout)["id"] == "bb22"
    assert "No stored generation matches" in npast("list", "--outcome", "error").stderr


def test_show_has_the_text_the_findings_and_on_request_the_tokens(stored):
    page = npast("show", "last").stdout
    assert "! repetition_loop at token 1\n    It loops.\n    Fix: Stop it." in page
    assert "\x1b" not in page
    assert npast("show", "aa", "--tokens").stdout.count("▸") == 3
    assert from_json(npast("show", "1" * 32, "--json").stdout) == stored[0]


def test_export_is_oldest_first_in_the_documented_shape(stored):
    lines = npast("export", env={"LC_ALL": "C"}).stdout.splitlines()
    assert [from_json(line) for line in lines] == stored
    record = json.loads(lines[0])
    assert record.items() >= {"format": 1, "capture": "engine", "findings": []}.items()
    assert record["tokens"][0].keys() >= {"index", "id", "text", "prob", "n_past", "top"}
    assert "null" not in lines[0]


def test_export_takes_ids_and_times(stored):
    def exported(*flags):
        return [json.loads(line)["id"] for line in npast("export", *flags).stdout.splitlines()]

    assert exported("bb") == exported("--since", "2023-11-14T23:00Z") == ["bb22"]
    assert exported("--until", "2023-11-14t23:00z") == ["aa11"]
    assert exported("--since", "2h") == []
    assert "neither a time" in npast("export", "--since", "teatime").stderr


def test_export_saves_what_a_damaged_store_still_has(stored, db):
    with closing(sqlite3.connect(db)) as file, file:
        file.execute("UPDATE chunks SET data = x'00' WHERE seq = 1")
    done = npast("export")
    assert from_json(done.stdout) == stored[1]
    assert (done.returncode, "1 generations could not be read" in done.stderr) == (1, True)


@pytest.mark.parametrize("command", [["export"], ["show", "--tokens"]])
def test_a_reader_that_leaves_early_causes_no_traceback(db, command):
    store_all(db, [make_generation(5000)])
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*NPAST, *command, "--db", db], **pipes) as process:
        process.stdout.read(10)
        process.stdout.close()
        assert process.stderr.read() == b""


def test_an_empty_or_wrong_store_says_what_to_do(db):
    assert "`npast demo` records" in npast("list", "--db", db).stderr
    assert "has no generations yet" in npast("show", "--db", db).stderr
    db.write_text("Dear diary, " * 100)
    done = npast("list", "--db", db)
    assert (done.returncode, "is not an npast store" in done.stderr) == (1, True)


def test_resend_sends_a_time_range_under_its_own_ids(stored, otlp):
    done = npast("resend", "--until", "2023-11-14T23:00Z")
    assert (done.returncode, done.stderr) == (0, "Sent 1 span.\n")
    [span] = otlp.spans
    assert (span.trace_id, span.message.start_time_unix_nano) == ("1" * 32, START_NS)
    assert len(span.events("token")) == 3


def test_resend_fails_when_the_spans_do_not_arrive(stored, otlp):
    otlp.status = 400
    done = npast("resend")
    assert (done.returncode, "2 spans did not reach" in done.stderr) == (1, True)
