"""A generation as the store's rows, and back. Each blob is part of the export format, deflated."""

import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from npast.pipeline.pacing import breathe
from npast.record import (
    NO_PIECES,
    Capture,
    FinishReason,
    Generation,
    Outcome,
    Piece,
    Pieces,
    Token,
    from_json,
    spell,
    to_json,
)
from npast.record.markers import last_question
from npast.store.search import GAP, fold

CHUNK_TOKENS = 256
PREVIEW_CHARACTERS = 120
_LATEST_NS = 2**63 - 1


class Summary(Struct, kw_only=True, omit_defaults=True):
    """What a list shows of a generation. `None` is unknown."""

    seq: int = 0  # Its place in the order of arrival, and the cursor for paging.
    id: str
    trace_id: str | None = None
    capture: Capture
    model: str | None = None
    outcome: Outcome
    finish_reason: FinishReason | None = None
    start_ns: int | None = None
    end_ns: int | None = None
    preview: str | None = None  # The start of the prompt, or of a chat's last question.
    prompt_count: int | None = None
    token_count: int
    tokens_per_second: float | None = None
    findings: tuple[str, ...]
    redacted: bool = False


@dataclass(frozen=True, kw_only=True)
class Progress:
    """How much of a running generation is in the store."""

    token_count: int = 0
    prompt: tuple[int, int] | None = None  # The lengths of its pieces and of its text.
    preview: str | None = None
    head: bytes = b""
    size: int = 0


@dataclass(frozen=True, kw_only=True)
class Entry:
    """What to write for one generation. `prompt` and `text` are `None` if already stored."""

    summary: Summary
    summary_json: bytes
    time_ns: int | None
    head: bytes
    prompt: bytes | None
    text: str | None
    chunks: list[tuple[int, bytes]]
    size: int
    progress: Progress

    @property
    def running(self) -> bool:
        return self.summary.outcome == "running"


def encode(generation: Generation, stored: Progress) -> Entry:
    """The rows for all that `stored` does not cover."""
    prompt, tokens = generation.prompt, generation.tokens
    count = len(tokens)  # The source may be appending.
    head = _pack(replace(generation, tokens=[], prompt=replace(prompt, tokens=NO_PIECES)))
    chunks: list[tuple[int, bytes]] = []
    for first in range(stored.token_count, count, CHUNK_TOKENS):
        if chunks:
            breathe()
        chunks.append((first, _pack(tokens[first : min(first + CHUNK_TOKENS, count)])))

    lengths = (len(prompt.tokens), len(prompt.text or ""))
    pieces, text, preview = None, None, stored.preview
    if lengths != stored.prompt:
        asked = prompt.text or spell(_paced(prompt.tokens))
        answered = "" if generation.outcome == "running" else generation.text
        if answered is None:
            answered = spell(_paced(tokens))
        pieces = _pack(prompt.tokens)
        text = GAP.join(fold(part) for part in (asked, answered) if part)
        preview = _preview(asked)

    summary = _summarise(generation, count, preview)
    times = (generation.start_ns, generation.end_ns)
    size = sum(len(data) for _, data in chunks) + len(pieces or b"") + 2 * len(text or "")
    return Entry(
        summary=summary,
        summary_json=msgspec.json.encode(summary),
        time_ns=next((time for time in times if time and 0 < time <= _LATEST_NS), None),
        head=head,
        prompt=pieces,
        text=text,
        chunks=chunks,
        size=size + len(head) + 500,
        progress=Progress(
            token_count=count, prompt=lengths, preview=preview, head=head, size=stored.size + size
        ),
    )


def decode(db: sqlite3.Connection, seq: int, start: int = 0, prompt: bool = True) -> Generation:
    """The generation in row `seq`, with its tokens from position `start` on."""
    head = db.execute("SELECT data FROM heads WHERE seq = ?", [seq]).fetchone()
    # Not strict: a Python caller may have passed 40.0 for a setting that is an integer.
    generation = from_json(_inflate(head), strict=False)
    if prompt:
        pieces = db.execute("SELECT data FROM prompts WHERE seq = ?", [seq]).fetchone()
        generation.prompt.tokens = Pieces.of(_PIECES.decode(_inflate(pieces)))
    chunks = db.execute(
        "SELECT data, first FROM chunks WHERE seq = ?1 AND first >="
        " (SELECT max(first) FROM chunks WHERE seq = ?1 AND first <= ?2) ORDER BY first",
        [seq, min(max(start, 0), _LATEST_NS)],
    )
    for chunk in chunks.fetchall():
        generation.tokens += _TOKENS.decode(_inflate(chunk))[max(start - chunk[1], 0) :]
    return generation


def decode_summary(seq: int, data: bytes) -> Summary:
    return replace(_SUMMARY.decode(data), seq=seq)


_PIECES = msgspec.json.Decoder(tuple[Piece, ...])
_TOKENS = msgspec.json.Decoder(list[Token])
_SUMMARY = msgspec.json.Decoder(Summary)


def _pack(value: object) -> bytes:
    return zlib.compress(to_json(value), level=1)


def _inflate(row: Sequence[object] | None) -> bytes:
    if row is None or not isinstance(row[0], bytes):
        raise zlib.error("a part of a generation is missing")
    return zlib.decompress(row[0])


def _paced(pieces: Sequence[Piece]) -> Iterator[Piece]:
    for start in range(0, len(pieces), 512):
        if start:
            breathe()
        yield from pieces[start : start + 512]


def _summarise(generation: Generation, count: int, preview: str | None) -> Summary:
    speed = generation.tokens_per_second
    if speed is None and count > 1:  # Timings are worked out only at the end.
        first, last = generation.tokens[0].time_ns, generation.tokens[count - 1].time_ns
        speed = (count - 1) * 1e9 / (last - first) if first and last and last > first else None
    return Summary(
        id=generation.id,
        trace_id=generation.trace_id,
        capture=generation.capture,
        model=generation.model,
        outcome=generation.outcome,
        finish_reason=generation.finish_reason,
        start_ns=generation.start_ns,
        end_ns=generation.end_ns,
        preview=preview,
        prompt_count=generation.prompt.count,
        token_count=count,
        tokens_per_second=speed and round(speed, 2),
        findings=tuple(dict.fromkeys(finding.code for finding in generation.findings)),
        redacted=generation.redacted,
    )


def _preview(prompt: str) -> str | None:
    """Chats all begin with the same system prompt, so their last question tells them apart."""
    prompt = last_question(prompt) or prompt
    words = " ".join(prompt.lstrip()[: 4 * PREVIEW_CHARACTERS].split())
    return (words[: PREVIEW_CHARACTERS - 1] + "…" if words[PREVIEW_CHARACTERS:] else words) or None
