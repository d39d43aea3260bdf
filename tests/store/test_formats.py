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
from npast.store import Store, StoreSink, erase, upgrading
from npast.store.schema import MIGRATIONS
from tests.support.processes import eventually, npast
from tests.support.records import make_generation, store_all

FORMATS = Path(__file__).with_name("formats")
SAMPLED = (FORMATS / "export-1.jsonl").read_bytes().splitlines()
TURNS = gzip.decompress((FORMATS / "export-1-turns.jsonl.gz").read_bytes()).splitlines()
DETAILS = gzip.decompress((FORMATS / "export-1-details.jsonl.gz").read_bytes()).splitlines()
HOLDS = {
    "store-1": SAMPLED,
    "store-1-turns": TURNS,
    "store-2": SAMPLED + TURNS,
    "store-2-details": DETAILS,
    "store-3": DETAILS,
}

KILLED = """
import os, signal, sys
from npast.store import StoreSink, database, upgrading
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
upgrading._STEP_SECONDS = 0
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
    return ask(db, "SELECT count(*) FROM generations WHERE format < 3")


def convert(db):
    sink = StoreSink(db, 1024, lossless=True)
    sink.finish(make_generation(id="new"))
    sink.flush()
    eventually(lambda: unconverted(db) == 0)
    sink.close(None)


def old(store):
    return [generation for generation in store.generations() if generation.id != "new"]


def test_every_format_has_a_sample():
    assert {f"store-{version + 1}" for version in range(len(MIGRATIONS))} <= set(HOLDS)


@pytest.mark.parametrize("name", HOLDS)
def test_a_store_opens_whole_and_is_upgraded_once(db, name):
    store = unpack(name, db)
    assert old(store) == [from_json(line) for line in HOLDS[name]]
    assert (ask(db, "PRAGMA user_version"), unconverted(db)) == (len(MIGRATIONS), 0)
    upgraded = db.read_bytes()
    assert len(store.summaries()) == len(HOLDS[name])
    assert store.report().requests == store.totals()[0].requests
    assert db.read_bytes() == upgraded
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
    ("name", "statement", "count", "version"),
    [
        ("store-1-turns", "CREATE INDEX by_duration", 1, 1),
        ("store-1-turns", "DROP TABLE", 1, 3),
        ("store-1-turns", "REPLACE INTO uses", 6, 3),
        ("store-2-details", "CREATE INDEX outdated", 1, 2),
        ("store-2-details", "UPDATE generations SET format", 7, 3),
    ],
)
def test_a_kill_in_the_middle_of_the_upgrade_loses_nothing(db, name, statement, count, version):
    store, expected = unpack(name, db), [from_json(line) for line in HOLDS[name]]
    command = [sys.executable, "-c", KILLED, db, statement, str(count)]
    assert subprocess.run(command, cwd=FORMATS.parents[2]).returncode == -signal.SIGKILL
    assert ask(db, "PRAGMA user_version") == version
    assert version < 3 or unconverted(db) > 0
    store.verify()
    assert old(store) == expected
    convert(db)
    assert old(store) == expected
    term, holders = ("marker0", 10) if name == "store-1-turns" else ("hunter-", 2)
    assert len(store.summaries(search=term)) == holders


@pytest.mark.parametrize(
    ("secret", "count"),
    [("hunter-call", 3), ("hunter-stop", 3), ("hunter-message", 1), ("hunter-error", 1)],
)
def test_delete_finds_the_text_that_format_2_did_not_index(db, secret, count):
    store = unpack("store-2-details", db)
    assert f"Deleted {count} " in npast("delete", "--db", db, "-y", "--search", secret).stdout
    assert secret.encode() not in db.read_bytes() + to_json(old(store))


def test_an_older_store_has_no_limit_until_it_is_given_one(db):
    unpack("store-2-details", db)
    assert npast("import", "--db", db, FORMATS / "export-1.jsonl").returncode == 0
    assert ask(db, "SELECT max_mb FROM limits") is None


def test_requests_are_stored_while_the_upgrade_goes_on(db, monkeypatch):
    store = unpack("store-1-turns", db)
    monkeypatch.setattr(upgrading, "_STEP_SECONDS", 0)  # One row a step, as if they were large.
    sink = StoreSink(db, 1024)
    for id in ("first", "second"):
        sink.finish(make_generation(id=id))
        sink.flush()
        assert ask(db, f"SELECT count(*) FROM generations WHERE id = '{id}'")
    assert unconverted(db) > 0
    eventually(lambda: unconverted(db) == 0)
    sink.close(None)
    assert (store.count(), health.dropped()) == (len(TURNS) + 2, {})


def test_a_damaged_row_does_not_hold_up_the_upgrade(db):
    store = unpack("store-1-turns", db)
    with closing(sqlite3.connect(db)) as file, file:
        file.execute("UPDATE chunks SET data = x'00' WHERE seq = 5")
    convert(db)
    damage = []
    assert len(list(store.generations(on_damage=damage.append))) == len(TURNS)
    assert len(damage) == 1
    assert store.totals()[0].requests == len(TURNS) + 1
    assert len(store.summaries(search="marker0")) == 10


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
