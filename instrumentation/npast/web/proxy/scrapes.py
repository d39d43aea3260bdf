"""npast ends with its engine. If that failed, Prometheus must first get the news."""

import time
from collections import deque
from collections.abc import Callable

_LONGEST_INTERVAL_SECONDS = 15.5  # A longer wait would hold up the restart.
_COUNTED_SECONDS = 1.5  # By then the recorder process has counted the failure.


class Scrapes:
    def __init__(self) -> None:
        self._times: deque[float] = deque(maxlen=2)

    def note(self) -> None:
        self._times.append(time.monotonic())

    def wait_for_next(self, gives_up: Callable[[], bool]) -> None:
        """Return at once unless scrapes have been coming at a short, steady interval."""
        if len(self._times) < 2:
            return
        (before, last), now = self._times, time.monotonic()
        interval = last - before
        if not (now - last < 2 * interval and interval < _LONGEST_INTERVAL_SECONDS):
            return
        counted = now + _COUNTED_SECONDS
        while self._times[-1] < counted and time.monotonic() < counted + interval + 1:
            if gives_up():
                return
            time.sleep(0.05)
