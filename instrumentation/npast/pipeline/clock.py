"""Durations come from the monotonic clock, since the wall clock can step at any moment."""

import time

TICK_SECONDS = 0.25  # How often a running generation is brought up to date.
_STEP_NS = 20_000_000
_epoch_ns = 0


def epoch_ns() -> int:
    """What to add to the monotonic clock for the Unix time. A record asks once, at its start.

    It stays the same until the wall clock steps or the machine sleeps, so that the times of
    neighbouring records agree.
    """
    global _epoch_ns
    measured = time.time_ns() - time.monotonic_ns()
    if abs(measured - _epoch_ns) > _STEP_NS:
        _epoch_ns = measured
    return _epoch_ns
