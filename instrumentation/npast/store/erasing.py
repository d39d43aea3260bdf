"""Delete generations so that nothing of them is left in the store's files."""

import sqlite3
import time
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

from npast.pipeline.redact import shareable
from npast.record import to_json
from npast.store import format1
from npast.store.database import DAMAGE, StoreError, explained, listed, open_for_writing
from npast.store.lease import Lease
from npast.store.loading import load_head
from npast.store.packing import pack

_WAIT_SECONDS = 30


def erase(path: Path, ids: Iterable[str]) -> int:
    """Returns how many there were. Writers wait meanwhile, and do not write these again."""
    if not path.exists():
        return 0
    lease = Lease(path, "eraser")
    try:
        with explained(path), closing(open_for_writing(path, _WAIT_SECONDS)) as db:
            lease.hold()
            count = _delete(db, ids)
            try:
                with explained(path):
                    _clear_traces(db, path)
            except StoreError as error:
                error.args = (f"{error} {_UNFINISHED}",)
                raise
    finally:
        lease.release()
    return count


def _delete(db: sqlite3.Connection, ids: Iterable[str]) -> int:
    with db:
        db.execute("BEGIN IMMEDIATE")
        query = "DELETE FROM generations WHERE id IN (SELECT value FROM json_each(?))"
        count = db.execute(query, [listed(ids)]).rowcount
        while format1.drop_a_shard(db):
            pass
        _forget_quotes(db)
    return count


def _forget_quotes(db: sqlite3.Connection) -> None:
    """A record of format 1 quotes the prompt before it, and does not say whose that was."""
    query = "SELECT seq FROM generations WHERE quotes_another OR format = 1"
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
