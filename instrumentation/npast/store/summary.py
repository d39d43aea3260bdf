"""What a list shows of a generation, and the columns that lists and totals are made from."""

import heapq
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from npast.record import (
    Capture,
    Derived,
    FinishReason,
    Generation,
    Outcome,
    Purpose,
    Role,
    SegmentKind,
)
from npast.store.database import LARGEST, for_sqlite
from npast.store.previews import answer_preview

_MOST_CALLS = 16
_MOST_STALLS = 32
_SAMPLED_STEPS = 32

Place = Literal["prompt", "answer", "id", "details"]


class Match(Struct, frozen=True):
    """What a search found, with the words around it."""

    where: Place
    before: str
    text: str
    after: str


class Step(Struct, frozen=True):
    """One step of the model for an answer, with what its length depends on."""

    step_us: int
    n_past: int
    batch: int


class Summary(Struct, kw_only=True, omit_defaults=True):
    """One row of a list. `None` is unknown. A field that `Generation` has too is copied from it."""

    seq: int = 0  # Its place in the order of arrival, and the cursor for paging.
    id: str
    trace_id: str | None = None
    capture: Capture
    model: str | None = None
    run: str | None = None
    slot: int | None = None
    derived: Derived | None = None
    client: str | None = None
    conversation: str | None = None
    agent: str | None = None
    purpose: Purpose | None = None
    thread: str | None = None
    turn: int | None = None
    started_by: str | None = None
    compacted_by: str | None = None
    continues: str | None = None
    retries: str | None = None
    outcome: Outcome
    finish_reason: FinishReason | None = None
    start_ns: int | None = None
    admitted_ns: int | None = None
    end_ns: int | None = None
    new_role: Role | None = None
    preview: str | None = None  # The start of a chat's last message, or else of the prompt.
    answer: str | None = None  # The start of the answer, past any reasoning.
    calls: tuple[str | None, ...] = ()  # The names of the first tools that it called.
    n_ctx: int | None = None
    segment_tokens: dict[SegmentKind, int] = {}  # How many of the prompt's tokens are of each kind.
    prompt_count: int | None = None
    cached: int | None = None
    processed: int | None = None  # How far the engine has got in the prompt, until it is through.
    token_count: int | None = None
    duration_ms: float | None = None
    first_token_ms: float | None = None
    load_ms: float | None = None
    queue_ms: float | None = None
    prompt_ms: float | None = None
    predict_ms: float | None = None
    tokens_per_second: float | None = None
    # The longest stalls, in their order: how long after its arrival each began, and its length.
    stalled_ms: tuple[tuple[float, float], ...] = ()
    typical_step: Step | None = None
    findings: tuple[str, ...]
    redacted: bool = False
    match: Match | None = None  # Only in the results of a search.


# Fields that are columns of `generations` as well.
COLUMNS = (
    "id",
    "trace_id",
    "model",
    "run",
    "client",
    "conversation",
    "outcome",
    "prompt_count",
    "cached",
    "duration_ms",
    "first_token_ms",
    "tokens_per_second",
)
# The column `token_count` cannot be null, so where it is 0 the summary says if that is unknown.
TOKEN_COUNT = "iif(token_count, token_count, json_extract(CAST(summary AS TEXT), '$.token_count'))"
# No text can hold these bytes, since JSON escapes its quotes.
IS_EXPERIMENT = """instr(summary, CAST('"derived":{' AS BLOB))"""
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
        load_ms=generation.timings.load_ms,
        queue_ms=generation.timings.queue_ms,
        prompt_ms=generation.timings.prompt_ms,
        predict_ms=generation.timings.predict_ms,
        preview=preview,
        answer=answer_preview(generation),
        calls=tuple(call.name for call in generation.tool_calls[:_MOST_CALLS]),
        n_ctx=generation.runtime.n_ctx,
        segment_tokens=generation.prompt.segment_tokens(),
        prompt_count=generation.prompt.count,
        cached=generation.prompt.cached,
        processed=generation.prompt.processed,
        token_count=generation.token_count,
        duration_ms=(end - start) / 1e6 if start and end and end >= start else None,
        first_token_ms=generation.first_token_ms,
        tokens_per_second=speed and round(speed, 2),
        stalled_ms=_stalled_ms(generation),
        typical_step=_typical_step(generation),
        findings=tuple(dict.fromkeys(finding.code for finding in generation.findings)),
    )


def _stalled_ms(generation: Generation) -> tuple[tuple[float, float], ...]:
    tokens, start, found = generation.tokens, generation.start_ns, []
    for stall in heapq.nlargest(_MOST_STALLS, generation.stalls, key=lambda stall: stall.ms):
        at = stall.token_index
        if start and at is not None and 0 <= at < len(tokens) and (late := tokens[at].time_ns):
            found.append((round((late - start) / 1e6 - stall.ms, 1), round(stall.ms, 1)))
    return tuple(sorted(found))


def _typical_step(generation: Generation) -> Step | None:
    """The median of a few, so that a long answer costs no more. The first token is the prompt's."""
    some = generation.tokens[1 :: len(generation.tokens) // _SAMPLED_STEPS + 1]
    steps = sorted((t.step_us, t.n_past, t.batch or 1) for t in some if t.step_us and t.n_past)
    return Step(*steps[len(steps) // 2]) if steps else None


def columns(summary: Summary) -> dict[str, object]:
    times = (summary.start_ns, summary.end_ns)
    return {name: for_sqlite(getattr(summary, name)) for name in COLUMNS} | {
        "token_count": summary.token_count or 0,
        "time_ns": next((time for time in times if time and 0 < time <= LARGEST), None),
        "summary": msgspec.json.encode(summary),
    }


def decode_summary(seq: int, data: bytes) -> Summary:
    return replace(_SUMMARY.decode(data), seq=seq)
