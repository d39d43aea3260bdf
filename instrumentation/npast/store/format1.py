"""What format 1 kept in another way: a whole prompt in each row, and a full-text index.

Such rows are read where they are. A writer converts them a few at a time, between its other work.
"""

import sqlite3
from collections.abc import Iterator

import msgspec

from npast.record import Piece, Pieces
from npast.store.packing import unpack
from npast.store.schema import MIGRATIONS

_PIECES = msgspec.json.Decoder(list[Piece])
_SLICE_BYTES = 32_768
_BETWEEN_PIECES = b'},{"id":'  # A string cannot hold this, since its quotes would be escaped.


def pieces(db: sqlite3.Connection, seq: int) -> Pieces:
    (data,) = db.execute("SELECT (SELECT data FROM prompts WHERE seq = ?)", [seq]).fetchone()
    return Pieces.of(_in_slices(unpack(data)[1:-1]))


def texts(db: sqlite3.Connection, seq: int) -> list[str]:
    """The prompt and the answer in lower case, which is far quicker than reading them."""
    (text,) = db.execute("SELECT (SELECT text FROM texts WHERE seq = ?)", [seq]).fetchone()
    return list((text or "").split("\x1f"))


def drop_a_shard(db: sqlite3.Connection) -> bool:
    """Remove a piece of the full-text index. False if none is left."""
    row = db.execute("SELECT id FROM shards LIMIT 1").fetchone()
    if row:
        db.execute(f"DROP TABLE shard_{row[0]:d}")
        db.execute("DELETE FROM shards WHERE id = ?", row)
    return row is not None


def read_as_format_2(db: sqlite3.Connection) -> None:
    """Show this connection the later tables, so that reading changes nothing in the file. The
    npast that wrote it may still be running, and would have to stop storing."""
    added = []
    for statement in MIGRATIONS[1]:
        if column := statement.partition("ADD COLUMN ")[2]:
            name = column.split()[0]
            added.append(f"{'1' if name == 'format' else 'NULL'} AS {name}")
        elif statement.startswith("CREATE TABLE"):
            db.execute(statement.replace("TABLE", "TEMP TABLE", 1))
    db.execute(
        f"CREATE TEMP VIEW generations AS SELECT *, {', '.join(added)} FROM main.generations"
    )


def _in_slices(listed: bytes) -> Iterator[Piece]:
    """Decoding a long prompt at once would hold the GIL for tens of milliseconds."""
    start = 0
    while start < len(listed):
        end = listed.find(_BETWEEN_PIECES, start + _SLICE_BYTES) + 1 or len(listed)
        yield from _PIECES.decode(b"[" + listed[start:end] + b"]")
        start = end + 1
