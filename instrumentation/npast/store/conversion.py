"""Bring the rows of format 1 into format 2, in steps so short that no other writer has to wait.

Each step is one transaction, and rows of both formats can be read. So a kill loses nothing, and
the next writer goes on from there.
"""

import sqlite3
import time
from pathlib import Path

from npast.pipeline.pacing import breathe
from npast.record import Generation
from npast.store import format1
from npast.store.database import LARGEST, StoreError, explained, listed, number
from npast.store.loading import load
from npast.store.parts import Cutter
from npast.store.rows import Entry, Progress, encode
from npast.store.tables import write_rows

_STEP_SECONDS = 0.05
_NEXT = "SELECT max(seq) FROM generations WHERE format = 1 AND writer IS NULL AND seq < ?"


class Conversion:
    """Newest first, since those are read most and evicted last."""

    def __init__(self) -> None:
        self.done = False
        self._before = LARGEST
        self._cutter = Cutter()
        self._ready: list[tuple[int, Entry]] = []

    def prepare(self, db: sqlite3.Connection, path: Path, most_bytes: int) -> None:
        """The costly half of a step, which needs no lock."""
        if self._ready or number(db, "SELECT count(*) FROM shards"):
            return
        deadline = time.monotonic() + _STEP_SECONDS
        while not self._ready or (time.monotonic() < deadline and most_bytes > 0):
            if not (seq := number(db, _NEXT, self._before)):
                self.done = not self._ready
                return
            breathe()
            generation = _readable(db, path, seq)
            if generation and (entry := encode(generation, Progress(), self._cutter)):
                self._ready.append((seq, entry))
                most_bytes -= entry.size
            self._before = seq

    def write(self, db: sqlite3.Connection) -> None:
        # The old index goes first, which frees the pages that the new rows need.
        if format1.drop_a_shard(db):
            return
        ready, self._ready = dict(self._ready), []
        # Some may have been deleted meanwhile, or converted by another process.
        chosen = "FROM generations WHERE format = 1 AND seq IN (SELECT value FROM json_each(?))"
        still = [seq for (seq,) in db.execute(f"SELECT seq {chosen}", [listed(ready)])]
        db.execute(f"DELETE {chosen}", [listed(ready)])
        write_rows(db, [(seq, ready[seq]) for seq in still], writer="")


def _readable(db: sqlite3.Connection, path: Path, seq: int) -> Generation | None:
    """`None` for a row that cannot be read. It stays as it is."""
    try:
        with explained(path), db:
            db.execute("BEGIN")
            return load(db, seq)
    except StoreError as error:
        if error.fault != "damaged":
            raise
        return None
