"""Sum up conversations from the summaries of their turns, without reading any prompt."""

import sqlite3

from msgspec import Struct

from npast.store.database import for_sqlite
from npast.store.summary import TOKEN_COUNT, Summary, decode_summary
from npast.store.turn_rows import TurnRow, turn_rows

_TOTALS = f"""SELECT count(*), min(time_ns), max(time_ns), max(prompt_count),
    sum(1.0 * prompt_count), sum(1.0 * cached), total(iif(cached IS NULL, NULL, prompt_count)),
    sum({TOKEN_COUNT}), sum(duration_ms), max(duration_ms), max(first_token_ms)
    FROM generations WHERE conversation = ?"""
_FIRST = "SELECT seq, summary FROM generations WHERE conversation = ? ORDER BY seq LIMIT 2"
_FINDINGS = """SELECT code, count(*) FROM generations JOIN findings USING (seq)
    WHERE conversation = ? GROUP BY code ORDER BY 2 DESC, code"""


class Conversation(Struct, kw_only=True, omit_defaults=True):
    """Each figure is over the stored turns that have it, and is `None` if none has."""

    conversation: str
    client: str | None = None
    model: str | None = None
    preview: str | None = None  # Taken from its first turn.
    turns: int  # Each retry counts.
    start_ns: int | None = None
    latest_ns: int | None = None  # When its newest turn began.
    longest_prompt: int | None = None
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    cache_reuse: float | None = None
    output_tokens: int | None = None
    duration_ms: float | None = None  # The sum over its turns.
    longest_duration_ms: float | None = None
    longest_first_token_ms: float | None = None
    findings: dict[str, int]  # How many turns have each code.
    listed_by: Summary  # The newest or slowest turn that passed the filters.


class ConversationTurns(Struct, kw_only=True):
    """A conversation's totals, with a summary of each turn."""

    totals: Conversation
    turns: list[Summary]  # In the order of their arrival.
    rows: list[TurnRow]  # One for each, in the order in which to show them.
    focus: str  # The id of the turn to show first.


def sum_up(db: sqlite3.Connection, turn: Summary) -> Conversation:
    """Return the totals of the conversation that `turn` belongs to."""
    name = [for_sqlite(turn.conversation)]
    row = db.execute(_TOTALS, name).fetchone()
    count, start, latest, longest, prompt, cached, could_be_cached, output, *times = row
    earliest = (decode_summary(*row) for row in db.execute(_FIRST, name).fetchall())
    # A request for a title may come before the first turn.
    first = min(earliest, key=lambda one: bool(one.purpose))
    return Conversation(
        conversation=turn.conversation or "",
        client=turn.client,
        model=turn.model,
        preview=first.preview,
        turns=count,
        start_ns=start,
        latest_ns=latest,
        longest_prompt=longest,
        prompt_tokens=None if prompt is None else round(prompt),
        cached_tokens=None if cached is None else round(cached),
        cache_reuse=round(cached / could_be_cached, 4) if could_be_cached else None,
        output_tokens=output,
        duration_ms=times[0],
        longest_duration_ms=times[1],
        longest_first_token_ms=times[2],
        findings=dict(db.execute(_FINDINGS, name).fetchall()),
        listed_by=turn,
    )


def gather(
    db: sqlite3.Connection, newest_first: list[Summary], named: str | None
) -> ConversationTurns:
    """The focus is on the turn that was `named`, or else on the slowest of those with trouble."""
    turns = newest_first[::-1]
    # The first turn is slow for a good reason: nothing of it can be cached.
    worst = max(turns, key=lambda turn: (_troubled(turn), bool(turn.continues), _wait(turn)))
    return ConversationTurns(
        totals=sum_up(db, turns[-1]), turns=turns, rows=turn_rows(turns), focus=named or worst.id
    )


def conversation_named(db: sqlite3.Connection, name: str) -> str | None:
    """Return the conversation whose id is, or uniquely starts with, `name`.

    A client may choose that id. So if `name` is also a generation's id, it means the generation,
    unless the conversation is named after it.
    """
    given = [for_sqlite(name)]
    row = db.execute("SELECT conversation FROM generations WHERE id = ?", given).fetchone()
    if name.strip().lower() in ("", "last") or (row and row[0] != name):
        return None
    query = """SELECT DISTINCT conversation FROM generations
        WHERE conversation >= ?1 AND conversation < ?1 || char(1114111) ORDER BY 1 LIMIT 2"""
    found: list[str] = [conversation for (conversation,) in db.execute(query, given)]
    return found[0] if len(found) == 1 or name in found else None


def _troubled(turn: Summary) -> bool:
    return bool(turn.findings) or turn.outcome not in ("ok", "running")


def _wait(turn: Summary) -> float:
    return turn.first_token_ms or turn.duration_ms or 0
