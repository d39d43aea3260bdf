"""What a list shows of a generation, and the columns that lists and totals are made from."""

from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from npast.record import Capture, FinishReason, Generation, Outcome
from npast.store.database import LARGEST, bindable


class Match(Struct, frozen=True):
    """What a search found, with the words around it."""

    where: Literal["prompt", "answer", "id"]
    before: str
    text: str
    after: str


class Summary(Struct, kw_only=True, omit_defaults=True):
    """`None` is unknown. A field that `Generation` has too is taken from there."""

    seq: int = 0  # Its place in the order of arrival, and the cursor for paging.
    id: str
    trace_id: str | None = None
    capture: Capture
    model: str | None = None
    client: str | None = None
    conversation: str | None = None
    outcome: Outcome
    finish_reason: FinishReason | None = None
    start_ns: int | None = None
    end_ns: int | None = None
    preview: str | None = None  # The start of the prompt, or of a chat's last question.
    prompt_count: int | None = None
    cached: int | None = None
    processed: int | None = None  # How far the engine has got in the prompt, until it is through.
    token_count: int
    duration_ms: float | None = None
    first_token_ms: float | None = None
    tokens_per_second: float | None = None
    findings: tuple[str, ...]
    redacted: bool = False
    match: Match | None = None  # Only in the results of a search.


# Fields that are columns of `generations` as well.
COLUMNS = (
    "id",
    "trace_id",
    "model",
    "client",
    "conversation",
    "outcome",
    "prompt_count",
    "cached",
    "token_count",
    "duration_ms",
    "first_token_ms",
    "tokens_per_second",
)
_SHARED = set(Summary.__struct_fields__) & set(Generation.__struct_fields__) - {"findings"}
_SUMMARY = msgspec.json.Decoder(Summary)


def summarise(generation: Generation, preview: str | None) -> Summary:
    tokens, start, end = generation.tokens, generation.start_ns, generation.end_ns
    speed = generation.tokens_per_second
    if speed is None and len(tokens) > 1:  # Timings are worked out only at the end.
        first, last = tokens[0].time_ns, tokens[-1].time_ns
        if first and last and last > first:
            speed = (len(tokens) - 1) * 1e9 / (last - first)
    return Summary(
        **{name: getattr(generation, name) for name in _SHARED},
        preview=preview,
        prompt_count=generation.prompt.count,
        cached=generation.prompt.cached,
        processed=generation.prompt.processed,
        token_count=len(tokens),
        duration_ms=(end - start) / 1e6 if start and end and end >= start else None,
        first_token_ms=generation.first_token_ms,
        tokens_per_second=speed and round(speed, 2),
        findings=tuple(dict.fromkeys(finding.code for finding in generation.findings)),
    )


def columns(summary: Summary) -> dict[str, object]:
    times = (summary.start_ns, summary.end_ns)
    return {name: bindable(getattr(summary, name)) for name in COLUMNS} | {
        "time_ns": next((time for time in times if time and 0 < time <= LARGEST), None),
        "summary": msgspec.json.encode(summary),
    }


def decode_summary(seq: int, data: bytes) -> Summary:
    return replace(_SUMMARY.decode(data), seq=seq)
