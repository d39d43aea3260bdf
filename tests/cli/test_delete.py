"""`npast delete` and `--keep`."""

import secrets
import sqlite3
import subprocess
import threading
import time
from contextlib import closing

import pytest
from msgspec.structs import replace

from npast.pipeline import health
from npast.record import Derived, Piece, Prompt
from npast.store import Store, StoreError, StoreSink, erase, erasing
from npast.store import sink as sinking
from tests.support import agents
from tests.support import llama_server as real
from tests.support.processes import NPAST, eventually, npast
from tests.support.records import START_NS, make_generation, make_token, store_all
from tests.support.servers import npast_server
from tests.support.traces import traces

DAY_NS = 86400 * 10**9


def delete(db, *arguments, answer=""):
    command = [*NPAST, "delete", "--db", db, *arguments]
    return subprocess.run(command, input=answer, capture_output=True, text=True)


def left(db):
    return [summary.id for summary in Store(db).summaries()]


def test_it_shows_what_will_go_and_asks_first(db):
    store_all(db, [make_generation(id="aa11"), make_generation(id="bb22")])
    for refusal in ("n\n", ""):
        asked = delete(db, "aa", answer=refusal)
        assert (asked.returncode, left(db)) == (1, ["bb22", "aa11"])
        assert "aa11" in asked.stdout
        assert "bb22" not in asked.stdout
    done = delete(db, "aa", "aa11", answer="y\n")
    assert (done.returncode, left(db)) == (0, ["bb22"])
    assert "Deleted 1 generation." in done.stdout
    assert "Spans that were already sent" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "give either ids"),
        (["--search", " "], "needs some text"),
        (["aa11", "--until", "1d"], "give either ids"),
        (["aa11", "zz"], "no generation 'zz'"),
        (["--until", "soon"], "neither a time"),
    ],
)
def test_an_unclear_choice_deletes_nothing(db, arguments, cause):
    store_all(db, [make_generation(id="aa11")])
    done = delete(db, "--yes", *arguments)
    assert (done.returncode > 0, cause in done.stderr, left(db)) == (True, True, ["aa11"])


def test_replays_and_branches_go_with_their_origin_and_the_question_counts_them(db):
    origins = {"replay": "aa11", "branch": "replay", "other": "bb22"}
    made = [
        make_generation(id=id, derived=Derived(kind="replay", origin=origin))
        for id, origin in origins.items()
    ]
    store_all(db, [make_generation(id="aa11"), make_generation(id="bb22"), *made])
    done = delete(db, "aa11", answer="y\n")
    assert "Delete 1 generation and 2 experiments made from it for good?" in done.stdout
    assert left(db) == ["other", "bb22"]


def test_age_and_search_narrow_each_other(db):
    times = {"old": START_NS, "new": time.time_ns()}
    asked = [(when, text) for when in times for text in ("key", "fine")]
    made = [
        make_generation(id=f"{when} {text}", start_ns=times[when], prompt=Prompt(text=text))
        for when, text in asked
    ]
    store_all(db, made)
    delete(db, "--yes", "--until", "7d", "--search", "key")
    assert left(db) == ["new fine", "new key", "old fine"]
    delete(db, "--yes", "--until", "7d")
    assert left(db) == ["new fine", "new key"]


def test_a_secret_that_later_turns_repeat_is_gone_from_every_file_while_a_writer_runs(db):
    secret, turns = secrets.token_hex(12), list(agents.session(1, 30, first=500, step=100))
    for turn in turns[5:]:
        pieces = list(turn.prompt.tokens)
        turn.prompt = Prompt(tokens=[*pieces[:950], Piece(id=99_999, text=secret), *pieces[950:]])
    answering = make_generation(outcome="running", tokens=[make_token(0, text=secret)])
    sink = StoreSink(db, 1024, lossless=True)
    for turn in turns:
        sink.start(replace(turn, outcome="running", tokens=turn.tokens[:3]))
        sink.flush()
        sink.finish(turn)
    sink.start(answering)
    sink.flush()
    assert f"{db.name}-wal" in traces(db, secret)

    done = delete(db, "--search", secret.upper(), "--yes")
    assert "…and 6 older." in done.stdout
    assert "Deleted 26 generations." in done.stdout
    assert traces(db, secret) == []
    sink.finish(replace(answering, outcome="ok"))
    sink.finish(later := make_generation())
    sink.close(None)
    assert list(Store(db).generations()) == [*turns[:5], later]
    assert (traces(db, secret), health.dropped()) == ([], {})


def test_text_that_was_trimmed_earlier_is_cleared_though_nothing_matches(db):
    secret = secrets.token_hex(12)
    store_all(db, [make_generation(prompt=Prompt(text=f"{secret} " * 5000)), make_generation()])
    with closing(sqlite3.connect(db)) as file, file:
        file.execute("PRAGMA secure_delete = FAST")
        file.execute("DELETE FROM generations WHERE seq = 1")
    assert traces(db, secret)
    assert "No stored generation matches" in delete(db, "--search", secret, "--yes").stderr
    assert (traces(db, secret), Store(db).count()) == ([], 1)


def test_writers_outwait_a_long_deletion(db, monkeypatch, caplog):
    store_all(db, [make_generation(id="gone")])
    monkeypatch.setattr(sinking, "LOCK_PATIENCE_SECONDS", 0.1)
    monkeypatch.setattr(sinking, "LOCK_WARNING_SECONDS", 0.1)
    sink = StoreSink(db, 1024)

    def slowly(file, path):
        file.execute("BEGIN IMMEDIATE")
        sink.finish(make_generation(id="new"))
        assert not sink.flush(timeout=1.5)
        file.execute("COMMIT")

    monkeypatch.setattr(erasing, "_clear_traces", slowly)
    erase(db, ["gone"])
    sink.flush()
    sink.close(None)
    assert (left(db), health.dropped(), caplog.text) == (["new"], {}, "")


def test_it_says_so_if_a_reader_keeps_it_from_clearing_the_log(db, monkeypatch):
    store_all(db, [make_generation(id="gone")])
    monkeypatch.setattr(erasing, "_WAIT_SECONDS", 0.2)
    with closing(sqlite3.connect(db, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM generations").fetchall()
        with pytest.raises(StoreError, match=r"is locked.*may still lie in free pages"):
            erase(db, ["gone"])
    assert left(db) == []


def test_a_real_request_is_deleted_under_a_running_server_that_also_keeps_by_age(db, model_path):
    secret = secrets.token_hex(6)
    store_all(db, [make_generation(id="old")])
    with npast_server("run", "--keep", "1h", "--", *real.command(model_path), db=db) as server:
        eventually(lambda: left(db) == [])
        server.record(server.call("/completion", {"prompt": f"Key: {secret}", "n_predict": 2}))
        assert traces(db, secret)
        assert "Deleted 1 generation." in delete(db, "--yes", "--search", secret).stdout
        assert traces(db, secret) == []
        after = server.record(server.call("/completion", {"prompt": "Hello", "n_predict": 2}))
    assert left(db) == [after.id]


def test_keep_trims_an_idle_store_but_not_what_runs(db):
    old = [make_generation(0) for _ in range(450)]
    store_all(db, [*old, make_generation(id="ahead", start_ns=time.time_ns() + DAY_NS)])
    sink = StoreSink(db, 1024, keep_seconds=2)
    sink.start(make_generation(id="running", outcome="running"))
    sink.finish(make_generation(id="now", start_ns=time.time_ns()))
    sink.finish(make_generation(id="timeless", start_ns=None, end_ns=None))
    sink.flush()
    assert "timeless" in Store(db)
    eventually(lambda: left(db) == ["running", "ahead"])
    sink.close(None)
    eventually(lambda: "npast-keep" not in {thread.name for thread in threading.enumerate()})


def test_what_keep_trims_is_gone_from_every_file_while_the_writer_runs(db):
    secret = secrets.token_hex(12)
    asked = make_generation(start_ns=time.time_ns(), prompt=Prompt(text=f"{secret} " * 5000))
    replay = replace(asked, id="replay", start_ns=time.time_ns() + DAY_NS)
    sink = StoreSink(db, keep_seconds=4)
    sink.start(replace(asked, outcome="running"))
    sink.flush()
    sink.finish(asked)
    sink.finish(replace(replay, derived=Derived(kind="replay", origin=asked.id)))
    sink.flush()
    assert f"{db.name}-wal" in traces(db, secret)
    eventually(lambda: not traces(db, secret))
    sink.close(None)


@pytest.mark.parametrize("age", ["7", "0d", "a week"])
def test_keep_needs_an_age(db, age):
    done = npast("proxy", "http://127.0.0.1:1", "--keep", age, "--db", db)
    assert (done.returncode, "give an age such as" in done.stderr) == (1, True)
