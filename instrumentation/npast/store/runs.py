"""The table of runs. A run is small, so it is one row, which is replaced as more is known."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypedDict

import msgspec
from msgspec.structs import replace

from npast.record import Run, to_json
from npast.store.database import DAMAGE, LARGEST, connect, for_sqlite, json_list
from npast.store.search_text import fold

_RECENT_NS, _MOST_RECENT = 3600 * 10**9, 16
_UNUSED = "writer IS NULL AND NOT EXISTS (SELECT 1 FROM generations g WHERE g.run = runs.id)"
_CONDITIONS = {
    "model": "model = :model",
    "since_ns": "(last_ns >= :since_ns OR writer IS NOT NULL)",
    "until_ns": "time_ns < :until_ns",
    "prefix": "id >= :prefix AND id < :prefix || char(1114111)",
    "before": "seq < (SELECT seq FROM runs WHERE id = :before)",
    "model_key": "model_key = :model_key",
}


class RunFilters(TypedDict, total=False):
    """A filter of `None` or "" passes everything."""

    search: str | None
    model: str | None
    finding: str | None
    since_ns: int | None  # It had not ended by then.
    until_ns: int | None
    prefix: str | None  # Of its id.
    before: str | None  # The id of a run that was stored later.
    model_key: str | None


class StoredRun(NamedTuple):
    run: Run
    is_imported: bool  # It came from a file, so its command must never be started.


def write_run(db: sqlite3.Connection, run: Run, writer: str | None, has_row: bool) -> None:
    """`writer` is `None` for an import, which leaves a run that was recorded here as it is. One
    that `has_row` is not written again once that is deleted."""
    is_live = writer is not None and run.outcome == "running"
    values = {
        "id": run.id,
        "writer": writer if is_live else None,
        "imported": writer is None,
        "time_ns": run.start_ns or run.end_ns,
        "last_ns": run.end_ns or run.start_ns,
        "stored_ns": time.time_ns(),
        "model": run.model,
        "model_key": run.model_key,
        "data": to_json(run),
    }
    given = {name: for_sqlite(value) for name, value in values.items()}
    changes = ", ".join(f"{name} = :{name}" for name in given)
    db.execute(f"UPDATE runs SET {changes} WHERE id = :id AND imported >= :imported", given)
    if not has_row:
        slots = ", ".join(f":{name}" for name in given)
        db.execute(f"INSERT OR IGNORE INTO runs ({', '.join(given)}) VALUES ({slots})", given)


def read_runs(db: sqlite3.Connection, dead: list[str], filters: RunFilters) -> Iterator[StoredRun]:
    """Yield the newest first."""
    given = {name: for_sqlite(value) for name, value in filters.items() if value not in (None, "")}
    where = " AND ".join(_CONDITIONS[name] for name in given if name in _CONDITIONS) or "1"
    term, code = fold(filters.get("search") or ""), filters.get("finding")
    query = f"SELECT data, writer, imported FROM runs WHERE {where} ORDER BY seq DESC"
    for data, writer, imported in db.execute(query, given):
        run = msgspec.json.decode(data, type=Run)
        if run.outcome == "running" and writer in (None, *dead):
            run = replace(run, outcome="unknown")
        has_code = not code or any(finding.code == code for finding in run.findings)
        if has_code and (not term or any(term in fold(text) for text in _texts(run))):
            yield StoredRun(run, bool(imported))


def _texts(run: Run) -> list[str]:
    """List what a search covers: all that came from the user's command or the engine's lines."""
    lines = [line for finding in run.findings for line in finding.lines]
    commands = " ".join(run.command), " ".join(run.launcher_command)
    names = filter(None, (run.id, run.model, run.model_file, run.folder))
    return [*names, *commands, *run.variables.values(), *run.settings.values(), *lines]


def recent_failures(path: Path, command: tuple[str, ...]) -> list[Run]:
    """List this command's, for a server that is starting. It neither waits nor upgrades."""
    filters = RunFilters(since_ns=time.time_ns() - _RECENT_NS, finding="engine_failed")
    with suppress(sqlite3.Error, *DAMAGE), closing(connect(path.expanduser().resolve(), 0)) as db:
        found = islice(read_runs(db, [], filters), _MOST_RECENT)
        return [
            r
            for r, imported in found
            if command in (r.command, r.launcher_command) and not imported
        ]
    return []


def disown_runs(db: sqlite3.Connection, dead: list[str]) -> None:
    if dead:
        query = "UPDATE runs SET writer = NULL WHERE writer IN (SELECT value FROM json_each(?))"
        db.execute(query, [json_list(dead)])


def delete_runs(db: sqlite3.Connection, ids: list[str]) -> int:
    query = "DELETE FROM runs WHERE id IN (SELECT value FROM json_each(?))"
    return db.execute(query, [json_list(ids)]).rowcount


def trim_old_runs(db: sqlite3.Connection, ended_before_ns: int) -> int:
    """A run stays for as long as one of its generations does, here and below."""
    query = f"DELETE FROM runs WHERE coalesce(last_ns, stored_ns) < ? AND {_UNUSED}"
    return db.execute(query, [ended_before_ns]).rowcount


def trim_oldest_run(db: sqlite3.Connection) -> bool:
    """Delete one that was stored before the oldest generation, if there is any."""
    oldest = "SELECT stored_ns FROM generations WHERE writer IS NULL ORDER BY seq LIMIT 1"
    chosen = f"SELECT seq FROM runs WHERE stored_ns < coalesce(({oldest}), ?) AND {_UNUSED} LIMIT 1"
    return bool(db.execute(f"DELETE FROM runs WHERE seq IN ({chosen})", [LARGEST]).rowcount)
