"""The store's limits of size and age. They are kept in the file, so every writer obeys the same."""

import math
import sqlite3
import time
from typing import NamedTuple

from npast.store.database import PAGE_BYTES, query_int
from npast.store.erasing import delete_rows
from npast.store.runs import trim_old_runs, trim_oldest_run

_TRIMMED_AT_ONCE = 200


class Limits(NamedTuple):
    """A limit of `None` means that there is none."""

    max_mb: int | None = None
    keep_seconds: float | None = None

    @property
    def batch_bytes(self) -> int:
        """The most bytes that one transaction may write."""
        return int(min(self._max_bytes / 16, 2_000_000))

    @property
    def room_bytes(self) -> float:
        """How large the main file may grow, once the write-ahead log has its share."""
        return self._max_bytes - 4 * self.batch_bytes

    @property
    def _max_bytes(self) -> float:
        return (self.max_mb or math.inf) * 1_000_000


def read_limits(db: sqlite3.Connection) -> Limits:
    return Limits(*db.execute("SELECT max_mb, keep_seconds FROM limits").fetchone() or ())


def change_limits(db: sqlite3.Connection, max_mb: int | None, keep_seconds: float | None) -> None:
    """`None` leaves a limit as it is, and an infinite age removes the age limit."""
    if max_mb is not None:
        db.execute("UPDATE limits SET max_mb = ?", [min(max_mb, 2**40)])
    if keep_seconds is not None:
        age = keep_seconds if math.isfinite(keep_seconds) else None
        db.execute("UPDATE limits SET keep_seconds = ?", [age])


def trim_by_age(db: sqlite3.Connection, keep_seconds: float) -> int:
    """Delete some of the generations that are too old, and say how many."""
    # An imported log may have no times. Its age counts from when it was stored.
    oldest_ns = max(time.time_ns() - round(keep_seconds * 1e9), 0)
    rows = db.execute(
        """SELECT id FROM generations WHERE writer IS NULL
        AND (time_ns < ?1 OR time_ns IS NULL AND stored_ns < ?1) LIMIT ?2""",
        [oldest_ns, _TRIMMED_AT_ONCE],
    ).fetchall()
    if not rows:
        trim_old_runs(db, oldest_ns)
        return 0
    return delete_rows(db, [id for (id,) in rows])


def trim_by_size(db: sqlite3.Connection, limits: Limits) -> int:
    """Delete the oldest generations until the rest fit, and say how many."""
    if query_int(db, "PRAGMA page_count") * PAGE_BYTES <= limits.room_bytes:
        return 0
    room, total = int(limits.room_bytes) // PAGE_BYTES, 0
    used = "SELECT page_count - freelist_count FROM pragma_page_count, pragma_freelist_count"
    oldest = "SELECT seq FROM generations WHERE writer IS NULL ORDER BY seq LIMIT ?"
    # A little more than needed, so that the next writes find free pages.
    while query_int(db, used) > room - min(room // 32, 256):
        if trim_oldest_run(db):
            continue
        count = query_int(db, "SELECT max(seq) FROM generations") - query_int(db, oldest, 1)
        query = f"DELETE FROM generations WHERE seq IN ({oldest})"
        if not (deleted := db.execute(query, [1 + count // 256]).rowcount):
            break
        total += deleted
    if (excess := query_int(db, "PRAGMA page_count") - room) > 0:
        db.execute(f"PRAGMA incremental_vacuum({excess})").fetchall()
    return total
