"""Put entries into the tables, with few statements: each has to win back the GIL."""

import sqlite3
import time
from collections.abc import Sequence

import msgspec

from npast.record import Generation, Token, from_json
from npast.store.database import LARGEST, insert
from npast.store.encoding import PendingWrite
from npast.store.packing import unpack
from npast.store.part_tables import read_part_ids, read_parts, write_part_lists
from npast.store.parts import join_pieces
from npast.store.schema import MIGRATIONS
from npast.store.summary import columns

_TOKENS = msgspec.json.Decoder(list[Token])


def write_rows(
    db: sqlite3.Connection, placed: Sequence[tuple[int, PendingWrite]], writer: str
) -> None:
    """`placed` gives each entry's `seq`. Rows that still run are marked as `writer`'s."""
    rows, heads, texts = [], [], []
    for seq, entry in placed:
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
            row["format"] = len(MIGRATIONS)
            row["writer"] = writer if entry.running else None
            row["quotes_another"] = entry.quotes_another or None
            rows.append(row)
        if entry.stale_from is not None:
            db.execute("DELETE FROM chunks WHERE seq = ? AND first >= ?", [seq, entry.stale_from])
    if rows:
        insert(db, f"generations ({', '.join(rows[0])})", [list(row.values()) for row in rows])
    insert(db, "heads", heads)
    insert(db, "texts", texts)
    insert(db, "chunks", [(seq, *chunk) for seq, entry in placed for chunk in entry.chunks])
    insert(db, "findings", [(seq, code) for seq, e in placed for code in e.summary.findings])
    if layouts := {seq: entry.layout for seq, entry in placed if entry.layout is not None}:
        write_part_lists(db, layouts)


def load(db: sqlite3.Connection, seq: int, start: int = 0, prompt: bool = True) -> Generation:
    """The generation in row `seq`, with its tokens from position `start` on. Without `prompt`,
    it lacks the prompt's tokens."""
    generation = load_head(db, seq)
    layout = read_part_ids(db, seq)
    if prompt:
        generation.prompt.tokens = join_pieces(read_parts(db, layout.pieces))
    if layout.text:
        generation.prompt.text = b"".join(read_parts(db, layout.text)).decode()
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
