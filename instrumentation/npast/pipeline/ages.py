"""Ages and times as people type them."""

import math
import re
import time
from datetime import datetime

from npast.errors import UserError

_AGE = re.compile(r"(\d{1,9}(?:\.\d{1,9})?)\s*([smhdw])")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_AN_AGE = "an age such as 30m, 2h or 7d"


def keep_seconds(text: str) -> float:
    """How long `--keep` keeps a generation."""
    if text.strip().lower() == "forever":
        return math.inf
    if (seconds := age_seconds(text)) is None or seconds < 1:
        raise UserError(
            f"cannot keep generations for {text!r}: give {_AN_AGE}, of at least 1s, or `forever`"
        )
    return seconds


def moment_ns(text: str) -> int:
    """The Unix time of an ISO 8601 time, or of an age before now."""
    if (seconds := age_seconds(text)) is not None:
        return time.time_ns() - round(seconds * 1e9)
    try:
        return round(datetime.fromisoformat(text.strip().upper()).timestamp() * 10**6) * 1000
    except (ValueError, OverflowError):
        raise UserError(
            f"{text!r} is neither a time such as 2026-05-01T14:30 nor {_AN_AGE}"
        ) from None


def age_seconds(text: str) -> float | None:
    found = _AGE.fullmatch(text.strip().lower())
    return float(found[1]) * _SECONDS[found[2]] if found else None
