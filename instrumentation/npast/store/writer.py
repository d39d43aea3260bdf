"""Write entries to the store, and evict the oldest to keep it within its size."""

import os
import sqlite3
import threading
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from weakref import WeakSet

from npast.record import Generation
from npast.store import search
from npast.store.database import (
    PAGE_BYTES,
    StoreError,
    explained,
    format_of,
    insert,
    number,
    open_for_writing,
)
from npast.store.lease import Lease, dead_writers, sweep
from npast.store.rows import Entry, decode

_WAIT_SECONDS = 0.25


class Writer:
    """One process's way into the file. Its methods raise `StoreError`, and may be tried again."""

    def __init__(self, path: Path, max_bytes: int) -> None:
        self.path = path
        self.lease = Lease(path)
        # The write-ahead log holds up to two batches, and counts towards the size.
        self.batch_bytes = min(max_bytes // 16, 2_000_000)
        self.room_bytes = max_bytes - 4 * self.batch_bytes
        self._db: sqlite3.Connection | None = None
        self._file: tuple[int, int] | None = None
        self._refusal: StoreError | None = None
        _writers.add(self)

    def open(self) -> bool:
        """Make sure of the file. True if it is another one than before, with none of our rows."""
        replaced = self._identity() != self._file
        if replaced:
            self.disconnect()
            self._refusal = None
        with self._connection():
            return replaced

    def write(self, entries: Sequence[Entry]) -> None:
        """All or nothing. An entry whose id is stored and not ours to finish is skipped."""
        with self._connection() as db, db:
            if any(entry.running for entry in entries):
                self.lease.hold()
            db.execute("BEGIN IMMEDIATE")
            format_of(db, self.path)  # A newer npast may have upgraded it meanwhile.
            self._insert(db, self._place(db, entries))
            self._evict(db)

    def orphans(self, live: Container[str]) -> list[Generation]:
        """Generations that will never get their end: their process died, or it was dropped."""
        with self._connection() as db, db:
            dead = dead_writers(db, self.path)
            sweep(self.path)
            db.execute("BEGIN")
            rows = db.execute("SELECT seq, id, writer FROM generations WHERE writer IS NOT NULL")
            return [
                decode(db, seq)
                for seq, id, writer in rows.fetchall()
                if writer in dead or (writer == self.lease.name and id not in live)
            ]

    def disconnect(self) -> None:
        with _using_sqlite:
            if self._db is not None:
                self._db.close()
                self._db = None

    def close(self) -> None:
        self.disconnect()
        self.lease.release()

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        if self._refusal is not None:
            raise self._refusal.with_traceback(None)
        try:
            with _using_sqlite, explained(self.path):
                yield self._db or self._connect()
        except StoreError as error:
            if error.fault != "locked":
                self.disconnect()
            if error.fault == "damaged":  # Writing on could spoil what can still be saved.
                self._refusal, self._file = error, self._identity()
            raise

    def _connect(self) -> sqlite3.Connection:
        self._db = db = open_for_writing(self.path, _WAIT_SECONDS)
        self._file = self._identity()
        db.execute(f"PRAGMA wal_autocheckpoint = {self.batch_bytes // PAGE_BYTES}")
        db.execute(f"PRAGMA journal_size_limit = {2 * self.batch_bytes}")
        return db

    def _identity(self) -> tuple[int, int] | None:
        with suppress(OSError):
            status = self.path.stat()
            return status.st_dev, status.st_ino
        return None

    def _place(self, db: sqlite3.Connection, entries: Sequence[Entry]) -> list[tuple[int, Entry]]:
        """Give each entry its row, and clear those that are now written whole."""
        marks = ",".join("?" * len(entries))
        query = f"SELECT id, seq, writer FROM generations WHERE id IN ({marks})"
        found = db.execute(query, [entry.summary.id for entry in entries])
        stored = {id: (seq, writer) for id, seq, writer in found}
        last = number(db, "SELECT seq FROM sqlite_sequence WHERE name = 'generations'")
        placed = []
        for entry in entries:
            if entry.summary.id not in stored:
                last += 1
                placed.append((last, entry))
                continue
            seq, writer = stored[entry.summary.id]
            if writer == self.lease.name or (writer and writer in dead_writers(db, self.path)):
                placed.append((seq, entry))
                if not entry.running:
                    db.execute("DELETE FROM generations WHERE seq = ?", [seq])
        return placed

    def _insert(self, db: sqlite3.Connection, placed: list[tuple[int, Entry]]) -> None:
        insert(db, "generations", [self._row(seq, entry) for seq, entry in placed])
        insert(db, "heads", [(seq, entry.head) for seq, entry in placed])
        insert(db, "prompts", [(seq, entry.prompt) for seq, entry in placed if entry.prompt])
        insert(db, "chunks", [(seq, *chunk) for seq, entry in placed for chunk in entry.chunks])
        codes = [(seq, code) for seq, entry in placed for code in entry.summary.findings]
        insert(db, "findings", codes)
        insert(db, "texts", [(seq, entry.text) for seq, entry in placed if entry.text])
        final = [(seq, entry.text) for seq, entry in placed if entry.text and not entry.running]
        search.index(db, final, self.room_bytes)

    def _row(self, seq: int, entry: Entry) -> tuple[object, ...]:
        summary = entry.summary
        return (
            seq,
            summary.id,
            summary.trace_id,
            self.lease.name if entry.running else None,
            entry.time_ns,
            summary.model,
            summary.outcome,
            summary.token_count,
            entry.summary_json,
        )

    def _evict(self, db: sqlite3.Connection) -> None:
        """Runs before the commit, so the file never holds more than its size."""
        room = self.room_bytes // PAGE_BYTES
        if number(db, "PRAGMA page_count") <= room:
            return
        # The index keeps new text in memory until a savepoint or the commit.
        db.execute("SAVEPOINT measured")
        used = "SELECT page_count - freelist_count FROM pragma_page_count, pragma_freelist_count"
        # A little more than needed, so that the next writes find free pages.
        while number(db, used) > room - min(room // 32, 256):
            count = number(db, "SELECT max(seq) FROM generations") - number(
                db, "SELECT seq FROM generations WHERE writer IS NULL ORDER BY seq LIMIT 1"
            )
            deleted = db.execute(
                "DELETE FROM generations WHERE seq IN"
                " (SELECT seq FROM generations WHERE writer IS NULL ORDER BY seq LIMIT ?)",
                [1 + count // 256],
            ).rowcount
            search.drop_spent_shards(db)
            if not deleted:
                break
        if (excess := number(db, "PRAGMA page_count") - room) > 0:
            db.execute(f"PRAGMA incremental_vacuum({excess})").fetchall()


# A connection must not cross a fork. The child's SQLite would believe that it held the parent's
# locks, and so the parent, on leaving, would delete the log that the child is writing.
_using_sqlite = threading.RLock()
_writers: WeakSet[Writer] = WeakSet()


def _before_fork() -> None:
    _using_sqlite.acquire()
    for writer in list(_writers):
        writer.disconnect()


def _in_child() -> None:
    global _using_sqlite
    _using_sqlite = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _using_sqlite.release(),
        after_in_child=_in_child,
    )
