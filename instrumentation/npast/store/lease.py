"""Tell a generation that is running from one whose process died.

Each writer locks an empty file beside the store. The system lifts the lock the moment the process
ends, whichever container it is in. SQLite takes the lock, so it works wherever the store does.
"""

import glob
import secrets
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Literal

from npast.store.database import connect

LeaseKind = Literal["writer", "eraser"]


class Lease:
    def __init__(self, store: Path, kind: LeaseKind = "writer") -> None:
        self.name = secrets.token_hex(8)
        self._path = _file(store, self.name, kind)
        self._lock: sqlite3.Connection | None = None

    def hold(self) -> None:
        if self._lock is not None and self._path.exists():
            return
        self.close_handle()
        self._path.touch(mode=0o600)
        lock = connect(self._path, wait_seconds=1)
        lock.execute("PRAGMA journal_mode = OFF")
        lock.execute("BEGIN EXCLUSIVE")
        self._lock = lock

    def close_handle(self) -> None:
        """Close this process's handle. In a forked child, that leaves the parent's lock alone."""
        if self._lock is not None:
            self._lock.close()
            self._lock = None

    def release(self) -> None:
        self.close_handle()
        with suppress(OSError):
            self._path.unlink()


def dead_writers(db: sqlite3.Connection, store: Path) -> list[str]:
    """Return the writers that died and left rows unfinished.

    Ask before taking a snapshot, or a writer that ends in between would pass for dead.
    """
    query = "SELECT writer FROM {} WHERE writer IS NOT NULL"
    names = db.execute(f"{query.format('generations')} UNION {query.format('runs')}")
    return [name for (name,) in names.fetchall() if not _held(_file(store, name))]


def is_being_erased(store: Path) -> bool:
    """Return whether `npast delete` is at work, which locks a large store for a long time."""
    return any(map(_held, _files(store, "eraser")))


def remove_dead_leases(store: Path) -> None:
    """Remove the files of dead writers. A new file may just not be locked yet."""
    for path in [*_files(store, "writer"), *_files(store, "eraser")]:
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - 10 and not _held(path):
                path.unlink()


def _file(store: Path, name: str, kind: LeaseKind = "writer") -> Path:
    return store.parent / f"{store.name}-{kind}-{name}"


def _files(store: Path, kind: LeaseKind) -> list[Path]:
    pattern = _file(Path(glob.escape(store.name)), "[0-9a-f]" * 16, kind)
    return list(store.parent.glob(pattern.name))


def _held(path: Path) -> bool:
    try:
        with closing(connect(path, wait_seconds=0)) as probe:
            probe.execute("PRAGMA user_version")
    except sqlite3.Error as error:
        return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
    return False
