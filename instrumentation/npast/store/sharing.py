"""Keep each part once, however many generations have it."""

import sqlite3
from collections.abc import Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

import msgspec

from npast.store.database import insert, listed, number
from npast.store.packing import pack, unpack
from npast.store.parts import Part
from npast.store.text import searched_text, sieve

T = TypeVar("T")

_AT_ONCE = 256


class Layout(NamedTuple, Generic[T]):
    """A generation's parts in order, or their ids."""

    pieces: list[T]  # The prompt's tokens.
    text: list[T]  # The prompt's text, where a source gave that.
    answer: list[T]  # Only for search, and only once it is over.

    def all(self) -> list[T]:
        return [*self.pieces, *self.text, *self.answer]


_LAYOUT = msgspec.json.Decoder(Layout[int])


def parse_layout(text: str) -> Layout[int]:
    return _LAYOUT.decode(text)


def read_layout(db: sqlite3.Connection, seq: int) -> Layout[int]:
    (text,) = db.execute("SELECT (SELECT parts FROM layouts WHERE seq = ?)", [seq]).fetchone()
    return parse_layout(text or "")


def read_parts(db: sqlite3.Connection, ids: Sequence[int]) -> Iterator[bytes]:
    """The `data` of each."""
    query = "SELECT data FROM json_each(?) wanted LEFT JOIN parts ON parts.id = value ORDER BY key"
    return (unpack(data) for (data,) in db.execute(query, [listed(ids)]).fetchall())


def write_layouts(db: sqlite3.Connection, layouts: dict[int, Layout[Part]]) -> None:
    """Give each `seq` these parts, in place of any that it had."""
    ids = _ids(db, {part.digest: part for layout in layouts.values() for part in layout.all()})
    query = "SELECT seq, parts FROM layouts WHERE seq IN (SELECT value FROM json_each(?))"
    earlier = dict(db.execute(query, [listed(layouts)]).fetchall())
    rows, gained, lost = [], [], []
    for seq, layout in layouts.items():
        numbered = Layout(*([ids[part.digest] for part in parts] for parts in layout))
        rows.append((seq, msgspec.json.encode(numbered).decode()))
        has = set(numbered.all())
        had = set(parse_layout(earlier[seq]).all() if seq in earlier else ())
        gained += [(part, seq) for part in has - had]
        lost += [(part, seq) for part in had - has]
    insert(db, "layouts", rows)
    # In this order, or a part that passes from one row to another would go in between.
    insert(db, "uses", gained)
    db.executemany("DELETE FROM uses WHERE part = ? AND seq = ?", lost)


def _ids(db: sqlite3.Connection, parts: dict[bytes, Part]) -> dict[bytes, int]:
    """The id for each digest. Only the parts that are new are compressed and indexed."""
    ids: dict[bytes, int] = {}
    digests = list(parts)
    for start in range(0, len(digests), _AT_ONCE):
        some = digests[start : start + _AT_ONCE]
        # As one row, since each row would have to win back the GIL.
        query = (
            "SELECT json_group_object(hex(digest), id) FROM parts"
            f" WHERE digest IN ({','.join('?' * len(some))})"
        )
        found = msgspec.json.decode(db.execute(query, some).fetchone()[0])
        ids |= {bytes.fromhex(digest): id for digest, id in found.items()}
    new = [part for digest, part in parts.items() if digest not in ids]
    datas, texts, sieves = [], [], []
    for id, part in enumerate(new, 1 + number(db, "SELECT max(id) FROM parts")):
        ids[part.digest] = id
        text = searched_text(part.previous, part.spelled)
        datas.append((id, part.digest, pack(part.data)))
        texts.append((id, text))
        sieves.append((id, sieve(text)))
    insert(db, "parts", datas)
    insert(db, "part_texts", texts)
    insert(db, "sieves", sieves)
    return ids
