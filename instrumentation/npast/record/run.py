"""The record of one run: one life of an engine with one model."""

import secrets
from typing import Literal

from msgspec import Struct, field

from npast.record.findings import Finding
from npast.record.generation import FORMAT, Capture, Engine, SpanId, TraceId
from npast.record.safe import Safe
from npast.record.settings import Runtime
from npast.record.tokens import Moment

# "unknown" has no known end: the log stops, or npast itself died.
RunOutcome = Literal["running", "stopped", "failed", "unknown"]
Launcher = Literal["router", "ollama", "llama-swap"]  # A program that starts engines.
BufferKind = Literal["weights", "cache", "compute"]
# What the engine's own words show.
Fault = Literal[
    "allocation", "device_lost", "damaged_file", "missing_file", "too_new", "assertion", "exception"
]
HOST = "CPU"  # The device of all that is in the machine's own memory.


class Buffer(Struct, kw_only=True, frozen=True):
    kind: Safe[BufferKind]
    device: Safe[str]
    bytes: Safe[int]


class Crash(Struct, kw_only=True, omit_defaults=True):
    """All that is known of how a run failed."""

    fault: Safe[Fault | None] = None
    detail: Safe[str | None] = None  # Such as the assertion, or the unknown architecture.
    loading: Safe[bool] = False
    signal: Safe[str | None] = None
    exit_code: Safe[int | None] = None
    oom_killer: Safe[bool] = False  # The kernel ended it for lack of memory.
    # Of a failed allocation.
    buffer: Safe[BufferKind | None] = None
    device: Safe[str | None] = None
    asked_bytes: Safe[int | None] = None
    free_bytes: Safe[int | None] = None
    requests: Safe[tuple[str, ...]] = ()  # The ids of the generations that it was working on.
    prompt_tokens: Safe[int | None] = None  # Of the longest prompt that it had not finished.


class Run(Struct, kw_only=True, omit_defaults=True, tag_field="record", tag="run"):
    """How an engine was started, where it put its model, and how it ended."""

    format: Safe[int] = field(default_factory=lambda: FORMAT)
    id: Safe[str] = field(default_factory=lambda: secrets.token_hex(8))
    trace_id: Safe[TraceId | None] = None
    span_id: Safe[SpanId | None] = None
    sampled: Safe[bool | None] = None
    capture: Safe[Capture]
    engine: Safe[Engine | None] = None
    model: Safe[str | None] = None
    model_file: Safe[str | None] = None
    # None of the next five holds a secret or a prompt.
    command: Safe[tuple[str, ...]] = ()
    launcher: Safe[Launcher | None] = None
    launcher_command: Safe[tuple[str, ...]] = ()
    variables: Safe[dict[str, str]] = {}  # Those of its environment that engines read.
    settings: Safe[dict[str, str]] = {}  # By llama-server's long flags, wherever they were set.
    folder: Safe[str | None] = None  # Where the command was started.
    runtime: Safe[Runtime] = field(default_factory=Runtime)
    buffers: Safe[tuple[Buffer, ...]] = ()
    host_bytes: Safe[int | None] = None  # What it needs of the machine's own memory,
    ram_bytes: Safe[int | None] = None  # and how much of that there is.
    start_ns: Safe[Moment | None] = None
    end_ns: Safe[Moment | None] = None
    load_ms: Safe[float | None] = None
    # How long before this run its launcher had last used the same model.
    unused_ms: Safe[float | None] = None
    outcome: Safe[RunOutcome] = field(default_factory=lambda: "running")
    crash: Safe[Crash | None] = None
    findings: Safe[list[Finding]] = field(default_factory=lambda: [])  # noqa: PIE807

    @property
    def model_key(self) -> str | None:
        """What two runs of one model share. Ollama names a model only once it has answered."""
        return (self.model_file if self.launcher == "ollama" else None) or self.model

    def number(self, flag: str) -> int | None:
        """Give a setting that is a whole number."""
        value = self.settings.get(flag, "")
        return int(value) if value.isascii() and value.isdecimal() and len(value) < 10 else None


class PastFailure(Struct):
    """A record of its own: a run of the same command that failed before this process began."""

    run: Safe[Run]
