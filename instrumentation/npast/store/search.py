"""Substring search in any script, on SQLite's trigram index.

The index only proposes candidates, and the stored text decides. It is kept in shards which are
dropped whole, because deleting from a full-text index makes it larger until its next full merge.
"""

import sqlite3
import unicodedata
from collections.abc import Sequence

from npast.store.database import insert, number

# Never part of folded text. It parts the prompt from the answer, and spaces out letters.
GAP = "\x1f"
_SHARDS = 16
_QUERY_TRIGRAMS = 12


def fold(text: str) -> str:
    """One form for every case, composition and line end. SQLite would stop at a NUL."""
    text = unicodedata.normalize("NFC", text.casefold()).replace("\r\n", "\n")
    return text.replace("\0", "␀").replace(GAP, "␟")


def index(db: sqlite3.Connection, texts: Sequence[tuple[int, str]], store_bytes: int) -> None:
    """Add folded texts, each with its generation's `seq`."""
    if not texts:
        return
    newest = db.execute("SELECT * FROM shards ORDER BY id DESC LIMIT 1").fetchone()
    shard, last_seq, size = newest or (0, 0, 0)
    # An empty shard takes five pages, so a tiny store has fewer.
    if not newest or size > max(store_bytes // _SHARDS, 100_000) // 2:
        shard, last_seq, size = shard + 1, 0, 0
        db.execute(
            f"CREATE VIRTUAL TABLE shard_{shard} USING fts5(text, content='', columnsize=0,"
            " detail=none, tokenize='trigram case_sensitive 1')"
        )
    # Spaced out, each letter and each pair of letters is a trigram too: "|a|" and "a|b".
    rows = [(seq, text + text.replace("", GAP)) for seq, text in sorted(texts)]
    insert(db, f"shard_{shard} (rowid, text)", rows)
    size += sum(len(text) for _, text in texts)
    insert(db, "shards", [(shard, max(last_seq, rows[-1][0]), size)])


def drop_spent_shards(db: sqlite3.Connection) -> None:
    """Drop those whose generations have all been evicted."""
    oldest = number(db, "SELECT seq FROM generations WHERE writer IS NULL ORDER BY seq LIMIT 1")
    spent = db.execute("SELECT id FROM shards WHERE last_seq < ?1 OR NOT ?1", [oldest]).fetchall()
    for (shard,) in spent:
        db.execute(f"DROP TABLE shard_{shard:d}")
        db.execute("DELETE FROM shards WHERE id = ?", [shard])


def condition(db: sqlite3.Connection, term: str) -> tuple[str, dict[str, str]]:
    """SQL, with its values, that holds for the generations `g` whose text contains `term`."""
    term = fold(term.encode(errors="backslashreplace").decode())
    candidates = [
        f"SELECT rowid FROM shard_{shard:d}(:trigrams)"
        for (shard,) in db.execute("SELECT id FROM shards")
    ]
    # Running generations are indexed when they end.
    candidates.append("SELECT seq FROM generations INDEXED BY by_writer WHERE writer IS NOT NULL")
    sql = (
        f"g.seq IN ({' UNION ALL '.join(candidates)})"
        " AND instr((SELECT text FROM texts WHERE seq = g.seq), :term)"
    )
    return sql, {"term": term, "trigrams": _match(term)}


def _match(term: str) -> str:
    if len(term) < 3:
        trigrams = [GAP.join(term) if len(term) == 2 else GAP + term + GAP]
    else:
        starts = range(len(term) - 2)
        step = -(-len(starts) // _QUERY_TRIGRAMS)
        trigrams = [term[start : start + 3] for start in {*starts[::step], starts[-1]}]
    return " AND ".join('"' + trigram.replace('"', '""') + '"' for trigram in trigrams)
