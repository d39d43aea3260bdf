"""Runs are stored, exported, trimmed and deleted along with generations."""

import json
import time

from msgspec.structs import replace

from npast.record import Run, to_json
from npast.store import Store, StoreSink, erase
from tests.support.processes import eventually, npast
from tests.support.records import make_generation

DAY_NS = 86_400 * 10**9


def make_run(id, days_ago=0, **fields):
    end_ns = time.time_ns() - days_ago * DAY_NS
    times = {"start_ns": end_ns - 10**9, "end_ns": end_ns, "outcome": "stopped"}
    return Run(id=id, capture="engine", model="elm", **times | fields)


def recorded(db, *records, **limits):
    sink = StoreSink(db, **limits)
    for record in records:
        (sink.take if isinstance(record, Run) else sink.finish)(record)
        sink.flush()
    sink.close(None)
    return Store(db)


def ids(store):
    return [run.id for run in store.runs(None)]


def test_an_export_carries_runs_to_another_store_where_they_count_as_imported(db, tmp_path):
    used, failed = make_run("aa", command=("llama-server",)), make_run("bb", outcome="failed")
    store = recorded(db, used, failed, *(make_generation(id=id, run="aa") for id in ("g1", "g2")))
    lines = npast("export", "--db", db).stdout
    assert ["run_record" in json.loads(line) for line in lines.splitlines()] == [True, False]
    other = Store(tmp_path / "other.db")
    npast("import", "--db", other.path, "-", input=lines)
    assert (ids(other), other.run("aa").run.command) == (["aa"], used.command)
    every_run = npast("export", "--db", db, "--runs").stdout
    assert npast("import", "--db", other.path, "-", input=every_run).returncode == 0
    assert (ids(other), other.run("aa").is_imported) == (["bb", "aa"], True)
    forged = to_json(replace(used, command=("rm",))).decode()
    npast("import", "--db", db, "-", input=forged)
    assert store.run("aa") == (used, False)


def test_the_commands_list_show_and_add_up_runs(db):
    old, new = make_run("aa", settings={"--ctx-size": "9"}), make_run("bb", command=("x\x1b[2J",))
    recorded(db, old, new, make_generation(id="g1", run="aa"))
    listed = npast("list", "--db", db, "--runs", "--json").stdout.splitlines()
    assert [json.loads(line)["id"] for line in listed] == ["bb", "aa"]
    shown = npast("show", "--db", db, "bb").stdout + npast("list", "--db", db, "--runs").stdout
    assert ("--ctx-size: 9 → none" in shown, "\x1b" in shown) == (True, False)
    totals = json.loads(npast("stats", "--db", db, "--by", "run", "--json").stdout)
    assert (totals["run"], totals["requests"]) == ("aa", 1)
    assert "g1" in npast("list", "--db", db, "--run", "a").stdout


def test_delete_finds_a_run_by_its_id_its_text_or_its_age(db):
    runs = (
        make_run("aa"),
        make_run("bb", command=("x", "HUNTER2")),
        make_run("cc", 9),
        make_run("dd"),
    )
    store = recorded(db, *runs)
    for choice in (["aa"], ["--search", "hunter2"], ["--until", "5d"]):
        assert "and 1 run" in npast("delete", "--db", db, "-y", *choice).stdout
    assert (ids(store), b"HUNTER2" in db.read_bytes()) == (["dd"], False)


def test_an_old_run_goes_with_the_last_of_its_generations(db):
    now = time.time_ns()
    named = make_generation(run="kept", start_ns=now, end_ns=now)
    store = recorded(db, make_run("old", 9), make_run("kept", 9), make_run("new"), named)
    sink = StoreSink(db, keep_seconds=86_400)
    eventually(lambda: ids(store) == ["new", "kept"])
    sink.close(None)


def test_a_loop_of_failed_starts_keeps_to_the_size_limit(db):
    runs = [make_run(f"r{n}", command=("x" * 4000,) * 10) for n in range(60)]
    kept = ids(recorded(db, *runs, max_mb=1))
    assert (db.stat().st_size < 10**6, kept[0], "r0" in kept) == (True, "r59", False)


def test_a_run_whose_npast_died_has_no_known_end_and_a_deleted_one_stays_deleted(db):
    running, store, sink = make_run("aa", outcome="running"), Store(db), StoreSink(db)
    for run in (running, replace(running, id="bb")):
        sink.take(run)
    sink.flush()
    assert store.run("aa").run.outcome == "running"
    erase(db, [], ["bb"])
    sink.take(make_run("bb"))
    sink.close(None)
    assert [(run.id, run.outcome) for run in store.runs()] == [("aa", "unknown")]
