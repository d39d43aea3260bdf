"""The writing connection: its transactions, its lease, and keeping to the store's limits."""

import os
import sqlite3
import threading
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from weakref import WeakSet

from npast.pipeline.options import DEFAULT_STORE_MB
from npast.record import Generation, Run
from npast.store.database import (
    PAGE_BYTES,
    StoreError,
    as_store_errors,
    format_of,
    open_for_writing,
    query_int,
)
from npast.store.encoding import PendingWrite
from npast.store.lease import Lease, dead_writers, remove_dead_leases
from npast.store.limits import Limits, change_limits, read_limits, trim_by_age, trim_by_size
from npast.store.runs import disown_runs, write_run
from npast.store.schema import FORMAT
from npast.store.tables import assign_rows, load, write_rows
from npast.store.upgrading import is_outdated, upgrade_some

_WAIT_SECONDS = 0.25


class Writer:
    """One process's connection. Its methods raise `StoreError`, and may then be tried again."""

    def __init__(self, path: Path, max_mb: int | None, keep_seconds: float | None) -> None:
        """A limit that is given replaces the one in the store."""
        self.path = path
        self.lease = Lease(path)
        self.limits = Limits()  # As the file had them at the last transaction.
        self.trimmed = 0  # How many generations this writer has deleted to keep to them.
        self._asked = max_mb, keep_seconds
        self._db: sqlite3.Connection | None = None
        self._file: tuple[int, int] | None = None
        self._damage: StoreError | None = None
        self._is_new = True  # No call of `open` has yet succeeded for this file.
        self._log_holds_trimmed = False
        _writers.add(self)

    def open(self) -> bool:
        """Connect if need be. Return true if the file is a new one, without this writer's rows."""
        if self._identity() != self._file:
            self.disconnect()
            self._damage, self._is_new = None, True
        with self._connection() as db:
            if self._is_new:
                change_limits(db, *self._asked)
            self._follow_limits(db)
        was_new, self._is_new = self._is_new, False
        return was_new

    def write(self, entries: Sequence[PendingWrite]) -> None:
        """Write all the entries in one transaction."""
        with self._transaction(any(entry.running for entry in entries)) as db:
            write_rows(db, assign_rows(db, entries, self._may_change), self.lease.name)
            # Before the commit, so that the file never holds more than its size. An upgrade frees
            # room, so nothing is given up until that is done.
            trimmed = 0 if is_outdated(db) else trim_by_size(db, self.limits)
        self.trimmed += trimmed

    def write_run(self, run: Run, is_imported: bool, has_row: bool) -> None:
        with self._transaction(not is_imported) as db:
            write_run(db, run, None if is_imported else self.lease.name, has_row)
            self.trimmed += 0 if is_outdated(db) else trim_by_size(db, self.limits)

    def discard(self, id: str) -> None:
        """Delete the row of a running generation whose end cannot be stored."""
        with self._transaction() as db:
            db.execute("DELETE FROM generations WHERE id = ? AND writer = ?", [id, self.lease.name])

    def trim_some(self) -> bool:
        """Delete some of what is too old, leaving none of it readable. Return true if not done."""
        if (keep_seconds := self.limits.keep_seconds) is None:
            return False
        with self._transaction() as db:
            trimmed = trim_by_age(db, keep_seconds)
        self.trimmed += trimmed
        if trimmed:
            self._log_holds_trimmed = True
        elif self._log_holds_trimmed:
            with self._connection() as db:  # This fails while a reader still needs the log.
                self._log_holds_trimmed = bool(query_int(db, "PRAGMA wal_checkpoint(TRUNCATE)"))
        return bool(trimmed)

    def upgrade_some(self) -> bool:
        """Convert a few rows of an earlier format. Return false if there were none left."""
        with self._connection() as db:
            return upgrade_some(db)

    @property
    def is_unbounded(self) -> bool:
        """Whether a store without a limit has outgrown the size that a new one gets."""
        with suppress(OSError):
            return not self.limits.max_mb and self.path.stat().st_size > DEFAULT_STORE_MB * 10**6
        return False

    def orphans(self, live: Container[str]) -> list[Generation]:
        """Return the generations that will never end: their process died, or their end was lost."""
        with self._connection() as db, db:
            dead = dead_writers(db, self.path)
            remove_dead_leases(self.path)
            disown_runs(db, dead)
            db.execute("BEGIN")
            rows = db.execute(  # The upgrade ends those of format 1.
                "SELECT seq, id, writer FROM generations WHERE writer IS NOT NULL AND format > 1"
            )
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
            if query_int(db, "PRAGMA user_version") != FORMAT:
                format_of(db, self.path)  # A newer npast has upgraded it meanwhile.
            self._follow_limits(db)
            yield db

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        if self._damage is not None:
            raise self._damage.with_traceback(None)
        try:
            with _using_sqlite, as_store_errors(self.path):
                yield self._db or self._connect()
        except StoreError as error:
            if error.fault != "locked":
                self.disconnect()
            if error.fault == "damaged":  # Writing on could spoil what can still be saved.
                self._damage, self._file = error, self._identity()
            raise

    def _connect(self) -> sqlite3.Connection:
        self._db = db = open_for_writing(self.path, _WAIT_SECONDS)
        self._file = self._identity()
        self._follow_limits(db, connected=True)
        return db

    def _follow_limits(self, db: sqlite3.Connection, connected: bool = False) -> None:
        if (limits := read_limits(db)) != self.limits or connected:
            self.limits = limits
            db.execute(f"PRAGMA wal_autocheckpoint = {limits.batch_bytes // PAGE_BYTES}")
            db.execute(f"PRAGMA journal_size_limit = {2 * limits.batch_bytes}")
            # Zeroing every freed page doubles what a full store writes. An age limit is worth it.
            db.execute(f"PRAGMA secure_delete = {'ON' if limits.keep_seconds else 'FAST'}")

    def _may_change(self, db: sqlite3.Connection, writer: str) -> bool:
        return writer == self.lease.name or writer in dead_writers(db, self.path)

    def _identity(self) -> tuple[int, int] | None:
        with suppress(OSError):
            status = self.path.stat()
            return status.st_dev, status.st_ino
        return None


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
