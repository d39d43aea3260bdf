"""Read the store while any number of processes write to it."""

import json
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from msgspec.structs import replace

from npast.errors import UserError
from npast.record import Generation
from npast.store import search as text_search
from npast.store.database import MIGRATIONS, StoreError, connect, explained, format_of, migrate
from npast.store.lease import dead_writers
from npast.store.rows import Summary, decode, decode_summary

_WAIT_SECONDS = 5
_LARGEST = 2**63 - 1
_DEAD = "g.writer IN (SELECT value FROM json_each(:dead))"
_OUTCOMES = {
    "running": f"g.outcome = 'running' AND NOT {_DEAD}",
    "interrupted": f"g.outcome IN ('interrupted', 'running') AND (g.writer IS NULL OR {_DEAD})",
}


class NotFound(UserError):
    """No generation, or more than one, goes by that name."""


class Store:
    """Every call sees the file as it is then, and may come from any thread. A missing file reads
    as empty and is not created; a bad one raises `StoreError`. Order is that of arrival."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser().resolve()

    def summaries(
        self,
        *,
        search: str | None = None,
        model: str | None = None,
        finding: str | None = None,
        outcome: str | None = None,
        before: int | None = None,
        after: int | None = None,
        limit: int | None = 50,
    ) -> list[Summary]:
        """Newest first. For the next page, pass the last one's `seq` as `before`."""
        with self._snapshot() as (db, dead):
            filters: dict[str, tuple[object, str]] = {
                "model": (model, "g.model = :model"),
                "finding": (finding, "g.seq IN (SELECT seq FROM findings WHERE code = :finding)"),
                "outcome": (outcome, _OUTCOMES.get(outcome or "", "g.outcome = :outcome")),
                "before": (before, "g.seq < :before"),
                "after": (after, "g.seq > :after"),
            }
            values = {name: _bindable(value) for name, (value, _) in filters.items()}
            values |= {"dead": json.dumps(dead), "limit": _bindable(-1 if limit is None else limit)}
            conditions = [sql for value, sql in filters.values() if value not in (None, "")]
            if search:
                sql, terms = text_search.condition(db, search)
                conditions.append(sql)
                values |= terms
            rows = db.execute(
                "SELECT seq, summary, writer FROM generations g"
                f" WHERE {' AND '.join(conditions) or 1} ORDER BY seq DESC LIMIT :limit",
                values,
            )
            found = [(decode_summary(seq, data), writer) for seq, data, writer in rows]
        return [replace(s, outcome="interrupted") if w in dead else s for s, w in found]

    def models(self) -> list[str]:
        return self._distinct("model", "generations")

    def finding_codes(self) -> list[str]:
        return self._distinct("code", "findings")

    def get(self, name: str, *, start: int = 0, prompt: bool = True) -> Generation:
        """One generation by its id, a unique start of that, its trace id, or "last".

        To follow one that is running, ask for its tokens from `start` on, and with `prompt=False`
        go without the prompt's tokens. Once `outcome` is not "running", no more will come.
        """
        with self._snapshot() as (db, dead):
            seq, writer = self._find(db, name)
            generation = decode(db, seq, start, prompt)
        return replace(generation, outcome="interrupted") if writer in dead else generation

    def generations(
        self,
        since_ns: int | None = None,
        until_ns: int | None = None,
        on_damage: Callable[[StoreError], None] | None = None,
    ) -> Iterator[Generation]:
        """Those that are over, oldest first; in a range, those that began from `since_ns` to before
        `until_ns`. With `on_damage`, one that cannot be read is reported there and passed over."""
        with self._snapshot() as (db, _):
            query = (
                "SELECT seq FROM generations WHERE (?1 IS NULL OR time_ns >= ?1)"
                " AND (?2 IS NULL OR time_ns < ?2) ORDER BY seq"
            )
            wanted = [seq for (seq,) in db.execute(query, [*map(_bindable, (since_ns, until_ns))])]
        # Short snapshots: while one is open, the writers' log cannot be reused and grows.
        wanted.reverse()
        while wanted:
            yield from self._take(wanted, on_damage)

    def __contains__(self, id: str) -> bool:
        with self._snapshot() as (db, _):
            query = "SELECT 1 FROM generations WHERE id = ?"
            return db.execute(query, [_bindable(id)]).fetchone() is not None

    def count(self) -> int:
        with self._snapshot() as (db, _):
            return int(db.execute("SELECT count(*) FROM generations").fetchone()[0])

    def verify(self) -> None:
        """Read the whole file, and raise if it is damaged."""
        with self._snapshot() as (db, _):
            (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
        if verdict != "ok":
            raise StoreError(self.path, "damaged", verdict.splitlines()[-1])

    def _take(
        self, wanted: list[int], on_damage: Callable[[StoreError], None] | None
    ) -> list[Generation]:
        """Read a bounded number of tokens' worth from the end of `wanted`."""
        taken: list[Generation] = []
        weight = 0
        with self._snapshot() as (db, dead):
            while wanted and weight < 20_000:
                seq = wanted.pop()
                row = db.execute("SELECT writer FROM generations WHERE seq = ?", [seq]).fetchone()
                if row is None or row[0] not in (None, *dead):  # Evicted since, or running.
                    continue
                try:
                    with explained(self.path):
                        generation = decode(db, seq)
                except StoreError as error:
                    if on_damage is None or error.fault != "damaged":
                        raise
                    on_damage(error)
                    continue
                taken.append(replace(generation, outcome="interrupted") if row[0] else generation)
                weight += 50 + len(generation.tokens) + len(generation.prompt.tokens)
        return taken

    def _find(self, db: sqlite3.Connection, name: str) -> tuple[int, str | None]:
        select = "SELECT seq, writer, id FROM generations"
        lower = name.strip().lower()
        if lower == "last":
            if row := db.execute(f"{select} ORDER BY seq DESC LIMIT 1").fetchone():
                return row[0], row[1]
            raise NotFound(f"the store {self.path} has no generations yet")
        prefix = "id >= ?1 AND id < ?1 || char(1114111) AND ?1 != ''"
        attempts = [("id = ?", name), ("trace_id = ?", lower), (prefix, name), (prefix, lower)]
        for where, value in attempts:
            rows = db.execute(f"{select} WHERE {where} LIMIT 6", [_bindable(value)]).fetchall()
            if len(rows) == 1:
                return rows[0][0], rows[0][1]
            if rows:
                ids = ", ".join([repr(row[2]) for row in rows[:5]] + ["…"] * (len(rows) > 5))
                raise NotFound(f"{name!r} fits several generations: {ids}")
        raise NotFound(f"no generation {name!r} in {self.path}; `npast list` shows what is there")

    def _distinct(self, column: str, table: str) -> list[str]:
        with self._snapshot() as (db, _):
            query = f"SELECT DISTINCT {column} FROM {table} WHERE {column} IS NOT NULL ORDER BY 1"
            return [value for (value,) in db.execute(query)]

    @contextmanager
    def _snapshot(self) -> Iterator[tuple[sqlite3.Connection, list[str]]]:
        with explained(self.path), closing(self._connect()) as db:
            dead = dead_writers(db, self.path)
            db.execute("BEGIN")
            yield db, dead

    def _connect(self) -> sqlite3.Connection:
        if self.path.exists():
            db = connect(self.path, _WAIT_SECONDS)
            try:
                version = format_of(db, self.path)
                if 0 < version < len(MIGRATIONS):
                    migrate(db, self.path)
            except BaseException:
                db.close()
                raise
            if version:
                return db
            db.close()
        empty = sqlite3.connect(":memory:", isolation_level=None)
        for statement in (statement for step in MIGRATIONS for statement in step):
            empty.execute(statement)
        return empty


def _bindable(value: object) -> object:
    """SQLite takes neither huge integers nor the surrogates of an undecodable argument."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    return max(-_LARGEST, min(value, _LARGEST)) if isinstance(value, int) else value
