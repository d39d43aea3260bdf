"""Lay a conversation's tree out as rows: threads and side requests under what started them."""

from collections import Counter, defaultdict
from typing import Literal

from msgspec import Struct

from npast.store.summary import Summary

_DEEPEST = 4


class Compaction(Struct, kw_only=True, omit_defaults=True):
    from_tokens: int | None = None
    to_tokens: int | None = None
    cost_ms: float  # Writing the summary, and processing the prompt that follows it.


class TurnRow(Struct, kw_only=True, omit_defaults=True):
    id: str
    label: str  # Its number, with a letter if other turns of its thread have that number too.
    depth: int = 0
    after: str | None = None  # The label of the turn that it continues, if that is not plain.
    # How long the server was not asked before it, and who had the time.
    between_ms: float | None = None
    between: Literal["tools", "person"] | None = None
    compaction: Compaction | None = None  # On the request that wrote the summary.


def turn_rows(turns: list[Summary]) -> list[TurnRow]:
    """`turns` are in the order of their arrival."""
    by_id, labels = {turn.id: turn for turn in turns}, _labels(turns)
    compacted = {turn.compacted_by: turn for turn in reversed(turns)}
    rows: list[TurnRow] = []
    places: dict[str | None, int] = {}
    last_in_thread: dict[str | None, str] = {}
    for turn, depth in _in_order(turns):
        row = TurnRow(id=turn.id, label=labels[turn.id], depth=depth)
        if turn.continues in labels and last_in_thread.get(turn.thread) != turn.continues:
            row.after = labels[turn.continues or ""]
        if (first := places.get(turn.continues or turn.started_by)) is not None and turn.start_ns:
            # Its own sub-agents, which stand between the two rows, had the server meanwhile.
            between = rows[first:] if turn.continues else [rows[first]]
            ends = (by_id[other.id].end_ns or 0 for other in between)
            if since := max((end for end in ends if end <= turn.start_ns), default=0):
                row.between_ms = (turn.start_ns - since) / 1e6
                by_tools = by_id[rows[first].id].calls or (turn.turn and turn.new_role == "tool")
                row.between = "tools" if by_tools else "person"
        if later := compacted.get(turn.id):
            row.compaction = _compaction(
                by_id.get(turn.started_by or turn.continues or ""), turn, later
            )
        if turn.turn:
            last_in_thread[turn.thread] = turn.id
        places[turn.id] = len(rows)
        rows.append(row)
    return rows


def _in_order(turns: list[Summary]) -> list[tuple[Summary, int]]:
    """Give each with its depth. What a turn started follows it, one whole thread at a time."""
    groups: dict[str | None, list[Summary]] = defaultdict(list)
    started: dict[str, list[list[Summary]]] = defaultdict(list)
    main: list[Summary] = []
    seen = set()
    for turn in turns:
        group = turn.thread if turn.turn else f"#{turn.id}"
        if group not in groups and group and turn.started_by in seen:
            started[turn.started_by or ""].append(groups[group])
        groups.get(group, main).append(turn)
        seen.add(turn.id)
    ordered = []
    waiting = [(turn, int(bool(turn.thread or turn.purpose))) for turn in reversed(main)]
    while waiting:
        turn, depth = waiting.pop()
        ordered.append((turn, min(depth, _DEEPEST)))
        waiting += reversed([(one, depth + 1) for thread in started[turn.id] for one in thread])
    return ordered


def _labels(turns: list[Summary]) -> dict[str, str]:
    counts = Counter((turn.thread, turn.turn) for turn in turns if not turn.retries)
    seen: Counter[tuple[str | None, int | None]] = Counter()
    labels: dict[str, str] = {}
    for turn in turns:
        place = turn.thread, turn.turn
        if not turn.turn or counts[place] <= 1:
            labels[turn.id] = str(turn.turn or "")
        elif turn.retries in labels:
            labels[turn.id] = labels[turn.retries or ""]
        else:
            letter = chr(ord("a") + seen[place]) if seen[place] < 26 else f"-{seen[place] + 1}"
            labels[turn.id] = f"{turn.turn}{letter}"
            seen[place] += 1
    return labels


def _compaction(before: Summary | None, summary: Summary, later: Summary) -> Compaction:
    sizes = [one.prompt_count for one in (before, summary) if one and one.prompt_count]
    return Compaction(
        from_tokens=max(sizes, default=None),
        to_tokens=later.prompt_count,
        cost_ms=(summary.duration_ms or 0) + (later.prompt_ms or 0),
    )
