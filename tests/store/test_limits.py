"""The limits of size and age belong to the store, whichever command writes to it."""

import sqlite3
import time
from contextlib import closing

from npast.record import to_json
from npast.store import Store, StoreSink, database
from tests.support.processes import npast
from tests.support.records import make_generation, store_all


def limits(db):
    with closing(sqlite3.connect(db)) as file:
        return file.execute("SELECT * FROM limits").fetchall()


def imported(db, *flags, count=1, **fields):
    lines = b"\n".join(to_json(make_generation(**fields)) for _ in range(count))
    done = npast("import", "-", "--db", db, "--console", "off", *flags, input=lines.decode())
    assert done.returncode == 0, done.stderr
    return done.stderr


def test_a_limit_stays_until_another_is_asked_for(db):
    now = {"start_ns": time.time_ns()}
    steps = [
        ((), (1024, None)),
        (("--db-max-mb", 5000), (5000, None)),
        (("--keep", "1d"), (5000, 86400)),
        ((), (5000, 86400)),
        (("--keep", "forever"), (5000, None)),
    ]
    for flags, expected in steps:
        imported(db, *flags, **now)
        assert limits(db) == [expected]
    assert Store(db).count() == len(steps)


def test_a_writer_that_names_no_limit_loses_nothing_of_a_store_over_the_default(db, monkeypatch):
    monkeypatch.setattr(database, "DEFAULT_STORE_MB", 1)
    store_all(db, [make_generation(500) for _ in range(100)], max_mb=50)
    assert db.stat().st_size > 1_000_000
    assert store_all(db, [make_generation()], max_mb=None).count() == 101


def test_a_running_writer_follows_a_limit_that_another_has_changed(db):
    sink = StoreSink(db, 1, lossless=True)
    sink.flush()
    imported(db, "--db-max-mb", 50)
    for _ in range(100):
        sink.finish(make_generation(500))
    sink.close(None)
    assert (Store(db).count(), limits(db)) == (101, [(50, None)])


def test_import_says_how_many_the_limits_removed(db):
    assert "limits" not in imported(db, "--db-max-mb", 1)
    said = imported(db, count=100, n_tokens=500)
    assert f"removed its oldest {101 - Store(db).count()} generations" in said
