"""Write a generation into its tables, and read it back.

It has a row in `generations` for lists, a head, its sampled tokens in chunks, and its prompt in
parts that it shares with others.
"""

import sqlite3
import time
from collections.abc import Callable, Sequence

import msgspec

from npast.record import Generation, Token, from_json
from npast.store.costs import write_costs
from npast.store.database import LARGEST, insert, query_int
from npast.store.encoding import PendingWrite
from npast.store.packing import unpack
from npast.store.part_tables import read_part_ids, read_parts, write_part_lists
from npast.store.parts import join_pieces
from npast.store.schema import FORMAT
from npast.store.summary import columns

_LAST_SEQ = "SELECT seq FROM sqlite_sequence WHERE name = 'generations'"
_TOKENS = msgspec.json.Decoder(list[Token])


def assign_rows(
    db: sqlite3.Connection,
    entries: Sequence[PendingWrite],
    may_change: Callable[[sqlite3.Connection, str], bool],
) -> dict[int, PendingWrite]:
    """Return the entries by `seq`, and clear the rows of those that are written whole.

    An entry is left out if its row is finished, is another live writer's, or has been deleted.
    """
    query = f"SELECT id, seq, writer FROM generations WHERE id IN ({','.join('?' * len(entries))})"
    found = db.execute(query, [entry.summary.id for entry in entries])
    stored = {id: (seq, writer) for id, seq, writer in found}
    last = query_int(db, _LAST_SEQ)
    placed = {}
    for entry in entries:
        seq, writer = stored.get(entry.summary.id, (None, None))
        if seq is None and not entry.has_row:
            last += 1
            placed[last] = entry
        elif seq and writer and may_change(db, writer):
            placed[seq] = entry
            if not entry.has_row:
                db.execute("DELETE FROM generations WHERE seq = ?", [seq])
    return placed


def write_rows(db: sqlite3.Connection, placed: dict[int, PendingWrite], writer: str) -> None:
    """Write each entry under its `seq`. Rows that still run are marked as `writer`'s."""
    rows, heads, texts, chunks, findings = [], [], [], [], []
    for seq, entry in placed.items():
        chunks += [(seq, *chunk) for chunk in entry.chunks]
        findings += [(seq, code) for code in entry.summary.findings]
        row = columns(entry.summary) | {"seq": seq}
        if entry.head is None:  # It has only grown, which no index needs to know.
            db.execute(
                "UPDATE generations SET summary = :summary, token_count = :token_count,"
                " tokens_per_second = :tokens_per_second WHERE seq = :seq",
                row,
            )
        else:
            heads.append((seq, entry.head))
            texts.append((seq, entry.details))
            row["stored_ns"] = time.time_ns()
            row["format"] = FORMAT
            row["writer"] = writer if entry.running else None
            row["quotes_another"] = entry.quotes_another or None
            rows.append(row)
        if entry.stale_from is not None:
            db.execute("DELETE FROM chunks WHERE seq = ? AND first >= ?", [seq, entry.stale_from])
    if rows:
        insert(db, f"generations ({', '.join(rows[0])})", [list(row.values()) for row in rows])
    insert(db, "heads", heads)
    insert(db, "texts", texts)
    insert(db, "chunks", chunks)
    insert(db, "findings", findings)
    write_costs(db, {seq: entry.costs for seq, entry in placed.items() if entry.costs})
    if lists := {seq: entry.parts for seq, entry in placed.items() if entry.parts is not None}:
        write_part_lists(db, lists)


def load(db: sqlite3.Connection, seq: int, start: int = 0, prompt: bool = True) -> Generation:
    """Return the generation in row `seq`, with its tokens from position `start` on. Without
    `prompt`, it lacks the prompt's tokens."""
    generation = load_head(db, seq)
    parts = read_part_ids(db, seq)
    if prompt:
        generation.prompt.tokens = join_pieces(read_parts(db, parts.pieces))
    if parts.text:
        generation.prompt.text = b"".join(read_parts(db, parts.text)).decode()
    generation.tokens = load_tokens(db, seq, start)
    return generation


def load_head(db: sqlite3.Connection, seq: int) -> Generation:
    (head,) = db.execute("SELECT (SELECT data FROM heads WHERE seq = ?)", [seq]).fetchone()
    # Not strict: a Python caller may have passed 40.0 for a setting that is an integer.
    return from_json(unpack(head), strict=False)


def load_tokens(db: sqlite3.Connection, seq: int, start: int = 0) -> list[Token]:
    chunks = db.execute(
        "SELECT data, first FROM chunks WHERE seq = ?1 AND first >="
        " (SELECT max(first) FROM chunks WHERE seq = ?1 AND first <= ?2) ORDER BY first",
        [seq, min(max(start, 0), LARGEST)],
    )
    tokens: list[Token] = []
    for data, first in chunks.fetchall():
        tokens += _TOKENS.decode(unpack(data))[max(start - first, 0) :]
    return tokens
