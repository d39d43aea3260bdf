"""Find the generations that hold some text, in any script.

Bloom filters rule most parts out, and the folded text of the others decides. A part that many turns
share is looked at once.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import suppress

from npast.record import Generation
from npast.store.database import DAMAGE, LARGEST, for_sqlite, json_list
from npast.store.part_tables import parse_part_ids, read_part_ids, read_parts
from npast.store.parts import join_pieces
from npast.store.search_text import OVERLAP, details, excerpt, fold, readable, trigram_hashes
from npast.store.summary import Match, Place, Summary
from npast.store.tables import load, load_tokens

# With more parts than this, a term is so common that a page fills sooner from the newest on.
COMMON_PARTS = 1000
_FILTER_TESTS = 12
# Shorter terms are words more often than ids.
_SHORTEST_ID = 6
# SQLite cannot take a bit from a blob, but it can look for a byte among those that have the bit.
_HAVING_BIT = [bytes(byte for byte in range(256) if byte >> bit & 1).hex() for bit in range(8)]
_CANDIDATES = """SELECT seq FROM uses WHERE part IN (SELECT value FROM json_each(:parts))
    UNION ALL SELECT value FROM json_each(:named)
    UNION ALL SELECT seq FROM generations WHERE writer IS NOT NULL
    UNION ALL SELECT seq FROM texts WHERE instr(text, :term)"""
_ROW = """SELECT writer, parts, instr(text, ?) FROM generations
    LEFT JOIN layouts USING (seq) LEFT JOIN texts USING (seq) WHERE seq = ?"""


class Search:
    """Searches one snapshot for one term. `condition` is SQL that rules most rows out, and `holds`
    decides on each of the rest."""

    def __init__(self, db: sqlite3.Connection, term: str) -> None:
        self._db = db
        self._name = str(for_sqlite(term)).strip()
        self._term = fold(self._name)
        # A longer term may lie across parts. Its two ends each lie within one.
        self._start = _PartFinder(db, self._term[:OVERLAP])
        self._end = _PartFinder(db, self._term[-OVERLAP:]) if self._term[OVERLAP:] else None
        self._named = self._find_named()

    def condition(self) -> tuple[str, dict[str, str]]:
        rare = next((finder for finder in (self._start, self._end) if finder and finder.rare), None)
        if rare is None:
            return "1", {}
        values = {
            "parts": json_list(rare.found),
            "named": json_list(self._named),
            "term": self._term,
        }
        return f"g.seq IN ({_CANDIDATES})", values

    def narrow(self) -> bool:
        """Find every part with a common term, to tighten `condition`. Return whether it changed."""
        if self._start.rare:
            return False
        self._start.scan(LARGEST)
        return True

    def holds(self, seq: int) -> bool:
        if seq in self._named:
            return True
        writer, parts, in_details = self._db.execute(_ROW, [self._term, seq]).fetchone()
        if in_details:
            return True
        ids, texts = parse_part_ids(parts).all() if parts else [], []  # A damaged row has none.
        if self._start.first_in(ids) is not None:
            if self._end is None:
                return True
            if self._end.first_in(ids) is not None:
                generation = load(self._db, seq)
                texts = [generation.prompt_text, generation.answer_text]
        if writer is not None:  # An answer gets its parts when it is over.
            tokens = load_tokens(self._db, seq)
            texts.append(Generation(capture="log", tokens=tokens).answer_text)
        return any(self._term in fold(text) for text in texts)

    def match(self, summary: Summary) -> Match | None:
        """Return where a generation has the term. The answer counts first, since the turns of a
        conversation have much the same prompt."""
        if summary.seq in self._named:
            return Match("id", "", self._named[summary.seq], "")
        with suppress(*DAMAGE):  # It must still be listed, or it could not be deleted.
            for where, text in self._places(summary):
                if found := excerpt(text, self._term):
                    return Match(where, *found)
        return None

    def _places(self, summary: Summary) -> Iterator[tuple[Place, str]]:
        answer, prompt = self._surroundings(summary)
        yield "answer", answer
        yield "prompt", prompt
        for text in details(load(self._db, summary.seq, prompt=False)):
            yield "details", text

    def _surroundings(self, summary: Summary) -> tuple[str, str]:
        """Return enough of the answer and of the prompt to show the term."""
        query = "SELECT writer IS NULL FROM generations WHERE seq = ?"
        if self._end or not self._db.execute(query, [summary.seq]).fetchone()[0]:
            generation = load(self._db, summary.seq)
            return generation.answer_text, generation.prompt_text
        ids = read_part_ids(self._db, summary.seq)
        prompt = self._around(ids.text, False) or self._around(ids.pieces, True)
        return self._around(ids.answer, False), prompt

    def _around(self, ids: list[int], are_pieces: bool) -> str:
        if (at := self._start.first_in(ids)) is None:
            return ""
        parts = read_parts(self._db, ids[max(at - 1, 0) : at + 2])
        return readable(b"".join(join_pieces(parts).parts() if are_pieces else parts))

    def _find_named(self) -> dict[int, str]:
        """Find the rows that the term names: by an id, the start of one, or their client."""
        named: dict[int, str] = {}
        after = "|| char(1114111)" if self._name[_SHORTEST_ID - 1 :] else ""
        starts = f"BETWEEN ?1 AND ?1 {after}"
        # A conversation that no client named has the id of its first turn, which means that turn.
        is_named = "conversation NOT IN (SELECT id FROM generations)"
        tests = {"client": "= ?1", "conversation": f"{starts} AND {is_named}"}
        for column, test in (tests | {"trace_id": starts, "id": starts}).items():
            query = f"SELECT seq, {column} FROM generations WHERE {column} {test}"
            for name in {self._name, self._name.lower()}:
                named.update(self._db.execute(query, [name]))
        return named


class _PartFinder:
    """Finds the parts that hold a short term. If the term is `rare`, `found` has them all."""

    def __init__(self, db: sqlite3.Connection, term: str) -> None:
        self._db, self._term = db, term
        self.found: set[int] = set()
        self._checked: set[int] = set()
        self._scanned_from = LARGEST
        self.scan(COMMON_PARTS)

    def scan(self, most: int) -> None:
        """Go on through the parts, newest first, until `most` more are found."""
        query = (
            "SELECT part FROM sieves CROSS JOIN part_texts USING (part) WHERE sieves.part < ?"
            f" AND {_filter_tests(self._term)} AND instr(text, ?) ORDER BY sieves.part DESC LIMIT ?"
        )
        more = [part for (part,) in self._db.execute(query, [self._scanned_from, self._term, most])]
        self.found.update(more)
        self.rare = len(more) < most
        self._scanned_from = 0 if self.rare else more[-1]

    def first_in(self, ids: Sequence[int]) -> int | None:
        if unknown := {id for id in ids if id < self._scanned_from} - self._checked:
            query = (
                "SELECT part FROM part_texts"
                " WHERE part IN (SELECT value FROM json_each(?)) AND instr(text, ?)"
            )
            self.found.update(
                part for (part,) in self._db.execute(query, [json_list(unknown), self._term])
            )
            self._checked |= unknown
        return next((at for at, id in enumerate(ids) if id in self.found), None)


def _filter_tests(term: str) -> str:
    """Return SQL that tests a Bloom filter. It holds only numbers, so no term can inject SQL."""
    # Sorted by hash, they are a fair sample of the term.
    hashes = sorted(set(trigram_hashes(term).tolist()))[:_FILTER_TESTS]
    tests = [
        f"instr(x'{_HAVING_BIT[hash % 8]}', substr(bits, {hash // 8} % length(bits) + 1, 1))"
        for hash in hashes
    ]
    return " AND ".join(tests) or "1"
