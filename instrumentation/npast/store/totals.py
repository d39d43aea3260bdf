"""Add up stored generations from their columns, without reading any of them."""

import sqlite3
from typing import Literal

import numpy as np
from msgspec import Struct

from npast.store.listing import OUTCOME, Listing
from npast.store.summary import IS_EXPERIMENT, TOKEN_COUNT

Grouping = Literal["model", "client", "day", "run"]

_GROUPS = {
    None: "NULL",
    "model": "g.model",
    "client": "g.client",
    "run": "g.run",
    "day": "date(g.time_ns / 1000000000, 'unixepoch', 'localtime')",
}


class Spread(Struct):
    median: float
    p95: float


class Totals(Struct, kw_only=True, omit_defaults=True):
    """The figures of one group. Each is over the generations that have it, or else `None`."""

    group: str | None = None  # `None` for those with no model, client, time or run.
    requests: int
    outcomes: dict[str, int]
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    cache_reuse: float | None = None  # The share of prompt tokens that came from the cache.
    output_tokens: int | None = None
    findings: dict[str, int]
    first_token_ms: Spread | None = None
    tokens_per_second: Spread | None = None


def add_up(db: sqlite3.Connection, listing: Listing, by: Grouping | None) -> list[Totals]:
    """Return the groups in order of name. Experiments are not traffic, so they are left out."""
    db.execute(
        f"""CREATE TEMP TABLE chosen AS SELECT seq, {_GROUPS[by]} AS name, {OUTCOME} AS outcome,
            prompt_count AS prompt, cached, {TOKEN_COUNT} AS output, first_token_ms AS waited,
            tokens_per_second AS speed
        FROM generations g WHERE {listing.where} AND NOT {IS_EXPERIMENT}""",
        listing.values,
    )
    rows = db.execute(
        """SELECT name, count(*), sum(1.0 * prompt), sum(1.0 * cached),
            total(cached) FILTER (WHERE prompt) / total(prompt) FILTER (WHERE cached IS NOT NULL),
            sum(output), group_concat(waited), group_concat(speed)
        FROM chosen GROUP BY name ORDER BY name IS NULL, name"""
    )
    groups = {
        name: Totals(
            group=name,
            requests=count,
            outcomes={},
            prompt_tokens=None if prompt is None else round(prompt),
            cached_tokens=None if cached is None else round(cached),
            cache_reuse=reuse and round(reuse, 4),
            output_tokens=output,
            findings={},
            first_token_ms=_spread(waits),
            tokens_per_second=_spread(speeds),
        )
        for name, count, prompt, cached, reuse, output, waits, speeds in rows
    }
    counted = "SELECT name, {0}, count(*) FROM {1} GROUP BY name, {0} ORDER BY 3 DESC, 2"
    for name, outcome, count in db.execute(counted.format("outcome", "chosen")):
        groups[name].outcomes[outcome] = count
    with_findings = "chosen CROSS JOIN findings USING (seq)"
    for name, code, count in db.execute(counted.format("code", with_findings)):
        groups[name].findings[code] = count
    return list(groups.values())


def _spread(numbers: str | None) -> Spread | None:
    if not numbers:
        return None
    median, p95 = np.percentile(np.array(numbers.split(","), float), [50, 95]).tolist()
    return Spread(round(median, 2), round(p95, 2))
