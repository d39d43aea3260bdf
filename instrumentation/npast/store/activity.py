"""What the engines did over time. It is read from summaries alone, so thousands take little."""

import sqlite3

import msgspec
from msgspec import Struct

from npast.record import Outcome
from npast.store.database import query_int
from npast.store.listing import OUTCOME, Listing
from npast.store.summary import Step


class Occupancy(Struct, kw_only=True, omit_defaults=True):
    """The fields of a `Summary` that say when a request waited and ran, and where."""

    seq: int = 0
    id: str
    model: str | None = None
    slot: int | None = None
    client: str | None = None
    outcome: Outcome
    start_ns: int | None = None
    admitted_ns: int | None = None
    end_ns: int | None = None
    first_token_ms: float | None = None
    load_ms: float | None = None
    queue_ms: float | None = None
    prompt_ms: float | None = None
    predict_ms: float | None = None
    stalled_ms: tuple[tuple[float, float], ...] = ()
    findings: tuple[str, ...] = ()


class Activity(Struct):
    requests: list[Occupancy]
    more: bool  # The limit left some out.
    last_seq: int  # Of the whole store: what comes later has a higher one.
    untimed: int  # How many in the whole store have no time, and so are never among `requests`.


class _WithStep(Struct):
    typical_step: Step | None = None


_OCCUPANCY = msgspec.json.Decoder(Occupancy)
_WITH_STEP = msgspec.json.Decoder(_WithStep)


def read_activity(db: sqlite3.Connection, listing: Listing, limit: int) -> Activity:
    """Return the latest requests of a listing."""
    # The plus keeps SQLite from going through the whole index of times for a few new rows.
    time = "+time_ns" if "after" in listing.values else "time_ns"
    rows = db.execute(
        f"SELECT seq, summary, {OUTCOME} FROM generations g"
        f" WHERE {listing.where} AND {time} IS NOT NULL ORDER BY {time} DESC LIMIT :limit",
        listing.values | {"limit": limit + 1},
    )
    requests = []
    for seq, data, outcome in rows:
        request = _OCCUPANCY.decode(data)
        request.seq, request.outcome = seq, outcome
        requests.append(request)
    return Activity(
        requests[:limit],
        more=len(requests) > limit,
        last_seq=query_int(db, "SELECT max(seq) FROM generations"),
        untimed=query_int(db, "SELECT count(*) FROM generations WHERE time_ns IS NULL"),
    )


def steps_beside(db: sqlite3.Connection, seq: int, limit: int) -> list[Step]:
    """Return the typical steps of the same model's other answers: `limit` before this one and as
    many after it, since those are the likeliest to have had the same settings."""
    query = (
        "SELECT summary FROM generations WHERE seq {} ?1"
        " AND model = (SELECT model FROM generations WHERE seq = ?1) ORDER BY seq {} LIMIT ?2"
    )
    return [
        step
        for side in (("<", "DESC"), (">", "ASC"))
        for (data,) in db.execute(query.format(*side), [seq, limit])
        if (step := _WITH_STEP.decode(data).typical_step)
    ]
