"""Delete generations so that nothing of them is left in the store's files."""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

from npast.pipeline.redact import shareable
from npast.record import to_json
from npast.store.database import DAMAGE, StoreError, as_store_errors, json_list, open_for_writing
from npast.store.lease import Lease
from npast.store.packing import pack
from npast.store.runs import delete_runs
from npast.store.summary import IS_EXPERIMENT
from npast.store.tables import load_head
from npast.store.upgrading import upgrade

_WAIT_SECONDS = 30


def erase(path: Path, ids: Iterable[str], runs: Iterable[str] = ()) -> int:
    """Delete these generations, the experiments made from them, and these `runs`. Say how many
    generations that was. Writers wait meanwhile, and do not write them again."""
    if not path.exists():
        return 0
    upgrade(path)
    lease = Lease(path, "eraser")
    try:
        with as_store_errors(path), closing(open_for_writing(path, _WAIT_SECONDS)) as db:
            lease.hold()
            with db:
                db.execute("BEGIN IMMEDIATE")
                count = delete_rows(db, list(ids))
                delete_runs(db, list(runs))
                _forget_quotes(db)
            try:
                with as_store_errors(path):
                    _clear_traces(db, path)
            except StoreError as error:
                error.args = (f"{error} {_UNFINISHED}",)
                raise
    finally:
        lease.release()
    return count


def delete_rows(db: sqlite3.Connection, ids: list[str]) -> int:
    """An experiment holds the whole prompt of its origin, so it goes with that."""
    query = "DELETE FROM generations WHERE id IN (SELECT value FROM json_each(?))"
    return db.execute(query, [json_list([*ids, *experiments_from(db, ids)])]).rowcount


def experiments_from(db: sqlite3.Connection, ids: list[str]) -> set[str]:
    """Return the ids of the experiments made from these generations, directly or not."""
    made_from = defaultdict(list)
    origin = "json_extract(CAST(summary AS TEXT), '$.derived.from')"
    for id, source in db.execute(f"SELECT id, {origin} FROM generations WHERE {IS_EXPERIMENT}"):
        made_from[source].append(id)
    found = list(ids)
    for id in found:  # It grows as it is walked.
        found += made_from.pop(id, ())
    return set(found).difference(ids)


def _forget_quotes(db: sqlite3.Connection) -> None:
    """A record of format 1 quotes the prompt before it, and does not say whose that was."""
    query = "SELECT seq FROM generations WHERE quotes_another"
    for (seq,) in db.execute(query).fetchall():
        with suppress(*DAMAGE):  # One bad row must not keep the others from being deleted.
            head = load_head(db, seq)
            if (bare := shareable(head)) is not head:
                db.execute("UPDATE heads SET data = ? WHERE seq = ?", [pack(to_json(bare)), seq])
    db.execute("UPDATE generations SET quotes_another = NULL WHERE quotes_another")


def _clear_traces(db: sqlite3.Connection, path: Path) -> None:
    # Zeroing the rows is not enough. Earlier copies lie in free pages and between other rows.
    db.execute("VACUUM")
    deadline = time.monotonic() + _WAIT_SECONDS
    # It does not wait by itself while another connection is making a checkpoint.
    while db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
        if time.monotonic() > deadline:
            raise StoreError(path, "locked")
        time.sleep(0.05)


_UNFINISHED = (
    "The generations are deleted, but their text may still lie in free pages."
    " `npast delete --yes --search TEXT` clears those, even if nothing matches."
)
