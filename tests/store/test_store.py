import gzip
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npast.assembly import build_recorder
from npast.pipeline import health
from npast.pipeline.options import Options
from npast.record import Finding, Generation, Prompt, from_json, piece_text, to_json
from npast.store import NotFound, Store, database
from tests.support.processes import eventually
from tests.support.records import make_generation, make_token, store_all

FORMATS = Path(__file__).with_name("formats")


def asking(text, **fields):
    return make_generation(prompt=Prompt(text=text), **fields)


def ids(found):
    return [one.id for one in found]


@given(st.lists(st.binary(max_size=6), max_size=20))
def test_any_bytes_come_back_exactly(tmp_path_factory, pieces):
    spelled = [dict(zip(("text", "hex"), piece_text(data), strict=True)) for data in pieces]
    generation = make_generation(tokens=[make_token(i, **piece) for i, piece in enumerate(spelled)])
    stored = store_all(tmp_path_factory.mktemp("db") / "db", [generation]).get("last")
    assert stored == generation == from_json(to_json(stored))
    assert [token.data for token in stored.tokens] == pieces


def test_only_its_owner_can_read_it(tmp_path):
    recorder = build_recorder(Options(store=tmp_path / "new" / "npast.db"))
    recorder.start(Generation(capture="engine"))
    recorder.flush()
    files = list((tmp_path / "new").iterdir())
    assert len(files) >= 3
    assert {path.stat().st_mode & 0o077 for path in [tmp_path / "new", *files]} == {0}
    recorder.close()


def test_the_oldest_make_room_and_the_size_holds(db):
    generations = [asking(os.urandom(2000).hex(), n_tokens=200) for _ in range(400)]
    kept = ids(store_all(db, generations, max_mb=2).generations())
    assert 20 < len(kept) < 400
    assert kept == ids(generations)[-len(kept) :]
    assert sum(path.stat().st_size for path in db.parent.iterdir()) <= 2_000_000
    assert ids(Store(db).summaries(search=generations[-1].prompt.text[50:70])) == kept[-1:]
    assert Store(db).summaries(search=generations[0].prompt.text[50:70]) == []


def test_one_that_would_push_out_most_others_is_dropped_and_counted(db, caplog):
    store = store_all(db, [make_generation(), asking(os.urandom(500_000).hex())], max_mb=1)
    assert store.count() == 1
    assert health.dropped() == {("store", "generations"): 1}
    assert "--db-max-mb" in caplog.text


def test_several_processes_write_at_once(db):
    program = (
        "import sys; from tests.support.records import *;"
        "[store_all(sys.argv[1], [make_generation(50) for _ in range(10)]) for _ in range(10)]"
    )
    root = Path(__file__).parents[2]
    writers = [subprocess.Popen([sys.executable, "-c", program, db], cwd=root) for _ in range(4)]
    assert [writer.wait() for writer in writers] == [0] * 4
    assert [len(generation.tokens) for generation in Store(db).generations()] == [50] * 400


def test_a_running_generation_can_be_followed(db):
    recorder, store = build_recorder(Options(store=db)), Store(db)
    recording = recorder.start(Generation(capture="engine"))
    for count in (1, 300, 302):
        tokens = recording.generation.tokens
        tokens += [make_token(index) for index in range(len(tokens), count)]
        eventually(lambda: [s.token_count for s in store.summaries()] == [count])  # noqa: B023
    assert [token.index for token in store.get("last", start=299).tokens] == [299, 300, 301]
    assert (store.get("last").outcome, list(store.generations())) == ("running", [])
    recording.finish()
    recorder.close()
    assert list(store.generations()) == [recording.generation]


@pytest.mark.parametrize(
    ("term", "found"),
    [
        ("STATION", [0]),
        ("鐵", [1]),
        ("鐵道", [1]),
        ("cafe\u0301", [1]),
        ('100% "sure', [2]),
        ("' OR 1 --", []),
        ("_", []),
        ("a\r\nb", [2]),
    ],
)
def test_search_finds_plain_text_in_any_script(db, term, found):
    texts = ["the Station", "台灣鐵道 Café", '100% "sure" a\nb']
    store = store_all(db, [asking(text, id=str(i), n_tokens=0) for i, text in enumerate(texts)])
    assert ids(store.summaries(search=term)) == [str(index) for index in found]


def test_filters_and_paging(db):
    loop = [Finding(code="repetition_loop", message="m", remedy="r")]
    fields = [{"model": "a"}, {"model": "b", "findings": loop}, {"outcome": "error"}]
    store = store_all(db, [make_generation(id=str(i), **f) for i, f in enumerate(fields)])
    assert ids(store.summaries(model="a")) == ["0"]
    assert ids(store.summaries(finding="repetition_loop")) == ["1"]
    assert ids(store.summaries(outcome="error")) == ["2"]
    assert ids(store.summaries(before=store.summaries(limit=1)[0].seq)) == ["1", "0"]


def test_a_name_is_an_id_its_start_or_a_trace_id(db):
    store = store_all(
        db, [make_generation(id="abc1", trace_id="f" * 32), make_generation(id="abc2")]
    )
    assert ids(map(store.get, ["abc1", "F" * 32, "ABC2", "last"])) == [
        "abc1",
        "abc1",
        "abc2",
        "abc2",
    ]
    with pytest.raises(NotFound, match="fits several"):
        store.get("abc")
    with pytest.raises(NotFound, match="no generation"):
        store.get("%")


def test_reading_creates_no_file(db):
    assert Store(db).summaries() == []
    assert not db.exists()


@pytest.mark.parametrize("version", range(1, len(database.MIGRATIONS) + 1))
def test_a_store_and_an_export_of_every_format_open_whole(db, version):
    """Each file in formats/ was written by the release that brought it. Never edit one."""
    db.write_bytes(gzip.decompress((FORMATS / f"store-{version}.db.gz").read_bytes()))
    lines = (FORMATS / f"export-{version}.jsonl").read_bytes().splitlines()
    stored = list(store_all(db, [make_generation()]).generations())[:-1]
    assert stored == [from_json(line) for line in lines]
    assert [json.loads(to_json(g)) for g in stored] == [json.loads(line) for line in lines]
    assert len(Store(db).summaries(search="capital of france")) == 1


def test_a_later_step_upgrades_an_older_store(db):
    generation = make_generation()
    store_all(db, [generation])
    database.MIGRATIONS.append(("CREATE TABLE later (x)",))
    try:
        assert Store(db).get("last") == generation
        with closing(sqlite3.connect(db)) as file:
            assert file.execute("SELECT count(*) FROM later").fetchone() == (0,)
    finally:
        database.MIGRATIONS.pop()
