"""The events of a span: its tokens, context shifts and findings."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from npast.record import Finding, Generation, Piece, Token, to_json
from npast.sinks.otel.attributes import MAX_TEXT, Attributes, known

_FLAGS = ("missing", "non_finite", "time_estimated")  # Each is an attribute only where it is true.
_NOT_PLAIN = {"special", "displaced_to", "stages", "top", "time_ns", *_FLAGS}
# Each is the attribute `token.NAME` where it is known. A field that `Token` gains is among them.
TOKEN_FIELDS = [name for name in Token.__struct_fields__ if name not in _NOT_PLAIN]
_FINDING_FIELDS = ("code", "reason", "token_index", "message", "remedy", "cause", "other", "lines")
_SHIFT_FIELDS = ("token_index", "kept", "discarded")


class SpanEvent(NamedTuple):
    name: str
    time_ns: int
    attributes: Attributes


def token_event(token: Token, start_ns: int) -> SpanEvent:
    """`token_wire.py` writes the same event faster, and must be kept in step."""
    attributes: Attributes = {}
    for name in TOKEN_FIELDS:
        if (value := getattr(token, name)) is not None:
            attributes[f"token.{name}"] = value[:MAX_TEXT] if isinstance(value, str) else value
    flags = token.missing, token.non_finite, token.time_estimated or token.time_ns is None
    attributes |= {f"token.{name}": True for name, on in zip(_FLAGS, flags, strict=True) if on}
    if token.top:
        attributes |= piece_attributes("token.top", token.top)
        attributes["token.top.probs"] = tuple([float(other.prob) for other in token.top])
    return SpanEvent("token", token_time(token, start_ns), attributes)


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


def finding_event(finding: Finding, time_ns: int) -> SpanEvent:
    values = {name: getattr(finding, name) for name in _FINDING_FIELDS}
    values["excerpt"] = finding.excerpt and finding.excerpt[:MAX_TEXT]
    values["change"] = finding.change and to_json(finding.change).decode()
    values |= {f"evidence.{name}": value for name, value in finding.evidence.items()}
    return SpanEvent("finding", time_ns, known({f"finding.{k}": v for k, v in values.items()}))


def marker_events(generation: Generation, start_ns: int) -> list[SpanEvent]:
    """Return the findings and the context shifts, each at the time of its token."""

    def time_of(index: int | None) -> int:
        if index is None or not 0 <= index < len(generation.tokens):
            return start_ns
        return token_time(generation.tokens[index], start_ns)

    events = [finding_event(one, time_of(one.token_index)) for one in generation.findings]
    for shift in generation.shifts:
        attributes = known({f"shift.{name}": getattr(shift, name) for name in _SHIFT_FIELDS})
        time_ns = shift.time_ns or time_of(shift.token_index)
        events.append(SpanEvent("context_shift", time_ns, attributes))
    return events
