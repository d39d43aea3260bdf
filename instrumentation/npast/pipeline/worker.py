"""A background thread with a bounded queue, for sinks whose output can block."""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from npast.pipeline import health
from npast.pipeline.forking import reset_after_fork

T = TypeVar("T")

BURST_SECONDS = 10
BURST_CAPACITIES = 6


class Worker(Generic[T]):
    """Passes queued items to `handle`, in order, as many at a time as have gathered.

    `capacity` bounds the summed weight of the items queued or in hand. An item heavier than
    that is still taken when the worker is idle. With `lossless`, `put` waits for room. Otherwise
    a burst may pass the capacity for a few seconds: long answers that end together were in memory
    already, and say nothing about the worker's health.
    """

    def __init__(
        self, name: str, handle: Callable[[list[T]], None], capacity: int, lossless: bool = False
    ) -> None:
        self._name = name
        self._handle = handle
        self._capacity = capacity
        self._lossless = lossless
        self._closed = False
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        # What the parent had queued is the parent's to deliver.
        self._changed = threading.Condition()
        self._items: list[T] = []
        self._weight = 0
        self._accepted = 0
        self._handled = 0
        self._burst_began: float | None = None
        self._thread: threading.Thread | None = None

    def put(self, item: T, weight: int = 1) -> bool:
        """Queue an item. False means that it was refused, and the caller counts the loss."""

        def fits() -> bool:
            return not self._weight or self._weight + weight <= self._capacity

        with self._changed:
            if self._lossless:
                self._changed.wait_for(fits)
            if fits():
                self._burst_began = None
            elif not self._is_burst(weight):
                return False
            return self.insist(item, weight)

    def insist(self, item: T, weight: int) -> bool:
        """Queue an item, however full the queue is. False once it is closed."""
        with self._changed:
            if self._closed:
                return False
            self._items.append(item)
            self._weight += weight
            self._accepted += 1
            if self._thread is None:
                name = f"npast-{self._name}"
                self._thread = threading.Thread(target=self._run, name=name, daemon=True)
                self._thread.start()
            self._changed.notify_all()
            return True

    @property
    def pending(self) -> int:
        """How many items are queued or in hand."""
        return self._accepted - self._handled

    def flush(self, timeout: float | None) -> bool:
        """Wait until all that was queued so far has been handled. False if time ran out."""
        with self._changed:
            goal = self._accepted
            if threading.current_thread() is self._thread:  # It would wait for itself.
                timeout = 0
            return self._changed.wait_for(lambda: self._handled >= goal, timeout)

    def close(self, timeout: float | None) -> bool:
        """Refuse further items, and flush."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        return self.flush(timeout)

    def _is_burst(self, weight: int) -> bool:
        self._burst_began = self._burst_began or time.monotonic()
        brief = time.monotonic() < self._burst_began + BURST_SECONDS
        return brief and self._weight + weight <= BURST_CAPACITIES * self._capacity

    def _run(self) -> None:
        while self._run_once():
            pass

    def _run_once(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._items or self._closed)
            items, self._items = self._items, []
            weight = self._weight
        if not items:
            return False
        try:
            with health.guard(self._name):
                self._handle(items)
        finally:
            with self._changed:
                self._weight -= weight
                self._handled += len(items)
                self._changed.notify_all()
        return True
