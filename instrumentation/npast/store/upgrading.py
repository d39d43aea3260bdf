"""Convert the rows of earlier formats. Nothing else in the store reads such a row.

The work goes in steps so short that no writer has to wait. Each step is one transaction, so a kill
loses nothing, and whoever opens the store next goes on.
"""

import sqlite3
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import msgspec

from npast.record import Piece, Pieces
from npast.store.costs import Costs, costs_of, write_costs
from npast.store.database import DAMAGE, as_store_errors, json_list, open_for_writing, query_int
from npast.store.encoding import PendingWrite, Written, encode
from npast.store.packing import unpack
from npast.store.parts import Cutter
from npast.store.schema import FORMAT
from npast.store.search_text import folded_details
from npast.store.tables import load_head, load_tokens, write_rows

_STEP_SECONDS = 0.05
_WAIT_SECONDS = 30
_OUTDATED = "FROM generations WHERE format < 3"


class _Additions(NamedTuple):
    """All that a row of format 2 lacks."""

    details: str  # The text by which search finds them.
    costs: Costs | None


def is_outdated(db: sqlite3.Connection) -> bool:
    """Return whether any work is left, in a store whose tables are up to date."""
    query = f"SELECT EXISTS (SELECT 1 {_OUTDATED}) OR EXISTS (SELECT 1 FROM shards)"
    return bool(query_int(db, query))


def upgrade(path: Path) -> None:
    with as_store_errors(path), closing(open_for_writing(path, _WAIT_SECONDS)) as db:
        while upgrade_some(db):
            pass


def upgrade_some(db: sqlite3.Connection) -> bool:
    """Do one step, newest rows first. Return false if there was nothing left to do."""
    if not is_outdated(db):
        return False
    # The full-text index of format 1 goes first, which frees the pages that the new rows need.
    shard = db.execute("SELECT id FROM shards LIMIT 1").fetchone()
    converted = {} if shard else _convert_some(db)
    with db:
        db.execute("BEGIN IMMEDIATE")
        if shard:
            db.execute(f"DROP TABLE IF EXISTS shard_{shard[0]:d}")
            db.execute("DELETE FROM shards WHERE id = ?", shard)
        # Some may have been deleted meanwhile, or upgraded by another process.
        query = f"SELECT seq {_OUTDATED} AND seq IN (SELECT value FROM json_each(?))"
        for (seq,) in db.execute(query, [json_list(converted)]).fetchall():
            if isinstance(row := converted[seq], PendingWrite):
                db.execute("DELETE FROM generations WHERE seq = ?", [seq])
                write_rows(db, {seq: row}, writer="")
                continue
            if row:
                db.execute("REPLACE INTO texts VALUES (?, ?)", [seq, row.details])
                write_costs(db, {seq: row.costs} if row.costs else {})
            db.execute("UPDATE generations SET format = ? WHERE seq = ?", [FORMAT, seq])
    return True


def _convert_some(db: sqlite3.Connection) -> dict[int, PendingWrite | _Additions | None]:
    """Do the costly half of a step, which needs no lock."""
    converted: dict[int, PendingWrite | _Additions | None] = {}
    cutter, deadline = Cutter(), time.monotonic() + _STEP_SECONDS
    with db:
        db.execute("BEGIN")
        newest = db.execute(f"SELECT seq, format {_OUTDATED} ORDER BY seq DESC LIMIT 500")
        for seq, format in newest.fetchall():
            try:
                converted[seq] = _rewritten(db, seq, cutter) if format == 1 else _additions(db, seq)
            except DAMAGE:  # It keeps what it has.
                converted[seq] = None
            if time.monotonic() > deadline:
                break
    return converted


def _rewritten(db: sqlite3.Connection, seq: int, cutter: Cutter) -> PendingWrite | None:
    """A row of format 1 holds its whole prompt, so it is written anew in parts."""
    generation = load_head(db, seq)
    generation.tokens = load_tokens(db, seq)
    (data,) = db.execute("SELECT (SELECT data FROM prompts WHERE seq = ?)", [seq]).fetchone()
    generation.prompt.tokens = Pieces.of(msgspec.json.decode(unpack(data), type=list[Piece]))
    if generation.outcome == "running":  # Its writer cannot add to an upgraded store.
        generation.outcome = "interrupted"
    return encode(generation, Written(), cutter)


def _additions(db: sqlite3.Connection, seq: int) -> _Additions:
    generation = load_head(db, seq)
    if generation.text:
        generation.tokens = load_tokens(db, seq)
    return _Additions(folded_details(generation), costs_of(generation))
