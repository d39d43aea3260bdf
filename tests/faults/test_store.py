"""The process is killed, the disk fills up, or the store is not what it should be."""

import os
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest

from npast.store import Store
from tests.faults.helpers import complete, dropped, processes, warnings
from tests.support import llama_server as real
from tests.support.processes import eventually, gone
from tests.support.records import make_generation, store_all
from tests.support.servers import npast_server, open_request

FULL_DISK = r"""
#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>
ssize_t pwrite64(int file, const void *bytes, size_t size, off_t at) {
    if (access(getenv("FULL_IF"), F_OK)) return syscall(SYS_pwrite64, file, bytes, size, at);
    errno = ENOSPC;
    return -1;
}
"""


@pytest.mark.parametrize("command", ["serve", "run"])
def test_after_kill_9_the_store_has_all_but_the_last_second(model_path, db, command):
    arguments = (
        [model_path, "--threads", 1] if command == "serve" else ["--", *real.command(model_path)]
    )
    body = {"prompt": "1, 2, 3,", "temperature": 0, "n_predict": 2000, "stream": True}
    with npast_server(command, *arguments, db=db) as server:
        server.call("/completion", body | {"n_predict": 5})
        with open_request(f"{server.url}/completion", body) as connection:
            lines = (line for line in connection.makefile("rb") if line.startswith(b"data:"))
            received = len([next(lines) for _ in range(40)])
            time.sleep(1)  # The second of the promise.
            both = processes(server)
            for process in both:
                process.kill()
            eventually(lambda: all(map(gone, both)))
    # A process can show as gone while its last threads still hold its locks.
    eventually(lambda: not server.store.summaries(outcome="running"))
    server.store.verify()
    finished, cut = server.store.generations()
    assert (finished.outcome, len(finished.tokens), cut.outcome) == ("ok", 5, "interrupted")
    assert len(cut.tokens) >= received
    assert cut.answer_text.startswith(" 4, 5, 6")
    assert store_all(db, [make_generation()]).summaries(outcome="interrupted")[0].id == cut.id


@pytest.fixture
def full_disk(tmp_path):
    """The variables for a server, and a file. While that exists, the server's disk is full."""
    shim, full = tmp_path / "full.so", tmp_path / "full"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", shim], input=FULL_DISK.encode(), check=True
    )
    return {"LD_PRELOAD": shim, "FULL_IF": full}, full


def test_a_request_that_ends_while_the_disk_is_full_gets_its_end_later(proxy, full_disk):
    env, full = full_disk
    body = {"prompt": "a", "n_predict": 40, "delay": 0.1, "stream": True}
    with proxy(env=env) as server, open_request(f"{server.url}/completion", body):
        id = server.newest(outcome="running").id
        full.touch()
        eventually(lambda: server.metric("npast_requests_total", outcome="ok") and warnings(server))
        assert server.store.get(id).outcome == "running"
        full.unlink()
        eventually(lambda: server.store.get(id).outcome != "running")
        assert dropped(server, "store") == 0
    assert (server.store.get(id).outcome, len(server.store.get(id).tokens)) == ("ok", 40)


def test_on_a_full_disk_serving_goes_on_and_storing_resumes_with_the_space(proxy, full_disk):
    env, full = full_disk
    with proxy(env=env) as server:
        before = server.record(complete(server))
        full.touch()
        for count in (1, 2, 3):
            complete(server)
            eventually(lambda: dropped(server, "store") == count)  # noqa: B023
        full.unlink()
        after = server.record(complete(server))
    assert len(warnings(server)) == 1
    assert "the disk is full" in warnings(server)[0]
    server.store.verify()
    assert list(server.store.generations()) == [before, after]


def test_a_locked_store_is_waited_for_and_nothing_is_lost(proxy, db):
    store_all(db, [make_generation()])
    with proxy() as server, closing(sqlite3.connect(db, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        responses = [complete(server) for _ in range(5)]
        eventually(lambda: warnings(server))
        other.execute("ROLLBACK")
        assert [len(server.record(response).tokens) for response in responses] == [3] * 5
    assert len(warnings(server)) == 1
    assert "is locked by another program" in warnings(server)[0]


def newer(db):
    with closing(sqlite3.connect(db)) as file:
        file.execute("PRAGMA user_version = 99")


def damaged(db):
    with db.open("r+b") as file:
        file.seek(4096)
        file.write(b"\xff" * (db.stat().st_size - 4096))


def cut_short(db):
    os.truncate(db, 10_000)


def foreign(db):
    db.unlink()
    with closing(sqlite3.connect(db)) as file:
        file.execute("CREATE TABLE recipes (name)")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (newer, "was written by a newer npast"),
        (damaged, "is damaged"),
        (cut_short, "is damaged"),
        (foreign, "is not an npast store"),
    ],
)
def test_a_store_that_cannot_be_used_is_left_exactly_as_it_is(proxy, db, spoil, cause):
    store_all(db, [make_generation(100) for _ in range(20)])
    spoil(db)
    before = db.read_bytes()
    with proxy() as server:
        for count in (1, 2, 3):
            complete(server)
            eventually(lambda: dropped(server, "store") == count)  # noqa: B023
        assert cause in server.call("/npast/api/generations").json["error"]["message"]
        assert db.read_bytes() == before
        db.rename(db.with_name("moved"))  # As the warning says to. No restart is needed.
        assert server.record(complete(server)) == Store(db).get("last")
    assert len(warnings(server)) == 1
    assert cause in warnings(server)[0]
