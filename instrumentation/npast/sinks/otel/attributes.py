"""What a span says about its generation as a whole."""

import time
from collections.abc import Mapping

from msgspec.structs import asdict
from opentelemetry.trace import SpanKind, Status, StatusCode

from npast.record import Generation, Runtime

Scalar = str | bool | int | float
Value = Scalar | tuple[str, ...] | tuple[int, ...] | tuple[float, ...]
Attributes = dict[str, Value]

# Jaeger's Badger store refuses a span in which one value, as JSON, passes 65,000 bytes.
MAX_TEXT = 8000

_STANDARD_SETTINGS = {
    "max_tokens": "gen_ai.request.max_tokens",
    "temperature": "gen_ai.request.temperature",
    "top_k": "gen_ai.request.top_k",
    "top_p": "gen_ai.request.top_p",
    "frequency_penalty": "gen_ai.request.frequency_penalty",
    "presence_penalty": "gen_ai.request.presence_penalty",
    "seed": "gen_ai.request.seed",
    "stream": "gen_ai.request.stream",
    "choices": "gen_ai.request.choice.count",
    "stop": "gen_ai.request.stop_sequences",
}


def known(values: Mapping[str, Value | None]) -> Attributes:
    return {key: value for key, value in values.items() if value is not None and value != ()}


def span_name(generation: Generation) -> str:
    return " ".join(filter(None, (generation.operation or "text_completion", generation.model)))


def span_kind(generation: Generation) -> SpanKind:
    return SpanKind.SERVER if (generation.route or "").startswith("/") else SpanKind.INTERNAL


def span_status(generation: Generation) -> Status:
    if generation.outcome not in ("error", "rejected"):
        return Status()
    error = generation.error
    return Status(StatusCode.ERROR, (error.message or error.type)[:MAX_TEXT] if error else None)


def span_times(generation: Generation) -> tuple[int, int]:
    """Return the start and the end. A span needs both, so a log's come from its durations."""
    duration = int(sum(filter(None, asdict(generation.timings).values())) * 1e6)
    start = generation.start_ns or (generation.end_ns or time.time_ns()) - duration
    return start, generation.end_ns or start + duration


def opening_attributes(generation: Generation) -> Attributes:
    """Return the attributes that a span starts with, which trace samplers can decide on."""
    return known(
        {
            "gen_ai.provider.name": "llama.cpp",
            "gen_ai.operation.name": generation.operation or "text_completion",
            "gen_ai.request.model": generation.model,
            "npast.id": generation.id,
            "npast.capture": generation.capture,
            "npast.engine": generation.engine,
            "npast.route": generation.route,
        }
    )


def _time_to_first_chunk(generation: Generation) -> float | None:
    """Seconds from the arrival of a streamed request to its first token."""
    if not (generation.settings.stream and generation.tokens and generation.start_ns):
        return None
    first = generation.tokens[0]
    if first.time_ns is None or first.time_estimated:
        return None
    return max(first.time_ns - generation.start_ns, 0) / 1e9


def runtime_attributes(runtime: Runtime) -> Attributes:
    return known(
        {
            "npast.engine_version": runtime.version,
            "npast.quantisation": runtime.quantisation,
            "npast.fingerprint": runtime.fingerprint,
            "npast.cache_type": runtime.cache_type,
            "npast.n_ctx": runtime.n_ctx,
            "npast.n_ctx_train": runtime.n_ctx_train,
            "npast.n_slots": runtime.n_slots,
            "npast.n_layers": runtime.n_layers,
            "npast.gpu.layers": runtime.gpu_layers,
            "npast.gpu.build": runtime.gpu_build,
            "npast.gpu.names": runtime.gpus,
        }
    )


def span_attributes(generation: Generation) -> Attributes:
    prompt, timings = generation.prompt, generation.timings
    reason = generation.finish_reason
    values: dict[str, Value | None] = {
        "gen_ai.response.id": generation.response_id,
        "gen_ai.response.model": generation.model,
        "gen_ai.response.finish_reasons": (reason,) if reason else None,
        "gen_ai.response.time_to_first_chunk": _time_to_first_chunk(generation),
        "gen_ai.usage.input_tokens": prompt.count,
        "gen_ai.usage.cache_read.input_tokens": prompt.cached,
        "gen_ai.usage.output_tokens": generation.token_count,
        "error.type": generation.error.type if generation.error else None,
        # Jaeger can search for a scalar, but matches an array only whole.
        "npast.finish_reason": reason,
        "npast.stop_cause": generation.stop_cause,
        "npast.outcome": generation.outcome,
        "gen_ai.conversation.id": generation.conversation,
        "npast.turn": generation.turn,
        "npast.continues": generation.continues,
        "npast.retries": generation.retries,
        "npast.agent": generation.agent,
        "npast.purpose": generation.purpose,
        "npast.thread": generation.thread,
        "npast.started_by": generation.started_by,
        "npast.compacted_by": generation.compacted_by,
        "npast.client": generation.client,
        "npast.tool_calls": len(generation.tool_calls) or None,
        "npast.run": generation.run,
        "npast.slot": generation.slot,
        "npast.prob_kind": generation.prob_kind,
        "npast.redacted": generation.redacted or None,
        "npast.time_estimated": not (generation.start_ns and generation.end_ns) or None,
        "npast.prompt.processed": prompt.processed,
        "npast.tokens.missing": generation.missing,
        "npast.tokens_per_second": generation.tokens_per_second,
        "npast.load_ms": timings.load_ms,
        "npast.queue_ms": timings.queue_ms,
        "npast.prompt_ms": timings.prompt_ms,
        "npast.predict_ms": timings.predict_ms,
        "npast.derived.kind": generation.derived.kind if generation.derived else None,
        "npast.derived.from": generation.derived.origin if generation.derived else None,
        "npast.notes": tuple(generation.notes),
        "npast.findings": len(generation.findings),
    }
    if generation.time_spent:
        values |= {
            f"npast.time_spent.{p}_ms": ms for p, ms in generation.time_spent.parts().items()
        }
    if drafts := generation.drafts:
        values["npast.drafts.proposed"] = drafts.proposed
        values["npast.drafts.accepted"] = drafts.accepted
    for name, value in asdict(generation.settings).items():
        if isinstance(value, tuple):  # The request chooses these texts, and how many.
            value = tuple(text[:100] for text in value[:64])
        # OTLP's integers have 64 bits, and a request can name any number.
        if not isinstance(value, int) or abs(value) < 2**63:
            values[_STANDARD_SETTINGS.get(name, f"npast.request.{name}")] = value
    for finding in generation.findings:
        values[f"npast.finding.{finding.code}"] = True
    return opening_attributes(generation) | known(values) | runtime_attributes(generation.runtime)
