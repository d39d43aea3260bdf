"""The record of one generation: what every source fills and every sink reads."""

import secrets
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from npast.record.account import Drafts, Pressure, Stall, TimeSpent
from npast.record.findings import Finding
from npast.record.pieces import NO_PIECES, Pieces
from npast.record.safe import Safe
from npast.record.settings import Runtime, Settings
from npast.record.table import token_rows
from npast.record.tokens import Moment, Token, spell
from npast.record.turns import Purpose, Role, Segment, SegmentKind, ToolCall, TurnDigests

FORMAT = 1

Capture = Literal["engine", "http", "log"]
Engine = Literal[
    "llama-cpp-python",
    "llama-server",
    "llama-cli",
    "koboldcpp",
    "ollama",
    "lm-studio",
    "text-generation-webui",
]
Operation = Literal["chat", "text_completion", "embeddings", "rerank"]
# These read a prompt and sample nothing. They are counted and get a span, and are not listed.
VECTOR_OPERATIONS = ("embeddings", "rerank")
# "rejected" is the caller's fault and "error" the engine's. "interrupted" has no known end:
# the process died, or the log stops.
Outcome = Literal["running", "ok", "cancelled", "rejected", "error", "interrupted"]
FinishReason = Literal["stop", "length", "tool_calls"]
StopCause = Literal["end_token", "stop_string", "max_tokens", "context_full"]
RequestPart = Literal["grammar", "tools"]
TraceId = Annotated[str, Meta(pattern="^[0-9a-f]{32}$")]
SpanId = Annotated[str, Meta(pattern="^[0-9a-f]{16}$")]


class Divergence(Struct, kw_only=True, omit_defaults=True):
    """Where a prompt first differs from the one before it."""

    index: Safe[int]  # The first token that differs.
    previous_count: Safe[int]
    shared_after: Safe[int]  # Tokens past `index` that the previous prompt had too.
    previous_id: Safe[str | None] = None  # Of the generation that had the previous prompt.
    # Only in records of format 1. It is another request's text: see `redact.shareable`.
    previous_text: str | None = None


class Truncation(Struct, kw_only=True, omit_defaults=True):
    """What the server took out of a prompt to make it fit, in characters of the rendered text."""

    sent_characters: Safe[int]
    messages: Safe[int] = 0  # The oldest, left out whole.
    message_characters: Safe[int] = 0
    cut_characters: Safe[int | None] = None  # An estimate of those cut from what was left.


class Prompt(Struct, kw_only=True, omit_defaults=True):
    """A generation's input, and how much of it the engine had cached."""

    count: Safe[int | None] = None  # The cached part included.
    cached: Safe[int | None] = None
    # How far the engine has got, the cached part included. Absent once it has sampled a token.
    processed: Safe[int | None] = None
    tokens: Pieces = NO_PIECES
    text: str | None = None  # For a source that has the text but not the tokens.
    original_count: Safe[int | None] = None  # Its length as sent, if it was cut or did not fit.
    truncated: Safe[bool] = False  # It was cut to fit, from a length that is not known.
    loss: Safe[Truncation | None] = None
    # The engine said that its cache could not go back to where this prompt differs.
    rewind_failed: Safe[bool] = False
    matched: Safe[int | None] = None  # How many tokens it could otherwise have kept.
    divergence: Safe[Divergence | None] = None  # From the last prompt of the same slot.
    # How many tokens at its start are those of the prompt of the turn that it continues.
    shared: Safe[int | None] = None
    segments: Safe[tuple[Segment, ...]] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.tokens, Pieces):
            self.tokens = Pieces.of(self.tokens)

    def segment_tokens(self) -> dict[SegmentKind, int]:
        """Count its tokens of each kind that it has."""
        sizes: dict[SegmentKind, int] = {}
        for segment in self.segments:
            sizes[segment.kind] = sizes.get(segment.kind, 0) + segment.end - segment.start
        return sizes


class Shift(Struct, kw_only=True, omit_defaults=True):
    """A context shift: `discarded` tokens that followed the first `kept` left the cache."""

    token_index: Safe[int | None] = None  # The first token sampled after it.
    kept: Safe[int | None] = None
    discarded: Safe[int | None] = None
    time_ns: Safe[Moment | None] = None


class Timings(Struct, kw_only=True, omit_defaults=True):
    """Durations of the phases."""

    load_ms: Safe[float | None] = None  # The wait for the model. It is not in `queue_ms`.
    queue_ms: Safe[float | None] = None
    prompt_ms: Safe[float | None] = None  # Up to the first sampled token.
    predict_ms: Safe[float | None] = None  # From the first sampled token to the last.
    total_ms: Safe[float | None] = None  # Only from a log that times no phase.


class Failure(Struct, kw_only=True, omit_defaults=True):
    """Why a request was rejected or failed."""

    type: Safe[str]
    message: str | None = None  # It may quote the request.


class Derived(Struct, kw_only=True, omit_defaults=True):
    """The origin of an experiment. Experiments stay out of metrics and conversations."""

    kind: Safe[Literal["replay", "rescore"]]
    origin: Safe[str] = field(name="from")  # The id of the generation that it was made from.
    token_index: Safe[int | None] = None  # Where it branches. The tokens before end its prompt.


class Generation(Struct, kw_only=True, omit_defaults=True):
    """One request and all that is known of its tokens."""

    # A factory rather than a default, which the JSON would leave out.
    format: Safe[int] = field(default_factory=lambda: FORMAT)
    id: Safe[str] = field(default_factory=lambda: secrets.token_hex(8))
    trace_id: Safe[TraceId | None] = None
    span_id: Safe[SpanId | None] = None
    parent_span_id: Safe[SpanId | None] = None
    sampled: Safe[bool | None] = None  # Whether the trace sampler kept the span.
    capture: Safe[Capture]
    engine: Safe[Engine | None] = None
    # From the engine, never from a request: it becomes a metric label.
    model: Safe[str | None] = None
    run: Safe[str | None] = None  # The id of the engine's run.
    operation: Safe[Operation | None] = None
    route: Safe[str | None] = None  # The HTTP route or Python method.
    response_id: Safe[str | None] = None
    derived: Safe[Derived | None] = None
    slot: Safe[int | None] = None
    # A request may name these two, so neither is ever a metric label.
    client: Safe[str | None] = None
    conversation: Safe[str | None] = None
    agent: Safe[str | None] = None  # The id of a file in `protocol/agents`.
    purpose: Safe[Purpose | None] = None
    thread: Safe[str | None] = None  # Which sub-agent. A request may name this too.
    # From 1 in each thread. A retry has the number of the turn that it repeats. A request for a
    # title or a compaction has none.
    turn: Safe[int | None] = None
    # For such a request, and for a thread's first turn: the id of the turn that led to it.
    started_by: Safe[str | None] = None
    compacted_by: Safe[str | None] = None  # Its history was just summarised, by this generation.
    continues: Safe[str | None] = None  # The id of the turn before.
    retries: Safe[str | None] = None  # The id of a generation that had the same messages.
    fingerprint: TurnDigests | None = None
    # The request's last message, which is what is new in the turn: its role, and its first line.
    new_role: Safe[Role | None] = None
    new_text: str | None = None
    outcome: Safe[Outcome] = field(default_factory=lambda: "running")
    finish_reason: Safe[FinishReason | None] = None
    stop_cause: Safe[StopCause | None] = None
    error: Safe[Failure | None] = None
    start_ns: Safe[Moment | None] = None  # When the request arrived.
    admitted_ns: Safe[Moment | None] = None  # When it left the queue.
    end_ns: Safe[Moment | None] = None
    timings: Safe[Timings] = field(default_factory=Timings)
    # These five are replaced, never changed, since snapshots share them.
    time_spent: Safe[TimeSpent | None] = None
    drafts: Safe[Drafts | None] = None
    sampler_ms: Safe[dict[str, float] | None] = None  # By name, for those that were ever slow.
    stalls: Safe[tuple[Stall, ...]] = ()
    pressure: Safe[Pressure | None] = None
    settings: Safe[Settings] = field(default_factory=Settings)
    runtime: Safe[Runtime] = field(default_factory=Runtime)
    prob_kind: Safe[Literal["raw", "sampler"] | None] = None
    # npast asked the server for probabilities. No response shows what that cost, so the time is
    # within `time_spent.decode`.
    probs_added: Safe[bool] = False
    ignored: Safe[tuple[RequestPart, ...]] = ()  # The server left these out, and only logged it.
    redacted: Safe[bool] = False  # Content was off, or the server refused the client's key.
    prompt: Safe[Prompt] = field(default_factory=Prompt)
    tokens: Safe[list[Token]] = field(default_factory=lambda: [])  # noqa: PIE807
    text: str | None = None  # The answer, if the tokens do not spell it.
    segments: Safe[tuple[Segment, ...]] = ()
    tool_calls: Safe[tuple[ToolCall, ...]] = ()
    tool_tokens: dict[str, int] = {}  # About how many of the prompt's tokens each offered tool has.
    # The request's `grammar`, and as JSON its `json_schema`, `logit_bias` and `tools`.
    constraints: dict[str, str] = {}
    shifts: Safe[list[Shift]] = []
    findings: Safe[list[Finding]] = field(default_factory=lambda: [])  # noqa: PIE807
    notes: Safe[list[str]] = []  # What the source could not see, and why. Never content.

    @property
    def missing(self) -> int:
        return sum(token.missing for token in self.tokens)

    @property
    def token_count(self) -> int | None:
        """It is `None` for a log that does not say, and for an operation that samples nothing."""
        if self.operation in VECTOR_OPERATIONS:
            return None
        never_began = self.outcome == "rejected" or self.prompt.processed is not None
        return len(self.tokens) if self.tokens or never_began or self.capture != "log" else None

    @property
    def duration_ms(self) -> float | None:
        return max(self.end_ns - self.start_ns, 0) / 1e6 if self.start_ns and self.end_ns else None

    @property
    def tokens_per_second(self) -> float | None:
        """The speed of prediction. The first token is the prompt's work, so it does not count."""
        if len(self.tokens) < 2 or not self.timings.predict_ms:
            return None
        return (len(self.tokens) - 1) * 1000 / self.timings.predict_ms

    @property
    def first_token_ms(self) -> float | None:
        """The time from the request's arrival to its first token, the queue included."""
        if not self.tokens:
            return None
        first, timings = self.tokens[0], self.timings
        if self.start_ns and first.time_ns and not first.time_estimated:
            return max(first.time_ns - self.start_ns, 0) / 1e6
        waited = (timings.load_ms or 0) + (timings.queue_ms or 0)
        return None if timings.prompt_ms is None else waited + timings.prompt_ms

    @property
    def prompt_text(self) -> str:
        return self.prompt.text or spell(self.prompt.tokens)

    @property
    def answer_text(self) -> str:
        return self.text or spell(self.tokens)

    def token_rows(self) -> list[dict[str, Any]]:
        """A flat dictionary for each sampled token, as `pandas.DataFrame` takes them."""
        return list(token_rows(self.tokens, {"generation": self.id, "model": self.model}))
