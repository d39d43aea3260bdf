"""Bring the rows of earlier formats up to date, in steps so short that no writer has to wait.

Each step is one transaction, so a kill loses nothing, and whoever opens the store next goes on.
"""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

import msgspec

from npast.record import Generation, Piece, Pieces
from npast.store.database import DAMAGE, as_store_errors, json_list, open_for_writing, query_int
from npast.store.encoding import PendingWrite, Written, encode
from npast.store.packing import unpack
from npast.store.parts import Cutter
from npast.store.schema import MIGRATIONS
from npast.store.search_text import folded_details
from npast.store.tables import load_head, load_tokens, write_rows

_STEP_SECONDS = 0.05
_WAIT_SECONDS = 30
_OUTDATED = "SELECT seq, format FROM generations WHERE format < 3 ORDER BY seq DESC LIMIT 500"
_CHOSEN = "FROM generations WHERE format < 3 AND seq IN (SELECT value FROM json_each(?))"


def upgrade(path: Path) -> None:
    """Do all that is left of the upgrade. A missing store stays missing."""
    if path.exists():
        with as_store_errors(path), closing(open_for_writing(path, _WAIT_SECONDS)) as db:
            cutter = Cutter()
            while upgrade_some(db, cutter):
                pass


def upgrade_some(db: sqlite3.Connection, cutter: Cutter) -> bool:
    """One step, newest rows first. False if there was nothing left to do."""
    # The full-text index of format 1 goes first, which frees the pages that the new rows need.
    if shard := db.execute("SELECT id FROM shards LIMIT 1").fetchone():
        with db:
            db.execute("BEGIN IMMEDIATE")
            db.execute(f"DROP TABLE IF EXISTS shard_{shard[0]:d}")
            db.execute("DELETE FROM shards WHERE id = ?", shard)
        return True
    if not (changes := _read_some(db, cutter)):
        return False
    with db:
        db.execute("BEGIN IMMEDIATE")
        # Some may have been deleted meanwhile, or upgraded by another process.
        for (seq,) in db.execute(f"SELECT seq {_CHOSEN}", [json_list(changes)]).fetchall():
            if isinstance(change := changes[seq], PendingWrite):
                db.execute("DELETE FROM generations WHERE seq = ?", [seq])
                write_rows(db, [(seq, change)], writer="")
                continue
            if change:
                db.execute("REPLACE INTO texts VALUES (?, ?)", [seq, change])
            db.execute("UPDATE generations SET format = ? WHERE seq = ?", [len(MIGRATIONS), seq])
    return True


def has_format_1(db: sqlite3.Connection, version: int) -> bool:
    """Format 2 can be read as it is, so that an older server may go on writing to it."""
    return version == 1 or bool(query_int(db, "SELECT 1 FROM generations WHERE format = 1 LIMIT 1"))


def _read_some(db: sqlite3.Connection, cutter: Cutter) -> dict[int, PendingWrite | str | None]:
    """The costly half of a step, which needs no lock. A row of format 1 is written anew, one of
    format 2 gains its text for search, and a damaged one keeps what it has."""
    changes: dict[int, PendingWrite | str | None] = {}
    deadline = time.monotonic() + _STEP_SECONDS
    with db:
        db.execute("BEGIN")
        for seq, format in db.execute(_OUTDATED).fetchall():
            try:
                generation = load_head(db, seq)
                if format == 1 or generation.text:
                    generation.tokens = load_tokens(db, seq)
                if format == 1:
                    changes[seq] = encode(_with_prompt(db, seq, generation), Written(), cutter)
                else:
                    changes[seq] = folded_details(generation)
            except DAMAGE:
                changes[seq] = None
            if time.monotonic() > deadline:
                break
    return changes


def _with_prompt(db: sqlite3.Connection, seq: int, generation: Generation) -> Generation:
    (data,) = db.execute("SELECT (SELECT data FROM prompts WHERE seq = ?)", [seq]).fetchone()
    generation.prompt.tokens = Pieces.of(msgspec.json.decode(unpack(data), type=list[Piece]))
    if generation.outcome == "running":  # Its writer cannot add to an upgraded store.
        generation.outcome = "interrupted"
    return generation
