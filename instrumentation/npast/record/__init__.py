"""The record of one generation: what every source fills and every sink reads.

Its JSON form is the export format. A field that is `None` is unknown, and is left out.
Fields marked "content" are removed by `npast.redact` when content is off.
"""

import secrets
from collections.abc import Iterable
from pathlib import PureWindowsPath
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct, field

FORMAT = 1

Capture = Literal["engine", "http", "log"]
Engine = Literal["llama-cpp-python", "llama-server", "llama-cli", "koboldcpp"]
Operation = Literal["chat", "text_completion"]
# "rejected" is the caller's fault and "error" the engine's. "interrupted" has no known end:
# the process died, or the log stops.
Outcome = Literal["running", "ok", "cancelled", "rejected", "error", "interrupted"]
FinishReason = Literal["stop", "length", "tool_calls"]
StopCause = Literal["end_token", "stop_string", "max_tokens", "context_full"]
# Checked when a record is read, since an export may have been edited.
Hex = Annotated[str, Meta(pattern="^([0-9a-fA-F]{2})*$", max_length=8192)]
TraceId = Annotated[str, Meta(pattern="^[0-9a-f]{32}$")]
SpanId = Annotated[str, Meta(pattern="^[0-9a-f]{16}$")]
Moment = Annotated[int, Meta(ge=0, le=2**63 - 1)]  # Unix time, in nanoseconds.


# gc=False: pieces hold no cycles, and millions of tracked ones would lengthen every collection.
class Piece(Struct, kw_only=True, omit_defaults=True, gc=False):
    """One entry of the vocabulary. All of it is content."""

    id: int | None = None
    text: str | None = None
    hex: Hex | None = None  # The exact bytes, only where they are not valid UTF-8.
    special: bool = False  # A control token, as opposed to text that looks like one.

    @property
    def data(self) -> bytes:
        """The exact bytes; empty if they are unknown."""
        return bytes.fromhex(self.hex) if self.hex else (self.text or "").encode()


class Alternative(Piece, kw_only=True):
    """A candidate for one position."""

    prob: float


class Token(Piece, kw_only=True):
    """One sampled token. Once it is in a recording, only capture over HTTP changes it: the
    server's final counts settle its n_past."""

    index: int
    prob: float | None = None
    rank: int | None = None  # 1 is the likeliest.
    entropy: float | None = None  # In nats, over the whole vocabulary.
    n_past: int | None = None
    top: tuple[Alternative, ...] = ()  # Likeliest first.
    time_ns: Moment | None = None
    time_estimated: bool = False
    missing: bool = False  # It was sampled, but the source did not reveal it.
    merged_text: str | None = None  # Content: its text joined to that of missing ones before it.
    non_finite: bool = False  # Its logits held NaN or +infinity, so it has no probabilities.


class Divergence(Struct, kw_only=True, omit_defaults=True):
    """Where a prompt parts from the one before it."""

    index: int  # The first token that differs.
    previous_count: int
    shared_after: int  # Tokens past `index` that the previous prompt had too.
    previous_text: str | None = None  # Content: a few tokens of the previous prompt from `index`.


class Prompt(Struct, kw_only=True, omit_defaults=True):
    """What went in."""

    count: int | None = None  # The cached part included.
    cached: int | None = None
    tokens: tuple[Piece, ...] = ()
    text: str | None = None  # Content: for a source that has the text but not the tokens.
    original_count: int | None = None  # Its length as sent, if it was cut or did not fit.
    divergence: Divergence | None = None


class Shift(Struct, kw_only=True, omit_defaults=True):
    """A context shift: `discarded` tokens that followed the first `kept` left the cache."""

    token_index: int | None = None  # The first token sampled after it.
    kept: int | None = None
    discarded: int | None = None
    time_ns: Moment | None = None


class Finding(Struct, kw_only=True, omit_defaults=True):
    """A diagnosis. Only `excerpt` may hold text or ids from the request."""

    code: str
    token_index: int | None = None
    message: str
    remedy: str
    evidence: dict[str, int | float] = {}
    cause: str | None = None  # The code of another finding that probably led to this one.
    excerpt: str | None = None


class Settings(Struct, kw_only=True, omit_defaults=True):
    """The request's sampling settings. A closed list, so that no credential can slip in."""

    max_tokens: int | None = None  # Absent when unlimited.
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    typical_p: float | None = None
    repeat_penalty: float | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    dry_multiplier: float | None = None
    mirostat: int | None = None
    seed: int | None = None
    n_keep: int | None = None
    stream: bool | None = None
    ignore_eos: bool | None = None
    grammar: bool | None = None  # Whether a grammar or a schema constrained the output.
    logit_bias: bool | None = None  # Whether a bias or a logits processor changed the logits.
    tools: bool | None = None
    stop: tuple[str, ...] = ()  # Content.


class Runtime(Struct, kw_only=True, omit_defaults=True):
    """The loaded model and where it runs."""

    version: str | None = None
    n_ctx: int | None = None  # Of one slot.
    n_ctx_train: int | None = None
    n_slots: int | None = None
    n_vocab: int | None = None
    n_layers: int | None = None  # As llama.cpp counts for offload: the output layer too.
    gpu_layers: int | None = None
    gpu_build: bool | None = None  # Whether this build of the engine can offload.
    gpus: tuple[str, ...] = ()  # Names of the GPUs in the engine's machine.
    bos_id: int | None = None  # Content.
    add_bos: bool | None = None  # Whether the model wants BOS first.


class Timings(Struct, kw_only=True, omit_defaults=True):
    """Durations of the three phases."""

    queue_ms: float | None = None
    prompt_ms: float | None = None  # Up to the first sampled token.
    predict_ms: float | None = None  # From the first sampled token to the last.


class Failure(Struct, kw_only=True, omit_defaults=True):
    """Why a request was rejected or failed."""

    type: str
    message: str | None = None  # Content, since it may quote the request.


class Generation(Struct, kw_only=True, omit_defaults=True):
    """One request and all that is known of its tokens."""

    # A factory rather than a default, which the JSON would leave out.
    format: int = field(default_factory=lambda: FORMAT)
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    trace_id: TraceId | None = None
    span_id: SpanId | None = None
    parent_span_id: SpanId | None = None
    sampled: bool | None = None  # Whether the trace sampler kept the span.
    capture: Capture
    engine: Engine | None = None
    model: str | None = None  # From the engine, never from a request: it becomes a metric label.
    operation: Operation | None = None
    route: str | None = None  # The HTTP route or Python method.
    response_id: str | None = None
    slot: int | None = None
    outcome: Outcome = field(default_factory=lambda: "running")
    finish_reason: FinishReason | None = None
    stop_cause: StopCause | None = None
    error: Failure | None = None
    start_ns: Moment | None = None  # When the request arrived.
    admitted_ns: Moment | None = None  # When it left the queue.
    end_ns: Moment | None = None
    timings: Timings = field(default_factory=Timings)
    settings: Settings = field(default_factory=Settings)
    runtime: Runtime = field(default_factory=Runtime)
    prob_kind: Literal["raw", "sampler"] | None = None
    redacted: bool = False  # Content was off.
    prompt: Prompt = field(default_factory=Prompt)
    tokens: list[Token] = field(default_factory=lambda: [])  # noqa: PIE807
    text: str | None = None  # Content: the answer, if the tokens do not spell it.
    shifts: list[Shift] = []
    findings: list[Finding] = field(default_factory=lambda: [])  # noqa: PIE807
    notes: list[str] = []  # What the source could not see, and why. Never content.

    @property
    def missing(self) -> int:
        return sum(token.missing for token in self.tokens)

    @property
    def token_count(self) -> int | None:
        """`None` for a log that does not say."""
        return len(self.tokens) if self.tokens or self.capture != "log" else None

    @property
    def tokens_per_second(self) -> float | None:
        """Speed of prediction. The first token is the prompt's work, so it does not count."""
        if len(self.tokens) < 2 or not self.timings.predict_ms:
            return None
        return (len(self.tokens) - 1) * 1000 / self.timings.predict_ms

    @property
    def prompt_text(self) -> str:
        return self.prompt.text or spell(self.prompt.tokens)

    @property
    def answer_text(self) -> str:
        return self.text or spell(self.tokens)


def model_name(path: str) -> str:
    """A file's name without its folder or suffix. An alias, such as `owner/name`, stays whole."""
    if path.endswith((".gguf", ".bin")) or path.startswith("/"):
        path = PureWindowsPath(path).name.removesuffix(".gguf")
    return path.encode(errors="backslashreplace").decode()


def piece_text(data: bytes) -> tuple[str, str | None]:
    """The `text` and `hex` of a piece with these bytes."""
    text = data.decode(errors="backslashreplace")
    return text, None if text.encode() == data else data.hex()


def alternative(piece: Piece, prob: float) -> Alternative:
    return Alternative(
        id=piece.id, text=piece.text, hex=piece.hex, special=piece.special, prob=prob
    )


def sampled_token(piece: Piece, index: int, n_past: int, time_ns: int) -> Token:
    return Token(
        id=piece.id,
        text=piece.text,
        hex=piece.hex,
        special=piece.special,
        index=index,
        n_past=n_past,
        time_ns=time_ns,
    )


def spell(pieces: Iterable[Piece]) -> str:
    """The text of consecutive pieces, with split characters joined again."""
    return b"".join(
        piece.merged_text.encode() if isinstance(piece, Token) and piece.merged_text else piece.data
        for piece in pieces
    ).decode(errors="backslashreplace")


def to_json(generation: Generation) -> bytes:
    """One line of the export format, without its line end."""
    return msgspec.json.encode(generation)


def from_json(line: bytes | str) -> Generation:
    """Read one exported line. Raises `msgspec.DecodeError`, which names the field at fault."""
    return msgspec.json.decode(line, type=Generation)
