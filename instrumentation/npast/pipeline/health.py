"""How npast reports its own failures and losses, without ever failing a request."""

import logging
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock

log = logging.getLogger("npast")

Losses = dict[tuple[str, str], int]  # Counts, by stage and kind.

# Tests set this, so that a swallowed failure cannot hide a bug.
strict = False

# Their series start at zero, so that an alert sees the first loss.
EXPECTED_LOSSES = (
    ("otlp", "spans"),
    ("pipeline", "generations"),
    ("recorder", "generations"),
    ("recorder", "processes"),
    ("span_budget", "tokens"),
    ("store", "generations"),
    ("tap", "frames"),
)

# Reentrant, because the collector can finalise an abandoned stream at any allocation.
_lock = RLock()
_dropped: Counter[tuple[str, str]] = Counter()
_warned: set[str] = set()
# In the recorder process: what its parent, and the recorder processes before it, have lost.
dropped_elsewhere: Losses = {}


def drop(stage: str, kind: str, count: int = 1) -> None:
    """Count lost telemetry. Both names become metric labels, so they must be constants."""
    with _lock:
        _dropped[stage, kind] += count


def dropped() -> Losses:
    with _lock:
        return dict(_dropped)


def warn_once(key: str, message: str) -> None:
    """Log a lasting fault the first time only; `drop` keeps count of what it costs."""
    if key not in _warned:
        _warned.add(key)
        log.warning("npast: %s", message)


def failed(stage: str, error: Exception) -> None:
    """Report an exception that telemetry raised and the request must not see."""
    if strict:
        raise error
    drop(stage, "errors")
    # The type alone: the message could quote a prompt.
    name = type(error).__name__
    warn_once(f"{stage}:{name}", f"{stage} failed with {name}; requests are not affected")
    log.debug("npast: %s failed", stage, exc_info=error)


@contextmanager
def guard(stage: str) -> Iterator[None]:
    """Run telemetry code; see `failed`."""
    try:
        yield
    except Exception as error:
        failed(stage, error)


def _after_fork() -> None:
    global _lock
    _lock = RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
