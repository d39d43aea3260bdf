import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npast.assembly import build_recorder
from npast.pipeline import health
from npast.pipeline.options import Options
from npast.record import Finding, Generation, Prompt, from_json, piece_text, to_json
from npast.store import NotFound, Store
from tests.support.processes import eventually
from tests.support.records import START_NS, make_generation, make_token, store_all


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
    recorder.pipeline.flush()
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
    [stored] = store.generations()
    assert (stored.outcome, stored.tokens == tokens) == ("ok", True)


def test_filters_and_paging(db):
    loop = [Finding(code="repetition_loop", message="m", remedy="r")]
    fields = [{"model": "a"}, {"model": "b", "findings": loop}, {"outcome": "error"}]
    store = store_all(db, [make_generation(id=str(i), **f) for i, f in enumerate(fields)])
    assert ids(store.summaries(model="a")) == ["0"]
    assert ids(store.summaries(finding="repetition_loop")) == ["1"]
    assert ids(store.summaries(outcome="error")) == ["2"]
    assert ids(store.summaries(before=store.summaries(limit=1)[0].seq)) == ["1", "0"]


def test_the_slowest_of_a_time_come_first(db):
    tokens = {"quick": 1, "old": 90, "slow": 50, "usual": 5}
    generations = [make_generation(count, id=id) for id, count in tokens.items()]
    generations[1].start_ns -= 10**9
    store = store_all(db, [*generations, make_generation(id="open", end_ns=None)])
    listed = store.summaries(order="duration", since_ns=START_NS)
    assert [(s.id, s.duration_ms) for s in listed] == [
        ("slow", 260),
        ("usual", 35),
        ("quick", 15),
        ("open", None),
    ]
    assert store.summaries(order="first_token")[0].first_token_ms == 1010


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
