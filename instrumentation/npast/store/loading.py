"""Put a generation together again from its rows."""

import sqlite3

import msgspec

from npast.record import Generation, Token, from_json
from npast.store.database import LARGEST
from npast.store.packing import unpack
from npast.store.parts import join_pieces
from npast.store.sharing import read_layout, read_parts

_TOKENS = msgspec.json.Decoder(list[Token])


def load(db: sqlite3.Connection, seq: int, start: int = 0, prompt: bool = True) -> Generation:
    """The generation in row `seq`, with its tokens from position `start` on. Without `prompt`,
    it lacks the prompt's tokens."""
    generation = load_head(db, seq)
    layout = read_layout(db, seq)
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
