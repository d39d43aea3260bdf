"""Sampled tokens as flat rows, for a data frame or a spreadsheet."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import asdict

from npast.record.tokens import Token


def token_rows(tokens: Sequence[Token], shared: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Each row has the same keys, but for the alternatives. `None` is unknown."""
    last: Token | None = None
    for token in tokens:
        row = shared | asdict(token)
        del row["top"], row["stages"]
        row["gap_ms"] = _gap_ms(last, token) if last else None
        for place, other in enumerate(token.top, 1):
            row[f"top{place}_id"] = other.id
            row[f"top{place}_text"] = other.text
            row[f"top{place}_prob"] = other.prob
        yield row
        last = token


def _gap_ms(last: Token, token: Token) -> float | None:
    if last.time_ns is None or token.time_ns is None or last.time_estimated or token.time_estimated:
        return None
    return (token.time_ns - last.time_ns) / 1e6
