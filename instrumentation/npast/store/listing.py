"""Choose rows and put them in order."""

import json
import sqlite3
import time
from collections.abc import Iterator
from itertools import islice
from typing import Literal, TypedDict

from msgspec.structs import replace

from npast.store.database import LARGEST, for_sqlite
from npast.store.search import Search
from npast.store.summary import Summary, decode_summary

Order = Literal["newest", "duration", "first_token"]

# A common term fills a page from the first rows, unless it was common only long ago.
_PATIENCE_ROWS = 1000
_DEAD = "g.writer IN (SELECT value FROM json_each(:dead))"
OUTCOME = f"iif({_DEAD}, 'interrupted', g.outcome)"
_OUTCOMES = {
    "running": f"g.outcome = 'running' AND NOT {_DEAD}",
    "interrupted": f"g.outcome IN ('interrupted', 'running') AND (g.writer IS NULL OR {_DEAD})",
}
_CONDITIONS = {
    "model": "g.model = :model",
    "client": "g.client = :client",
    "run": "g.run = :run",
    "conversation": "g.conversation = :conversation",
    "finding": "g.seq IN (SELECT seq FROM findings WHERE code = :finding)",
    "part": "g.seq IN (SELECT seq FROM costs WHERE instr(large_parts, :part))",
    "outcome": "g.outcome = :outcome",
    "before": "g.seq < :before",
    "after": "g.seq > :after",
    "since_ns": "g.time_ns >= :since_ns",
    "until_ns": "g.time_ns < :until_ns",
}


class Filters(TypedDict, total=False):
    """A filter of `None` or "" passes everything. A generation with no time is in no range."""

    search: str | None
    model: str | None
    client: str | None
    run: str | None
    conversation: str | None
    finding: str | None
    part: str | None  # Of `time_spent`. It took a tenth of the request's time, or more.
    outcome: str | None
    before: int | None  # A `seq`.
    after: int | None
    since_ns: int | None
    until_ns: int | None


class Listing:
    """The rows of `generations g` that pass some filters, in one snapshot."""

    def __init__(self, db: sqlite3.Connection, dead: list[str], filters: Filters) -> None:
        self._db = db
        given = {name: value for name, value in filters.items() if value not in (None, "")}
        term = str(given.pop("search", "")).strip()
        outcome = _OUTCOMES.get(filters.get("outcome") or "", _CONDITIONS["outcome"])
        conditions = [outcome if name == "outcome" else _CONDITIONS[name] for name in given]
        self.values = {name: for_sqlite(value) for name, value in given.items()}
        self.values["dead"] = json.dumps(dead)
        self.search = Search(db, term) if term else None
        self.where = " AND ".join(conditions) or "1"

    def seqs(self) -> list[int]:
        """Return the rows' numbers, oldest first."""
        return list(self._passing("seq"))

    def page(self, order: Order, limit: int | None, grouped: bool = False) -> list[Summary]:
        """Return the first `limit` summaries, each with what the search found in it."""
        found = list(islice(self.summaries(order, grouped), limit and min(limit, LARGEST)))
        if search := self.search:
            return [replace(summary, match=search.match(summary)) for summary in found]
        return found

    def summaries(self, order: Order = "newest", grouped: bool = False) -> Iterator[Summary]:
        """Yield the newest or slowest first. If `grouped`, yield one for each conversation."""
        key = "" if order == "newest" else f"{self._waited(order)} DESC, "
        row = f"SELECT summary, {OUTCOME} FROM generations g WHERE seq = :seq"
        for seq in self._passing(f"{key}seq DESC", grouped):
            data, outcome = self._db.execute(row, self.values | {"seq": seq}).fetchone()
            yield replace(decode_summary(seq, data), outcome=outcome)

    def _waited(self, order: Order) -> str:
        """A request that has not ended counts as waiting until now: it may have hung."""
        unended = "g.outcome IN ('running', 'interrupted') AND g.duration_ms IS NULL"
        query = (
            f"SELECT 1 FROM generations g WHERE {unended} AND g.time_ns AND {self.where} LIMIT 1"
        )
        if not self._db.execute(query, self.values).fetchone():
            return f"g.{order}_ms"  # This has an index.
        return f"coalesce(g.{order}_ms, iif({unended}, ({time.time_ns()} - g.time_ns) / 1e6, NULL))"

    def _passing(self, order: str, grouped: bool = False) -> Iterator[int]:
        search, seen, groups = self.search, set(), set()
        where = self.where + " AND g.conversation IS NOT NULL" * grouped
        columns = "seq, conversation" if grouped else "seq, seq"
        while True:
            condition, values = search.condition() if search else ("1", {})
            query = f"SELECT {columns} FROM generations g WHERE {where} AND {condition}"
            for seq, group in self._db.execute(f"{query} ORDER BY {order}", self.values | values):
                if seq not in seen and group not in groups and (not search or search.holds(seq)):
                    groups.add(group)
                    yield seq
                seen.add(seq)
                if search and len(seen) == _PATIENCE_ROWS and search.narrow():
                    break
            else:
                return
