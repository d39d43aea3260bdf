"""The events of a span: its tokens, context shifts and findings."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from npast.record import Generation, Piece, Token
from npast.sinks.otel.attributes import MAX_TEXT, Attributes, known


class Event(NamedTuple):
    name: str
    time_ns: int
    attributes: Attributes


def token_event(token: Token, start_ns: int) -> Event:
    """`token_wire` writes the same event by a shorter way."""
    values = {
        "token.index": token.index,
        "token.id": token.id,
        "token.text": token.text and token.text[:MAX_TEXT],
        "token.prob": token.prob,
        "token.rank": token.rank,
        "token.entropy": token.entropy,
        "token.sampler_prob": token.sampler_prob,
        "token.candidates": token.candidates,
        "token.displaced_by": token.displaced_by,
        "token.n_past": token.n_past,
        "token.hex": token.hex,
        "token.merged_text": token.merged_text and token.merged_text[:MAX_TEXT],
        "token.missing": token.missing or None,
        "token.non_finite": token.non_finite or None,
        "token.time_estimated": token.time_estimated or token.time_ns is None or None,
    }
    attributes: Attributes = {key: value for key, value in values.items() if value is not None}
    if token.top:
        attributes |= piece_attributes("token.top", token.top)
        attributes["token.top.probs"] = tuple([float(other.prob) for other in token.top])
    return Event("token", token_time(token, start_ns), attributes)


def token_time(token: Token, start_ns: int) -> int:
    # Viewers sort by time, in microseconds: this keeps tokens without one in order.
    return token.time_ns or start_ns + 1000 * token.index


def piece_attributes(prefix: str, pieces: Sequence[Piece]) -> Attributes:
    """Arrays line up by position, so one with a gap is left out."""
    columns: dict[str, tuple[Any, ...]] = {
        f"{prefix}.ids": tuple([piece.id for piece in pieces]),
        f"{prefix}.texts": tuple([piece.text for piece in pieces]),
    }
    return {key: column for key, column in columns.items() if None not in column}


def marker_events(generation: Generation, start_ns: int) -> list[Event]:
    """Findings and context shifts, each at the time of its token."""

    def time_of(index: int | None) -> int:
        if index is None or not 0 <= index < len(generation.tokens):
            return start_ns
        return token_time(generation.tokens[index], start_ns)

    events = []
    for finding in generation.findings:
        attributes = known(
            {
                "finding.code": finding.code,
                "finding.reason": finding.reason,
                "finding.token_index": finding.token_index,
                "finding.message": finding.message,
                "finding.remedy": finding.remedy,
                "finding.cause": finding.cause,
                "finding.other": finding.other,
                "finding.excerpt": finding.excerpt and finding.excerpt[:MAX_TEXT],
                **{f"finding.evidence.{name}": value for name, value in finding.evidence.items()},
            }
        )
        events.append(Event("finding", time_of(finding.token_index), attributes))
    for shift in generation.shifts:
        attributes = known(
            {
                "shift.token_index": shift.token_index,
                "shift.kept": shift.kept,
                "shift.discarded": shift.discarded,
            }
        )
        time_ns = shift.time_ns or time_of(shift.token_index)
        events.append(Event("context_shift", time_ns, attributes))
    return events
