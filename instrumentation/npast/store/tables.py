"""Put entries into the tables, with few statements: each has to win back the GIL."""

import sqlite3
import time
from collections.abc import Sequence

from npast.store.database import insert
from npast.store.rows import Entry
from npast.store.schema import MIGRATIONS
from npast.store.sharing import write_layouts
from npast.store.summary import columns


def write_rows(db: sqlite3.Connection, placed: Sequence[tuple[int, Entry]], writer: str) -> None:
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
        write_layouts(db, layouts)
