"""Read the store while any number of processes write to it."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Unpack

from msgspec.structs import replace

from npast.errors import UserError
from npast.record import Generation, Run
from npast.store.activity import Activity, read_activity, steps_beside
from npast.store.conversations import (
    Conversation,
    ConversationTurns,
    conversation_named,
    gather,
    sum_up,
)
from npast.store.database import (
    StoreError,
    as_store_errors,
    connect,
    for_sqlite,
    format_of,
    json_list,
)
from npast.store.erasing import experiments_from
from npast.store.lease import dead_writers
from npast.store.listing import Filters, Listing, Order
from npast.store.report import Report, make_report
from npast.store.runs import RunFilters, StoredRun, read_runs
from npast.store.schema import FORMAT, MIGRATIONS
from npast.store.summary import Step, Summary
from npast.store.tables import load
from npast.store.totals import Grouping, Totals, add_up
from npast.store.upgrading import is_outdated, upgrade

_WAIT_SECONDS = 5


class NotFound(UserError):
    """No record, or more than one, goes by that name."""


class Store:
    """Every call sees the file as it is then, and may come from any thread. A missing file reads as
    empty and is not created; a bad one raises `StoreError`. A file of an earlier format is upgraded
    first. Otherwise reading changes nothing."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser().resolve()

    def summaries(
        self, *, order: Order = "newest", limit: int | None = 50, **filters: Unpack[Filters]
    ) -> list[Summary]:
        """For the next page of the newest, pass the last one's `seq` as `before`."""
        with self._snapshot() as (db, dead):
            return Listing(db, dead, filters).page(order, limit)

    def conversations(
        self, *, order: Order = "newest", limit: int | None = 50, **filters: Unpack[Filters]
    ) -> list[Conversation]:
        """Return the conversations with a turn that passes, ordered by the first such turn."""
        with self._snapshot() as (db, dead):
            found = Listing(db, dead, filters).page(order, limit, grouped=True)
            return [sum_up(db, turn) for turn in found]

    def turns(self, name: str) -> ConversationTurns:
        """Return the conversation that has this id, or that holds the generation of this name."""
        with self._snapshot() as (db, dead):
            conversation, named = conversation_named(db, name), None
            if conversation is None:
                query = "SELECT conversation, id FROM generations WHERE seq = ?"
                conversation, named = db.execute(query, [self._find(db, name)[0]]).fetchone()
            if conversation is None:
                raise NotFound(f"the generation {named!r} is in no recorded conversation")
            newest = list(Listing(db, dead, Filters(conversation=conversation)).summaries())
            return gather(db, newest, None if name.strip().lower() == "last" else named)

    def summary(self, name: str) -> Summary:
        with self._snapshot() as (db, dead):
            seq, _ = self._find(db, name)
            return next(Listing(db, dead, Filters(after=seq - 1, before=seq + 1)).summaries())

    def activity(
        self, limit: int, *, after: int | None = None, until_ns: int | None = None
    ) -> Activity:
        """Return when the latest requests waited and ran. `after` is a `seq`."""
        with self._snapshot() as (db, dead):
            listing = Listing(db, dead, Filters(after=after, until_ns=until_ns))
            return read_activity(db, listing, limit)

    def steps_beside(self, name: str, limit: int) -> list[Step]:
        """Return the typical steps of the same model's answers, up to `limit` on either side."""
        with self._snapshot() as (db, _):
            return steps_beside(db, self._find(db, name)[0], limit)

    def ids(self, **filters: Unpack[Filters]) -> list[str]:
        with self._snapshot() as (db, dead):
            query = "SELECT id FROM generations WHERE seq IN (SELECT value FROM json_each(?))"
            return [
                id for (id,) in db.execute(query, [json_list(Listing(db, dead, filters).seqs())])
            ]

    def experiments_from(self, ids: list[str]) -> set[str]:
        """Return the ids of the experiments that would be deleted with these generations."""
        with self._snapshot() as (db, _):
            return experiments_from(db, ids)

    def totals(
        self,
        by: Grouping | None = None,
        since_ns: int | None = None,
        until_ns: int | None = None,
        run: str | None = None,
    ) -> list[Totals]:
        """Return the totals of each group, or of all without `by`. An empty group has none."""
        with self._snapshot() as (db, dead):
            filters = Filters(since_ns=since_ns, until_ns=until_ns, run=run)
            return add_up(db, Listing(db, dead, filters), by)

    def report(self, since_ns: int | None = None, until_ns: int | None = None) -> Report:
        with self._snapshot() as (db, dead):
            listing = Listing(db, dead, Filters(since_ns=since_ns, until_ns=until_ns))
            return make_report(db, dead, listing, RunFilters(since_ns=since_ns, until_ns=until_ns))

    def runs(self, limit: int | None = 50, **filters: Unpack[RunFilters]) -> list[Run]:
        """Return the newest first."""
        with self._snapshot() as (db, dead):
            return [
                run for run, _ in islice(read_runs(db, dead, filters), limit and min(limit, 2**31))
            ]

    def run(self, name: str) -> StoredRun:
        """Return one run by its id, a unique start of that, or "last"."""
        lower = name.strip().lower()
        with self._snapshot() as (db, dead):
            filters = RunFilters(prefix=None if lower == "last" else lower or "?")
            found = list(islice(read_runs(db, dead, filters), 1 if lower == "last" else 2))
        if len(found) != 1:
            how_many = "several runs fit" if found else "no run"
            raise NotFound(f"{how_many} {name!r} in {self.path}; `npast list --runs` lists them")
        return found[0]

    def run_before(self, run: Run) -> Run | None:
        """Return the same model's previous run."""
        found = self.runs(1, before=run.id, model_key=run.model_key) if run.model_key else []
        return found[0] if found else None

    def record(self, name: str) -> Generation | Run:
        """Return the generation that goes by this name, or else the run."""
        try:
            return self.get(name)
        except NotFound:
            if not self.runs(1, prefix=None if name.lower() == "last" else name.lower() or "?"):
                raise
            return self.run(name).run

    def models(self) -> list[str]:
        return self._distinct("model", "generations")

    def clients(self) -> list[str]:
        return self._distinct("client", "generations")

    def finding_codes(self) -> list[str]:
        return self._distinct("code", "findings")

    def get(self, name: str, *, start: int = 0, prompt: bool = True) -> Generation:
        """Return one generation by its id, a unique start of that, its trace id, or "last".

        To follow one that is running, ask for its tokens from `start` on, and with `prompt=False`
        go without the prompt's tokens. Once `outcome` is not "running", no more will come.
        """
        with self._snapshot() as (db, dead):
            seq, writer = self._find(db, name)
            generation = load(db, seq, start, prompt)
        return replace(generation, outcome="interrupted") if writer in dead else generation

    def generations(
        self,
        since_ns: int | None = None,
        until_ns: int | None = None,
        on_damage: Callable[[StoreError], None] | None = None,
        search: str | None = None,
    ) -> Iterator[Generation]:
        """Yield the generations that are over, oldest first. With `on_damage`, one that cannot be
        read is reported there and skipped."""
        with self._snapshot() as (db, dead):
            filters = Filters(since_ns=since_ns, until_ns=until_ns, search=search)
            wanted = Listing(db, dead, filters).seqs()
        # Short snapshots: while one is open, the writers' log cannot be reused and grows.
        wanted.reverse()
        while wanted:
            yield from self._read_some(wanted, on_damage)

    def __contains__(self, id: str) -> bool:
        with self._snapshot() as (db, _):
            query = "SELECT 1 FROM generations WHERE id = ?"
            return db.execute(query, [for_sqlite(id)]).fetchone() is not None

    def count(self) -> int:
        with self._snapshot() as (db, _):
            return int(db.execute("SELECT count(*) FROM generations").fetchone()[0])

    def verify(self) -> None:
        """Read the whole file, and raise if it is damaged."""
        with self._snapshot() as (db, _):
            (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
        if verdict != "ok":
            raise StoreError(self.path, "damaged", verdict.splitlines()[-1])

    def _read_some(
        self, wanted: list[int], on_damage: Callable[[StoreError], None] | None
    ) -> list[Generation]:
        """Take rows from the end of `wanted` and read them, up to a bounded number of tokens."""
        taken: list[Generation] = []
        weight = 0
        with self._snapshot() as (db, dead):
            while wanted and weight < 20_000:
                seq = wanted.pop()
                row = db.execute("SELECT writer FROM generations WHERE seq = ?", [seq]).fetchone()
                if row is None or row[0] not in (None, *dead):  # Evicted since, or running.
                    continue
                try:
                    with as_store_errors(self.path):
                        generation = load(db, seq)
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
            rows = db.execute(f"{select} WHERE {where} LIMIT 6", [for_sqlite(value)]).fetchall()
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
        with as_store_errors(self.path), closing(self._connect()) as db:
            dead = dead_writers(db, self.path)
            db.execute("BEGIN")
            yield db, dead

    def _connect(self) -> sqlite3.Connection:
        if self.path.exists():
            db = connect(self.path, _WAIT_SECONDS)
            try:
                db.execute("PRAGMA temp_store = MEMORY")
                version = format_of(db, self.path)
                if version and (version < FORMAT or is_outdated(db)):
                    upgrade(self.path)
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
