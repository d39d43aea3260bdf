"""The store's file: how it is opened and upgraded, and what its faults mean to a user."""

import json
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec
import zstandard

from npast.errors import UserError
from npast.pipeline.options import DEFAULT_STORE_MB
from npast.store.schema import FORMAT, MIGRATIONS

APPLICATION_ID = 0x6E707374  # "npst"
PAGE_BYTES = 4096
LARGEST = 2**63 - 1
# What reading a spoiled blob raises.
DAMAGE = (zlib.error, zstandard.ZstdError, msgspec.DecodeError, UnicodeDecodeError)

Fault = Literal["locked", "full", "damaged", "foreign", "newer", "unusable"]

_ELSEWHERE = "name another file with --db or NPAST_DB"
_EXPLANATIONS: dict[Fault, str] = {
    "locked": "is locked by another program. Close that program",
    "full": "cannot grow: the disk is full. Free some space, or lower --db-max-mb",
    "damaged": "is damaged{detail}. `npast export` saves what can be read; then move it away",
    "foreign": f"is not an npast store. Move it away, or {_ELSEWHERE}",
    "newer": f"was written by a newer npast{{detail}}. Upgrade npast, or {_ELSEWHERE}",
    "unusable": f"cannot be used{{detail}}. Check its disk and permissions, or {_ELSEWHERE}",
}
_FAULTS: dict[int, Fault] = {
    sqlite3.SQLITE_BUSY: "locked",
    sqlite3.SQLITE_LOCKED: "locked",
    sqlite3.SQLITE_FULL: "full",
    sqlite3.SQLITE_IOERR_SHMSIZE: "full",  # How opening a store on a full disk fails.
    sqlite3.SQLITE_CORRUPT: "damaged",
    sqlite3.SQLITE_NOTADB: "foreign",
}


class StoreError(UserError):
    """The file cannot be read or written. The message says how to mend it."""

    def __init__(self, path: Path, fault: Fault, detail: object = "") -> None:
        super().__init__(f"the store {path} {_EXPLANATIONS[fault].format(detail=f' ({detail})')}.")
        self.fault = fault


@contextmanager
def as_store_errors(path: Path) -> Iterator[None]:
    """Turn whatever a bad file or disk raises into a `StoreError`."""
    try:
        yield
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", 0)
        fault = _FAULTS.get(code) or _FAULTS.get(code & 0xFF, "unusable")
        raise StoreError(path, fault, error) from None
    except DAMAGE as error:
        raise StoreError(path, "damaged", error) from None
    except OSError as error:
        raise StoreError(path, "unusable", error.strerror) from None


def connect(path: Path, wait_seconds: float) -> sqlite3.Connection:
    """Open a file that exists. Readers ask for "rw" too, or they would leave a log behind."""
    return sqlite3.connect(
        f"{path.as_uri()}?mode=rw",
        uri=True,
        timeout=wait_seconds,
        isolation_level=None,
        check_same_thread=False,
    )


def query_int(db: sqlite3.Connection, query: str, *values: object) -> int:
    """Return the one integer that a query gives, or 0 for no row or NULL."""
    row = db.execute(query, values).fetchone()
    return int((row and row[0]) or 0)


def json_list(values: Iterable[object]) -> str:
    """Pack any number of values into one parameter, for `IN (SELECT value FROM json_each(?))`."""
    return json.dumps(list(values))


def for_sqlite(value: object) -> object:
    """SQLite takes neither huge integers nor the surrogates of an undecodable argument."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    return max(-LARGEST, min(value, LARGEST)) if isinstance(value, int) else value


def insert(db: sqlite3.Connection, into: str, rows: Sequence[Sequence[object]]) -> None:
    """Insert or replace rows. `executemany` would wait for the GIL after each one."""
    for start in range(0, len(rows), 256):
        some = rows[start : start + 256]
        slots = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
        db.execute(f"REPLACE INTO {into} VALUES {slots}", [value for row in some for value in row])


def format_of(db: sqlite3.Connection, path: Path) -> int:
    """Return the file's format, or 0 if it is blank. Raise if this version must not touch it."""
    application, version, objects = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    # SQLite takes a file of one byte for an empty database.
    blank = not (application or version or objects) and path.stat().st_size != 1
    if application != APPLICATION_ID and not blank:
        raise StoreError(path, "foreign")
    if version > FORMAT:
        raise StoreError(path, "newer", f"format {version}; this one knows {FORMAT}")
    return int(version)


def migrate(db: sqlite3.Connection, path: Path) -> None:
    with db:
        db.execute("BEGIN IMMEDIATE")
        # Asked again under the lock: another process may have been first.
        version = format_of(db, path)
        for step in MIGRATIONS[version:]:
            for statement in step:
                db.execute(statement)
        if version == 0:
            db.execute("UPDATE limits SET max_mb = ?", [DEFAULT_STORE_MB])
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {FORMAT}")


def open_for_writing(path: Path, wait_seconds: float) -> sqlite3.Connection:
    """Open the store, creating or upgrading it. Any other file is left exactly as it is."""
    if sqlite3.sqlite_version_info < (3, 34):
        raise StoreError(path, "unusable", f"it needs SQLite 3.34, not {sqlite3.sqlite_version}")
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)
    if not path.is_file():
        raise StoreError(path, "unusable", "it is not a regular file")
    db = connect(path, wait_seconds)
    try:
        version = format_of(db, path)
        if version == 0:
            path.chmod(0o600)  # SQLite gives its -wal and -shm files the same mode.
            db.execute(f"PRAGMA page_size = {PAGE_BYTES}")
            db.execute("PRAGMA auto_vacuum = INCREMENTAL")
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = NORMAL")
        if version < FORMAT:
            migrate(db, path)
    except BaseException:
        db.close()
        raise
    return db
