"""`npast stats`, the plain keys of an export, and the store from Python."""

import json
import re
import time
from datetime import datetime, timedelta
from pathlib import Path

import pytest

import npast as package
from npast.pipeline.redact import redact
from npast.record import Divergence, Finding, Generation, Prompt, export_line, from_json
from tests.support.processes import npast
from tests.support.records import START_NS, make_generation, make_token, store_all

MS = 10**6


def timed(waited_ms, **fields):
    tokens = [make_token(i, time_ns=START_NS + (waited_ms + 10 * i) * MS) for i in range(3)]
    return make_generation(tokens=tokens, **fields)


@pytest.fixture
def stored(db, monkeypatch):
    monkeypatch.setenv("NPAST_DB", str(db))
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    loop = [Finding(code="repetition_loop", message="", remedy="")]
    store_all(
        db,
        [
            *(timed(100 * n, model="a", prompt=Prompt(count=100, cached=75)) for n in range(1, 22)),
            timed(50, model="b\x1b[2J", prompt=Prompt(count=900), findings=loop, outcome="error"),
            Generation(capture="log", outcome="rejected"),
            make_generation(id="recent", model="c", start_ns=time.time_ns()),
        ],
    )


def stats(*flags):
    return [json.loads(line) for line in npast("stats", "--json", *flags).stdout.splitlines()]


def test_stats_add_up_what_is_known_and_leave_out_the_rest(stored):
    a, b, _, unnamed = stats("--by", "model")
    assert a == {
        "model": "a",
        "requests": 21,
        "outcomes": {"ok": 21},
        "prompt_tokens": 2100,
        "cached_tokens": 1575,
        "cache_reuse": 0.75,
        "output_tokens": 63,
        "findings": {},
        "first_token_ms": {"median": 1100, "p95": 2000},
        "tokens_per_second": {"median": 200, "p95": 200},
    }
    assert (b["findings"], "cache_reuse" in b) == ({"repetition_loop": 1}, False)
    assert set(unnamed) == {"requests", "outcomes", "output_tokens", "findings"}
    (dated,) = stats("--until", "1d")
    assert (dated["prompt_tokens"], dated["cache_reuse"]) == (3000, 0.75)


def test_a_count_that_a_log_does_not_tell_is_not_zero(db, monkeypatch):
    monkeypatch.setenv("NPAST_DB", str(db))
    ended = [Generation(capture="log", outcome=how, model=how) for how in ("ok", "rejected")]
    store_all(db, ended)
    rows = map(json.loads, npast("list", "--json").stdout.splitlines())
    assert {row["model"]: row.get("token_count") for row in rows} == {"ok": None, "rejected": 0}
    assert [totals.get("output_tokens") for totals in stats("--by", "model")] == [None, 0]
    assert npast("stats", "--by", "model").stdout.count(" out") == 1


def test_stats_by_local_day_and_since_an_age(stored):
    first, _, undated = stats("--by", "day")
    assert (first["day"], first["requests"], undated["requests"]) == ("2023-11-15", 22, 1)
    assert [totals["requests"] for totals in stats("--since", "1h")] == [1]


def test_stats_as_text(stored, tmp_path):
    lines = npast("stats", "--by", "model").stdout.splitlines()
    assert lines[:8] == [
        "a",
        "  requests     21: 21 ok",
        "  tokens       2,100 in, 63 out",
        "  cache reuse  75.0% (1,575 tokens)",
        "  first token  median 1.10 s, p95 2.00 s",
        "  tokens/s     median 200.0, p95 200.0",
        "  findings     none",
        "b\\x1b[2J",
    ]
    assert "No stored generation" in npast("stats", "--db", tmp_path / "none").stderr


def test_list_gives_the_slowest_and_what_matched(stored):
    slowest = npast("list", "--json", "--until", "1d", "--sort", "first-token", "-n", 1).stdout
    assert json.loads(slowest)["first_token_ms"] == 2100
    row = npast("list", "--since", "1h", "--search", "TRAIN  left").stdout.splitlines()[1]
    assert row.endswith("prompt: the train left a")


def test_an_export_has_plain_text_and_still_reads_back():
    tokens = [make_token(0, text="Sta"), make_token(1, text="tion 鐵")]
    generation = make_generation(tokens=tokens)
    line = export_line(generation)
    keys = ("prompt_text", "answer_text", "token_count", "first_token_ms")
    assert [json.loads(line)[key] for key in keys] == [" the train left a", "Station 鐵", 2, 10]
    assert "Station 鐵".encode() in line
    assert from_json(line) == generation
    assert set(json.loads(export_line(redact(generation)))) & set(keys) == set(keys[2:])
    assert not set(json.loads(export_line(Generation(capture="log")))) & set(keys)


def test_generations_chooses_by_age_and_text(stored, db):
    assert len(list(package.generations())) == 24
    for since in ("1h", timedelta(hours=1), datetime.now() - timedelta(hours=1)):
        assert [generation.id for generation in package.generations(since=since)] == ["recent"]
    (found,) = package.generations(search="train left a", db=db)
    assert (type(found), found.id) == (package.Generation, "recent")
    with pytest.raises(FileNotFoundError):
        package.generations(db=db.with_name("misspelt"))


def test_generations_hold_no_words_of_another_request(db):
    quoting = Divergence(index=1, previous_count=2, shared_after=0, previous_text="another's")
    store_all(db, [make_generation(prompt=Prompt(divergence=quoting))])
    assert next(package.generations(db=db)).prompt.divergence.previous_text is None


def test_token_rows_are_flat():
    tokens = [make_token(0), make_token(1), make_token(2, top_k=0, time_estimated=True)]
    rows = make_generation(id="g", tokens=tokens).token_rows()
    assert [(row["generation"], row["index"], row["gap_ms"]) for row in rows] == [
        ("g", 0, None),
        ("g", 1, 5),
        ("g", 2, None),
    ]
    assert (rows[0]["top2_text"], rows[0]["top2_prob"]) == (" train", 0.25)
    assert {type(value) for value in rows[1].values()} <= {str, int, float, bool, type(None)}


def test_the_example_in_the_docs_runs(stored, capsys):
    page = (Path(__file__).parents[2] / "docs" / "store.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(example, {})
    heading, *rows = capsys.readouterr().out.splitlines()
    assert heading.split() == ["generation", "index", "text", "top1_text"]
    assert [row.split()[1:3] for row in rows] == [["recent", str(index)] for index in range(3)]
