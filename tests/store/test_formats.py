"""Each file in formats/ was written by the release that brought its format. Never edit one."""

import gzip
import json
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from npast.pipeline import health
from npast.record import from_json, to_json
from npast.store import Store, StoreSink, conversion, erase
from npast.store.schema import MIGRATIONS
from tests.support.processes import eventually
from tests.support.records import make_generation, store_all

FORMATS = Path(__file__).with_name("formats")
SAMPLED = (FORMATS / "export-1.jsonl").read_bytes().splitlines()
TURNS = gzip.decompress((FORMATS / "export-1-turns.jsonl.gz").read_bytes()).splitlines()
HOLDS = {"store-1": SAMPLED, "store-1-turns": TURNS, "store-2": SAMPLED + TURNS}

KILLED = """
import os, signal, sys
from npast.store import StoreSink, conversion, database
from tests.support.records import make_generation

def connect(*arguments, plain=database.connect):
    db = plain(*arguments)
    db.set_trace_callback(watch)
    return db

def watch(statement, seen=[]):
    if statement.startswith(sys.argv[2]):
        seen.append(statement)
        if len(seen) == int(sys.argv[3]):
            os.kill(os.getpid(), signal.SIGKILL)

database.connect = connect
conversion._STEP_SECONDS = 0
sink = StoreSink(sys.argv[1], 1024, lossless=True)
sink.finish(make_generation(id="new"))
signal.alarm(60)
signal.pause()
"""


def unpack(name, db):
    db.write_bytes(gzip.decompress((FORMATS / f"{name}.db.gz").read_bytes()))
    return Store(db)


def ask(db, query):
    with closing(sqlite3.connect(db)) as file:
        return file.execute(query).fetchone()[0]


def unconverted(db):
    return ask(db, "SELECT count(*) FROM generations WHERE format = 1")


def convert(db, left=0):
    sink = StoreSink(db, 1024, lossless=True)
    sink.finish(make_generation(id="new"))
    sink.flush()
    eventually(lambda: unconverted(db) == left)
    sink.close(None)


def old(store):
    return [generation for generation in store.generations() if generation.id != "new"]


def test_every_format_has_a_sample():
    assert {f"store-{version + 1}" for version in range(len(MIGRATIONS))} <= set(HOLDS)


@pytest.mark.parametrize("name", HOLDS)
def test_a_store_opens_whole_before_and_after_a_writer_has_had_it(db, name):
    store = unpack(name, db)
    untouched = db.read_bytes()
    assert old(store) == [from_json(line) for line in HOLDS[name]]
    assert len(store.summaries()) == len(HOLDS[name])
    assert db.read_bytes() == untouched
    convert(db)
    assert [json.loads(to_json(g)) for g in old(store)] == [json.loads(x) for x in HOLDS[name]]
    assert ask(db, "SELECT (SELECT count(*) FROM prompts) + (SELECT count(*) FROM shards)") == 0


@pytest.mark.parametrize("name", ["store-1-turns", "store-2"])
def test_search_order_and_totals_do_not_depend_on_the_format(db, name):
    store = unpack(name, db)

    def answers():
        terms = ("marker8 HERE", "istanbul", "its answer", "cut short", "turn3")
        found = [[(s.id, s.match.where) for s in store.summaries(search=term)] for term in terms]
        slowest = store.summaries(order="first_token", until_ns=17 * 10**17, limit=2)
        return found, [s.id for s in slowest], store.totals(until_ns=17 * 10**17)

    before = found, slowest, (totals,) = answers()
    assert found == [
        [("turn9", "prompt"), ("turn8", "prompt")],
        [("plain", "prompt")],
        [("plain", "answer")],
        [("killed", "answer")],
        [("turn3", "id")],
    ]
    assert slowest == ["turn9", "turn8"]
    assert (totals.requests, totals.first_token_ms.median) == (9, 5010)
    assert totals.prompt_tokens - totals.cached_tokens == 9 * 101
    convert(db)
    assert answers() == before


@pytest.mark.parametrize(
    ("statement", "count", "version"),
    [("CREATE INDEX by_duration", 1, 1), ("DROP TABLE", 1, 2), ("REPLACE INTO uses", 6, 2)],
)
def test_a_kill_in_the_middle_of_the_upgrade_loses_nothing(db, statement, count, version):
    store, expected = unpack("store-1-turns", db), [from_json(line) for line in TURNS]
    command = [sys.executable, "-c", KILLED, db, statement, str(count)]
    assert subprocess.run(command, cwd=FORMATS.parents[2]).returncode == -signal.SIGKILL
    assert ask(db, "PRAGMA user_version") == version
    assert version == 1 or unconverted(db) > 0
    store.verify()
    assert old(store) == expected
    assert len(store.summaries(search="marker0")) == 10
    convert(db)
    assert old(store) == expected
    assert len(store.summaries(search="marker0")) == 10


def test_requests_are_stored_while_the_upgrade_goes_on(db, monkeypatch):
    store = unpack("store-1-turns", db)
    monkeypatch.setattr(conversion, "_STEP_SECONDS", 0)  # One row a step, as if they were large.
    sink = StoreSink(db, 1024)
    for id in ("first", "second"):
        sink.finish(make_generation(id=id))
        sink.flush()
        assert id in store
    assert unconverted(db) > 0
    eventually(lambda: unconverted(db) == 0)
    sink.close(None)
    assert (store.count(), health.dropped()) == (len(TURNS) + 2, {})


def test_a_damaged_row_does_not_hold_up_the_upgrade(db):
    store = unpack("store-1-turns", db)
    with closing(sqlite3.connect(db)) as file, file:
        file.execute("UPDATE chunks SET data = x'00' WHERE seq = 5")
    convert(db, left=1)
    damage = []
    assert len(list(store.generations(on_damage=damage.append))) == len(TURNS)
    assert len(damage) == 1
    assert store.totals()[0].requests == len(TURNS) + 1


@pytest.mark.parametrize("name", ["store-1-turns", "store-2"])
def test_deleting_leaves_no_old_index_and_no_quote_in_another_record(db, name):
    store = unpack(name, db)
    assert store.get("turn5").prompt.divergence.previous_text
    assert b"stanbul" in db.read_bytes()
    assert erase(db, ["plain"]) == 1
    assert b"stanbul" not in db.read_bytes()
    assert ask(db, "SELECT count(*) FROM sqlite_master WHERE name GLOB 'shard_*'") == 0
    assert store.get("turn5").prompt.divergence.previous_text is None
    assert store.get("turn6") == from_json(TURNS[6])
    assert store_all(db, [make_generation()]).count() == len(HOLDS[name])
