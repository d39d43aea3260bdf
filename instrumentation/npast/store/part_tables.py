"""Write and read the tables that keep each part once, however many generations have it."""

import sqlite3
from collections.abc import Iterator, Sequence

import msgspec

from npast.store.database import insert, json_list, query_int
from npast.store.packing import pack, unpack
from npast.store.parts import Part, PartLists
from npast.store.search_text import bloom_filter, searched_text

_AT_ONCE = 256


_PART_IDS = msgspec.json.Decoder(PartLists[int])


def parse_part_ids(text: str) -> PartLists[int]:
    return _PART_IDS.decode(text)


def read_part_ids(db: sqlite3.Connection, seq: int) -> PartLists[int]:
    (text,) = db.execute("SELECT (SELECT parts FROM layouts WHERE seq = ?)", [seq]).fetchone()
    return parse_part_ids(text or "")


def read_parts(db: sqlite3.Connection, ids: Sequence[int]) -> Iterator[bytes]:
    """Return the `data` of each of these parts, in order."""
    query = "SELECT data FROM json_each(?) wanted LEFT JOIN parts ON parts.id = value ORDER BY key"
    return (unpack(data) for (data,) in db.execute(query, [json_list(ids)]).fetchall())


def write_part_lists(db: sqlite3.Connection, by_seq: dict[int, PartLists[Part]]) -> None:
    """Give each `seq` these parts, in place of any that it had."""
    ids = _ids(db, {part.digest: part for lists in by_seq.values() for part in lists.all()})
    query = "SELECT seq, parts FROM layouts WHERE seq IN (SELECT value FROM json_each(?))"
    earlier = dict(db.execute(query, [json_list(by_seq)]).fetchall())
    rows, gained, lost = [], [], []
    for seq, lists in by_seq.items():
        numbered = PartLists(*([ids[part.digest] for part in parts] for parts in lists))
        rows.append((seq, msgspec.json.encode(numbered).decode()))
        has = set(numbered.all())
        had = set(parse_part_ids(earlier[seq]).all() if seq in earlier else ())
        gained += [(part, seq) for part in has - had]
        lost += [(part, seq) for part in had - has]
    insert(db, "layouts", rows)
    # In this order, or a part that passes from one row to another would go in between.
    insert(db, "uses", gained)
    db.executemany("DELETE FROM uses WHERE part = ? AND seq = ?", lost)


def _ids(db: sqlite3.Connection, parts: dict[bytes, Part]) -> dict[bytes, int]:
    """Return the id for each digest, and store the parts that are new."""
    ids: dict[bytes, int] = {}
    digests = list(parts)
    for start in range(0, len(digests), _AT_ONCE):
        some = digests[start : start + _AT_ONCE]
        # As one row, since SQLite gives up the GIL for each row that it returns.
        query = (
            "SELECT json_group_object(hex(digest), id) FROM parts"
            f" WHERE digest IN ({','.join('?' * len(some))})"
        )
        found = msgspec.json.decode(db.execute(query, some).fetchone()[0])
        ids |= {bytes.fromhex(digest): id for digest, id in found.items()}
    new = [part for digest, part in parts.items() if digest not in ids]
    datas, texts, filters = [], [], []
    for id, part in enumerate(new, 1 + query_int(db, "SELECT max(id) FROM parts")):
        ids[part.digest] = id
        text = searched_text(part.previous, part.spelled)
        datas.append((id, part.digest, pack(part.data)))
        texts.append((id, text))
        filters.append((id, bloom_filter(text)))
    insert(db, "parts", datas)
    insert(db, "part_texts", texts)
    insert(db, "sieves", filters)
    return ids
