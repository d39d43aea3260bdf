"""The events of a span: its prompt, tokens, context shifts and findings."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from npast.record import Generation, Piece, Token
from npast.sinks.otel.attributes import MAX_TEXT, Attributes, known


class Event(NamedTuple):
    name: str
    time_ns: int
    attributes: Attributes


def token_event(token: Token, start_ns: int) -> Event:
    """Without its alternatives, which a span may have no room for."""
    values = {
        "token.index": token.index,
        "token.id": token.id,
        "token.text": token.text and token.text[:MAX_TEXT],
        "token.prob": token.prob,
        "token.rank": token.rank,
        "token.entropy": token.entropy,
        "token.n_past": token.n_past,
        "token.hex": token.hex,
        "token.merged_text": token.merged_text and token.merged_text[:MAX_TEXT],
        "token.missing": token.missing or None,
        "token.non_finite": token.non_finite or None,
        "token.time_estimated": token.time_estimated or token.time_ns is None or None,
    }
    attributes: Attributes = {key: value for key, value in values.items() if value is not None}
    # Viewers sort by time, in microseconds: this keeps tokens without one in order.
    return Event("token", token.time_ns or start_ns + 1000 * token.index, attributes)


def top_attributes(token: Token) -> Attributes:
    if not token.top:
        return {}
    attributes = _piece_attributes("token.top", token.top)
    attributes["token.top.probs"] = tuple([float(alternative.prob) for alternative in token.top])
    return attributes


def _piece_attributes(prefix: str, pieces: Sequence[Piece]) -> Attributes:
    """Arrays line up by position, so one with a gap is left out."""
    ids = [piece.id for piece in pieces if piece.id is not None]
    texts = [piece.text for piece in pieces if piece.text is not None]
    attributes: Attributes = {}
    if len(ids) == len(pieces):
        attributes[f"{prefix}.ids"] = tuple(ids)
    if len(texts) == len(pieces):
        attributes[f"{prefix}.texts"] = tuple(texts)
    return attributes


def prompt_events(generation: Generation, start_ns: int) -> list[Event]:
    """One event, or several for a long prompt, each with the offset of its part."""
    prompt = generation.prompt
    counts = known({"prompt.count": prompt.count, "prompt.cached": prompt.cached})
    text = "" if prompt.tokens else prompt.text or ""
    parts: list[Attributes] = [
        {"prompt.offset": offset, **_piece_attributes("prompt", pieces)}
        for offset, pieces in _split(prompt.tokens)
    ]
    parts += [
        {"prompt.offset": offset, "prompt.text": text[offset : offset + MAX_TEXT]}
        for offset in range(0, len(text), MAX_TEXT)
    ]
    time_ns = generation.admitted_ns or start_ns
    return [Event("prompt", time_ns, counts | part) for part in parts or [{}] if counts or part]


def _split(pieces: Sequence[Piece]) -> Iterator[tuple[int, Sequence[Piece]]]:
    start = size = 0
    for index, piece in enumerate(pieces):
        size += len(piece.text or "") + 1
        if size >= MAX_TEXT or index == len(pieces) - 1:
            yield start, pieces[start : index + 1]
            start, size = index + 1, 0


def marker_events(generation: Generation, start_ns: int) -> list[Event]:
    """Findings and context shifts, each at the time of its token."""

    def time_of(index: int | None) -> int:
        if index is None or not 0 <= index < len(generation.tokens):
            return start_ns
        return token_event(generation.tokens[index], start_ns).time_ns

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
