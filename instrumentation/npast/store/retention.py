"""Remove generations that are older than `--keep`, whether or not requests arrive."""

import sqlite3
import threading
import time
from collections.abc import Callable

_AT_ONCE = 200
_LONGEST_WAIT_SECONDS = 60


class Retention:
    """Once started, it calls `wake` from a thread of its own whenever a trim is `due`."""

    def __init__(self, seconds: float, wake: Callable[[], None], closing: threading.Event) -> None:
        self.due = True
        self._seconds = seconds
        self._started = False
        self._thread = threading.Thread(None, self._run, "npast-keep", (wake, closing), daemon=True)

    def start(self) -> None:
        if not self._started:
            self._started = True
            self._thread.start()

    def trim(self, db: sqlite3.Connection) -> None:
        """Delete some, and stay `due` if there may be more."""
        # An imported log may have no times. Its age counts from when it was stored.
        deleted = db.execute(
            """DELETE FROM generations WHERE seq IN (
                SELECT seq FROM generations WHERE writer IS NULL
                AND (time_ns < ?1 OR time_ns IS NULL AND stored_ns < ?1) LIMIT ?2)""",
            [max(time.time_ns() - round(self._seconds * 1e9), 0), _AT_ONCE],
        ).rowcount
        self.due = deleted == _AT_ONCE

    def _run(self, wake: Callable[[], None], closing: threading.Event) -> None:
        wake()
        while not closing.wait(min(self._seconds / 4, _LONGEST_WAIT_SECONDS)):
            self.due = True
            wake()
