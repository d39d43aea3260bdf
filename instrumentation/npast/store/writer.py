"""Write entries to the store, and evict the oldest to keep it within its size."""

import os
import sqlite3
import threading
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from weakref import WeakSet

from npast.record import Generation
from npast.store import format1
from npast.store.conversion import Conversion
from npast.store.database import (
    PAGE_BYTES,
    StoreError,
    explained,
    format_of,
    number,
    open_for_writing,
)
from npast.store.lease import Lease, dead_writers, sweep
from npast.store.loading import load
from npast.store.retention import Retention
from npast.store.rows import Entry
from npast.store.schema import MIGRATIONS
from npast.store.tables import write_rows

_WAIT_SECONDS = 0.25
_LAST_SEQ = "SELECT seq FROM sqlite_sequence WHERE name = 'generations'"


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
        self._conversion = Conversion()
        _writers.add(self)

    def open(self) -> bool:
        """Make sure of the file. True if it is another one than before, with none of our rows."""
        replaced = self._identity() != self._file
        if replaced:
            self.disconnect()
            self._refusal = None
            self._conversion = Conversion()
        with self._connection():
            return replaced

    def write(self, entries: Sequence[Entry]) -> None:
        """All or nothing. An entry whose id is stored and not ours to finish is skipped, and so
        is one whose row a user has deleted meanwhile."""
        with self._transaction(any(entry.running for entry in entries)) as db:
            write_rows(db, self._place(db, entries), self.lease.name)
            self._evict(db)

    def discard(self, id: str) -> None:
        """Take back a running generation whose end cannot be stored."""
        with self._transaction() as db:
            db.execute("DELETE FROM generations WHERE id = ? AND writer = ?", [id, self.lease.name])

    def trim(self, retention: Retention) -> None:
        with self._connection() as db:
            db.execute("PRAGMA secure_delete = ON")
        with self._transaction() as db:
            retention.trim(db)

    def convert_some(self) -> bool:
        """Do a moment's work on what format 1 wrote. False once there is none left."""
        if not self._conversion.done:
            with self._connection() as db:
                self._conversion.prepare(db, self.path, self.batch_bytes)
            if not self._conversion.done:
                with self._transaction() as db:
                    self._conversion.write(db)
        return not self._conversion.done

    def orphans(self, live: Container[str]) -> list[Generation]:
        """Generations that will never get their end: their process died, or it was dropped."""
        with self._connection() as db, db:
            dead = dead_writers(db, self.path)
            sweep(self.path)
            db.execute("BEGIN")
            rows = db.execute("SELECT seq, id, writer FROM generations WHERE writer IS NOT NULL")
            return [
                load(db, seq)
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
    def _transaction(self, leased: bool = False) -> Iterator[sqlite3.Connection]:
        with self._connection() as db, db:
            if leased:
                self.lease.hold()
            db.execute("BEGIN IMMEDIATE")
            if number(db, "PRAGMA user_version") != len(MIGRATIONS):
                format_of(db, self.path)  # A newer npast has upgraded it meanwhile.
            yield db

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
        last = 0
        placed = []
        for entry in entries:
            if entry.summary.id in stored:
                seq, writer = stored[entry.summary.id]
                if writer == self.lease.name or (writer and writer in dead_writers(db, self.path)):
                    placed.append((seq, entry))
                    if not entry.follows:
                        db.execute("DELETE FROM generations WHERE seq = ?", [seq])
            elif not entry.follows:
                last = 1 + (last or number(db, _LAST_SEQ))
                placed.append((last, entry))
        return placed

    def _evict(self, db: sqlite3.Connection) -> None:
        """Runs before the commit, so the file never holds more than its size."""
        room = self.room_bytes // PAGE_BYTES
        if number(db, "PRAGMA page_count") <= room:
            return
        used = "SELECT page_count - freelist_count FROM pragma_page_count, pragma_freelist_count"
        # A little more than needed, so that the next writes find free pages.
        while number(db, used) > room - min(room // 32, 256):
            if format1.drop_a_shard(db):
                continue
            count = number(db, "SELECT max(seq) FROM generations") - number(
                db, "SELECT seq FROM generations WHERE writer IS NULL ORDER BY seq LIMIT 1"
            )
            deleted = db.execute(
                "DELETE FROM generations WHERE seq IN"
                " (SELECT seq FROM generations WHERE writer IS NULL ORDER BY seq LIMIT ?)",
                [1 + count // 256],
            ).rowcount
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
