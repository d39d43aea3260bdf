"""Keep generations in the store, from a thread of its own, whatever happens to the file."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from npast.pipeline import health
from npast.pipeline.forking import reset_after_fork
from npast.pipeline.messages import weight
from npast.pipeline.sink import Sink
from npast.pipeline.worker import Worker
from npast.record import Generation, Run, Token
from npast.store.database import StoreError
from npast.store.encoding import PendingWrite, Written, encode
from npast.store.lease import is_being_erased
from npast.store.parts import Cutter
from npast.store.writer import Writer

T = TypeVar("T")

QUEUE_TOKENS = 200_000
LOCK_WARNING_SECONDS = 2.0
LOCK_PATIENCE_SECONDS = 30.0
# A commit costs as much as a few hundred tokens do. With the recorder's tick on top of this,
# a running generation is still in the file within a second.
LIVE_SECONDS = 0.5
_GATHER_SECONDS = 0.1
_RECOVERY_SECONDS = 5.0
_BATCH_ENTRIES = 512
_MODELS = 4
_MOST_RUNS = 256
_TICK_SECONDS = 1.0
_LONGEST_TRIM_SECONDS = 60.0
_EFFECT = "Requests are not affected; generations that cannot be stored are counted as dropped."


class StoreSink(Sink):
    """Running generations are written as they grow, so that little is left to do at their end."""

    name = "store"
    takes_vectors = False
    takes = (Run,)

    def __init__(
        self,
        path: Path,
        max_mb: int | None = None,
        lossless: bool = False,
        keep_seconds: float | None = None,
    ) -> None:
        """A limit that is given is saved in the store, and one that is not stays as it is.
        Only what comes from a file is written `lossless`."""
        self._path = Path(path).expanduser().resolve()
        self._lossless = lossless
        self._writer = Writer(self._path, max_mb, keep_seconds)
        # An item is a finished generation, or `None` to say that there is other work.
        self._worker: Worker[Generation | None] = Worker(
            self.name, self._handle, QUEUE_TOKENS, lossless
        )
        self._reset()
        reset_after_fork(self)
        self._start_timer()
        # An idle server makes no store, unless that has limits to remember.
        if max_mb or keep_seconds or self._path.exists():
            self._worker.insist(None, 0)

    def _reset(self) -> None:
        self._live: dict[str, Generation] = {}  # Each stays until its end is written or dropped.
        self._stored: dict[str, Written] = {}  # The running ones that have a row, or are about to.
        # Ends that could not be written. Without them, their rows would pass for interrupted.
        self._unwritten_ends: dict[str, Generation] = {}
        self._runs: dict[str, Run] = {}  # Those that are still to be written.
        self._stored_runs: set[str] = set()  # The running ones that have a row.
        self._cutter_for = lru_cache(_MODELS)(lambda model: Cutter())
        self._adding_rows = threading.Lock()
        self._live_write_due = False
        self._live_write_at = -math.inf
        self._closing = threading.Event()
        self._locked_since: float | None = None
        self._recovered_at = -math.inf
        self._trim_at = -math.inf
        self._timer: threading.Thread | None = None

    def after_fork(self) -> None:
        self._writer.lease.close_handle()
        self._writer = Writer(self._path, None, None)  # The parent has set the limits.
        self._reset()

    @property
    def trimmed(self) -> int:
        """How many generations it has deleted to keep the store within its limits."""
        return self._writer.trimmed

    def take(self, record: Run) -> None:
        if self._lossless:
            self._worker.flush(None)  # So that it does not run ahead of its generations.
        if len(self._runs) >= _MOST_RUNS and record.id not in self._runs:
            health.drop(self.name, "runs")
            return
        self._runs[record.id] = record
        self._worker.insist(None, 0)

    def start(self, generation: Generation) -> None:
        self.progress(generation, ())

    def progress(self, generation: Generation, tokens: Sequence[Token]) -> None:
        if generation.outcome == "running":
            self._live[generation.id] = generation
            if time.monotonic() > self._live_write_at + LIVE_SECONDS:
                self._write_live_soon()

    def finish(self, generation: Generation) -> None:
        if self._worker.put(generation, weight(generation)):
            return
        with self._adding_rows:
            # A row without its end would pass for interrupted. These few are in memory already,
            # and a worker that is stuck adds no rows, so the queue stays bounded.
            if generation.id in self._stored and self._worker.insist(generation, 0):
                return
            self._live.pop(generation.id, None)
        health.drop(self.name, "generations")
        if self._locked_since is None:
            health.warn_once("store:slow", f"the store {self._path} cannot keep up. {_EFFECT}")

    def flush(self, timeout: float | None = None) -> bool:
        """Wait until all that was passed so far is written or counted as dropped."""
        if self._live:
            self._write_live_soon()
        return self._worker.flush(timeout)

    def close(self, timeout: float | None) -> None:
        self._closing.set()
        if self._unwritten_ends or self._runs:
            self._worker.insist(None, 0)
        if self._worker.close(timeout):
            if self._unwritten_ends:
                health.drop(self.name, "generations", len(self._unwritten_ends))
            if self._runs:
                health.drop(self.name, "runs", len(self._runs))
            self._writer.close()
        else:
            health.drop(self.name, "generations", self._worker.pending)
            health.warn_once("store:slow", f"the store {self._path} did not answer in time.")

    def _write_live_soon(self) -> None:
        self._live_write_at = time.monotonic()
        if not self._live_write_due:
            self._live_write_due = True
            self._worker.insist(None, 0)

    def _start_timer(self) -> None:
        if self._timer is None:
            self._timer = threading.Thread(target=self._tick, name="npast-keep", daemon=True)
            self._timer.start()

    def _tick(self) -> None:
        """Wake the worker for what is due whether or not requests arrive."""
        while not self._closing.wait(_TICK_SECONDS):
            trims = time.monotonic() > self._trim_at and self._path.exists()
            due = self._unwritten_ends or self._runs or trims
            if due and not self._worker.pending:
                self._worker.insist(None, 0)

    def _handle(self, items: list[Generation | None]) -> None:
        self._start_timer()  # A forked child has none until it records something.
        live_write_due, self._live_write_due = self._live_write_due, False
        # Reversed and back, so that of two with one id the first is kept.
        ended = [*self._unwritten_ends.values(), *(item for item in items if item is not None)]
        finished = {g.id: g for g in ended} | {g.id: g for g in reversed(ended)}
        unwritten, kept = set(finished), {}
        busy = False
        try:
            if self._retrying(self._writer.open):
                self._stored = dict.fromkeys(self._stored, Written())
                self._stored_runs.clear()
            for batch in self._batches(self._entries(finished, live_write_due)):
                self._write(batch)
                unwritten.difference_update(entry.summary.id for entry in batch)
            for id in unwritten.intersection(self._stored):
                self._retrying(partial(self._writer.discard, id))
            self._write_runs()
            if busy := self._trim_or_upgrade():
                self._worker.insist(None, 0)
        except StoreError as error:
            health.warn_once(f"store:{error.fault}", f"{error} {_EFFECT}")
            # No new row is written while these fail, so they cannot pile up.
            with_rows = {id for id, stored in self._stored.items() if stored.head}
            kept = {id: finished[id] for id in unwritten & with_rows}
        finally:
            self._unwritten_ends = kept
            if lost := len(unwritten) - len(kept):
                health.drop(self.name, "generations", lost)
            for id in finished.keys() - kept.keys():
                self._live.pop(id, None)
                self._stored.pop(id, None)
        # One commit for many costs far less, and trimming must leave the engine its cores.
        if (ended or busy) and not self._lossless:
            self._closing.wait(_GATHER_SECONDS)

    def _write_runs(self) -> None:
        for id in list(self._runs):
            run, has_row = self._runs.pop(id), id in self._stored_runs
            try:
                self._retrying(partial(self._writer.write_run, run, self._lossless, has_row))
            except StoreError:
                self._runs.setdefault(id, run)
                raise
            (self._stored_runs.add if run.outcome == "running" else self._stored_runs.discard)(id)

    def _trim_or_upgrade(self) -> bool:
        """Do a short step of trimming or upgrading. Return whether there is more to do."""
        if time.monotonic() > self._trim_at:
            if self._retrying(self._writer.trim_some):
                return True
            wait = min((self._writer.limits.keep_seconds or math.inf) / 4, _LONGEST_TRIM_SECONDS)
            self._trim_at = time.monotonic() + wait
            if self._writer.is_unbounded:
                health.warn_once(
                    "store:unbounded",
                    f"the store {self._path} has no size limit. Give it one with --db-max-mb.",
                )
        return not self._closing.is_set() and self._retrying(self._writer.upgrade_some)

    def _entries(self, finished: dict[str, Generation], all_live: bool) -> Iterator[PendingWrite]:
        with self._adding_rows:
            # All that have no row get one now, so that rows are in the order of arrival.
            live = self._live.copy()
            due = {id: live[id] for id in live if all_live or id not in self._stored}
            self._stored = dict.fromkeys(due, Written()) | self._stored
        for id, generation in (due | finished).items():
            if entry := self._encode(generation, ended=id in finished):
                yield entry
        if time.monotonic() > self._recovered_at + _RECOVERY_SECONDS:
            self._recovered_at = time.monotonic()
            for orphan in self._retrying(lambda: self._writer.orphans(self._live | finished)):
                if entry := encode(replace(orphan, outcome="interrupted"), Written(), Cutter()):
                    yield entry

    def _encode(self, generation: Generation, ended: bool) -> PendingWrite | None:
        """Return `None` if there is nothing to write, or if the record is bad or too large."""
        if ended and generation.outcome == "running":  # Imported, and nobody will ever finish it.
            generation = replace(generation, outcome="interrupted")
        with health.guard(self.name):
            stored = self._stored.get(generation.id, Written())
            entry = encode(generation, stored, self._cutter_for(generation.model))
            if entry is None or entry.written.size <= self._writer.limits.room_bytes / 2:
                return entry
            if ended:
                health.warn_once(
                    "store:large",
                    f"a generation was not stored, since it would take over half of the store's"
                    f" {self._writer.limits.max_mb} MB. Raise --db-max-mb.",
                )
        return None

    def _batches(self, entries: Iterator[PendingWrite]) -> Iterator[list[PendingWrite]]:
        batch: list[PendingWrite] = []
        size = 0
        for entry in entries:
            batch.append(entry)
            size += entry.size
            if size >= self._writer.limits.batch_bytes or len(batch) == _BATCH_ENTRIES:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def _write(self, batch: list[PendingWrite]) -> None:
        self._retrying(lambda: self._writer.write(batch))
        self._locked_since = None
        self._stored |= {entry.summary.id: entry.written for entry in batch if entry.running}

    def _retrying(self, action: Callable[[], T]) -> T:
        """Retry while the store is locked. After a timeout, stop retrying until a write works."""
        while True:
            try:
                return action()
            except StoreError as error:
                if error.fault != "locked":
                    raise
                hurried = self._closing.is_set() and not self._lossless
                if not hurried and is_being_erased(self._path):
                    self._locked_since = None
                self._locked_since = self._locked_since or time.monotonic()
                waited = time.monotonic() - self._locked_since
                if waited > (2 * LOCK_WARNING_SECONDS if hurried else LOCK_PATIENCE_SECONDS):
                    raise
                if waited > LOCK_WARNING_SECONDS:
                    health.warn_once("store:locked", f"{error} {_EFFECT}")
                time.sleep(0.005)
