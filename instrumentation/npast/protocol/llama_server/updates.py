"""Read any route's responses and chunks as updates, each about one of a request's answers."""

from typing import Any

from msgspec import Struct

from npast.protocol.calls import CallFragment, anthropic_calls, openai_calls, responses_calls
from npast.protocol.json_access import (
    Json,
    decode,
    each_mapping,
    first_natural,
    mapping,
    mappings,
    natural,
    real,
    string,
)
from npast.protocol.llama_server.entries import Entry, read_entry, read_logprobs
from npast.record import Drafts, Failure, FinishReason, StopCause

# No engine writes more in one answer, and each token that a count implies takes memory.
MAX_TOKENS = 2_000_000

_REASONS: dict[str | None, FinishReason] = {
    "stop": "stop",
    "length": "length",
    "tool_calls": "tool_calls",
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "max_output_tokens": "length",
    "tool_use": "tool_calls",
}
# Where Anthropic's blocks and the Responses API's events keep each kind of text.
_BLOCK_FIELDS = {"text": "content", "thinking": "reasoning", "partial_json": "arguments"}
_DELTA_EVENTS = {
    "response.output_text.delta": "content",
    "response.reasoning_text.delta": "reasoning",
    "response.function_call_arguments.delta": "arguments",
}


class Update(Struct, kw_only=True):
    index: int | None = 0  # Which of the request's answers. `None` where a chunk does not say.
    texts: dict[str, str] = {}  # New "reasoning", "content" and tool "arguments".
    calls: list[CallFragment] | None = None
    entries: list[Entry] = []
    count: int | None = None  # Tokens sampled so far.
    final: bool = False
    finish_reason: FinishReason | None = None
    stop_cause: StopCause | None = None
    prompt_count: int | None = None
    cached: int | None = None
    load_ms: float | None = None
    prompt_ms: float | None = None
    predict_ms: float | None = None
    drafts: Drafts | None = None
    response_id: str | None = None
    details: Json = {}  # The last chunk of `/completion`, which a verbose server adds elsewhere.
    error: Failure | None = None


def read_updates(body: Any) -> list[Update]:
    """Whatever the JSON's shape, this does not raise."""
    if isinstance(body, list):
        return [update for part in mappings(body) for update in read_updates(part)]
    body = mapping(body)
    kind = string(body.get("type")) or ""
    if body.get("error"):
        error = mapping(body["error"])
        message = string(error.get("message")) or string(body["error"])
        if message and message.startswith('{"error":{'):  # Ollama passes on llama-server's, whole.
            inner = mapping(mapping(decode(message.partition("\n")[0])).get("error"))
            error, message = inner or error, string(inner.get("message")) or message
        failure = Failure(type=string(error.get("type")) or "server_error", message=message)
        return [Update(index=None, error=failure, details=error)]
    if "choices" in body:
        return _openai(body)
    if kind.startswith(("message", "content_block")):
        return [_anthropic(body, kind)]
    if kind.startswith("response.") or body.get("object") == "response":
        return [_responses(body, kind)]
    return [_native(body)] if isinstance(body.get("content"), str) else []


def _native(body: Json) -> Update:
    update = Update(index=natural(body.get("index")) or 0, texts={"content": body["content"]})
    update.entries = list(map(read_entry, each_mapping(body.get("completion_probabilities"))))
    update.final = body.get("stop") is not False
    ids = body.get("tokens")
    if not (update.entries or update.final) and isinstance(ids, list) and len(ids) == 1:
        update.entries = [Entry(natural(ids[0]), body["content"].encode())]
    _add_counts(update, body, body.get("tokens_predicted"), body.get("tokens_evaluated"))
    if update.final:
        _add_details(update, body)
    return update


def _add_details(update: Update, body: Json) -> None:
    update.details = body
    # Until 2024, three flags said what `stop_type` does.
    stop = body.get("stop_type") or next(
        (name for name in ("eos", "word", "limit") if body.get(f"stopped_{name}")), None
    )
    if stop in ("eos", "word"):
        update.finish_reason = update.finish_reason or "stop"
        update.stop_cause = "end_token" if stop == "eos" else "stop_string"
    elif stop == "limit":
        update.finish_reason = "length"


def _openai(body: Json) -> list[Update]:
    updates = []
    for choice in mappings(body["choices"]):
        message = mapping(choice.get("delta") or choice.get("message"))
        calls = openai_calls(message) if "tool_calls" in message else None
        texts = {
            "reasoning": string(message.get("reasoning_content") or message.get("reasoning")),
            "content": string(message.get("content")) or string(choice.get("text")),
            "arguments": calls and "".join(call.arguments or "" for _, call in calls),
        }
        reason = string(choice.get("finish_reason"))
        updates.append(
            Update(
                index=natural(choice.get("index")) or 0,
                texts={kind: text for kind, text in texts.items() if text},
                calls=calls,
                entries=read_logprobs(mapping(choice["logprobs"])) if "logprobs" in choice else [],
                final=reason is not None,
                finish_reason=_REASONS.get(reason),
                response_id=string(body.get("id")),
            )
        )
    # Counts are those of the first answer, or in a chunk of their own, of the one that just ended.
    updates = updates or [Update(index=None, final=True)]
    first, usage = updates[0], mapping(body.get("usage"))
    if not (usage or first.final or "timings" in body):  # As most chunks of a stream.
        return updates
    first.cached = natural(mapping(usage.get("prompt_tokens_details")).get("cached_tokens"))
    # Newer builds add up the tokens of all choices in `usage`; `timings` has the first one's.
    sampled = usage.get("completion_tokens") if len(updates) == 1 else None
    _add_counts(first, body, sampled, usage.get("prompt_tokens"))
    if first.final and (details := mapping(body.get("__verbose"))):
        _add_details(first, details)
    return updates


def _anthropic(body: Json, kind: str) -> Update:
    message, delta = mapping(body.get("message")) or body, mapping(body.get("delta"))
    update, usage = Update(response_id=string(message.get("id"))), mapping(message.get("usage"))
    for block in [*mappings(message.get("content")), delta]:
        for field, text_kind in _BLOCK_FIELDS.items():
            if text := string(block.get(field)):
                update.texts[text_kind] = update.texts.get(text_kind, "") + text
    if "text" not in delta and "thinking" not in delta:
        update.calls = anthropic_calls(body)
    if (fresh := natural(usage.get("input_tokens"))) is not None:
        update.cached = natural(usage.get("cache_read_input_tokens"))
        update.prompt_count = fresh + (update.cached or 0)
    if kind in ("message", "message_delta"):
        ending = delta or message
        update.final, update.finish_reason = True, _REASONS.get(string(ending.get("stop_reason")))
        update.stop_cause = "stop_string" if ending.get("stop_sequence") else None
        _add_counts(update, body, usage.get("output_tokens"), update.prompt_count)
    return update


def _responses(body: Json, kind: str) -> Update:
    response = mapping(body.get("response")) or body
    update = Update(response_id=string(response.get("id")))
    if kind in _DELTA_EVENTS:
        update.texts = {_DELTA_EVENTS[kind]: string(body.get("delta")) or ""}
    if usage := mapping(response.get("usage")):
        update.final, update.calls = True, responses_calls(response)
        update.cached = natural(mapping(usage.get("input_tokens_details")).get("cached_tokens"))
        _add_counts(update, body, usage.get("output_tokens"), usage.get("input_tokens"))
        # It says "completed" even at max_output_tokens, so a plain ending is left unknown.
        reason = string(mapping(response.get("incomplete_details")).get("reason"))
        update.finish_reason = _REASONS.get(reason)
        for item in mappings(response.get("output")):
            if item.get("type") == "function_call":
                update.finish_reason = update.finish_reason or "tool_calls"
            if not kind:  # A stream has already sent its text.
                text = "".join(string(p.get("text")) or "" for p in mappings(item.get("content")))
                text_kind = "reasoning" if item.get("type") == "reasoning" else "content"
                if text:
                    update.texts[text_kind] = text
    return update


def _add_counts(update: Update, body: Json, sampled: object, asked: object) -> None:
    timings = mapping(body.get("timings"))
    count = first_natural(sampled, timings.get("predicted_n"))
    update.count = count if count is None or count <= MAX_TOKENS else None
    cached, fresh = natural(timings.get("cache_n")), natural(timings.get("prompt_n"))
    update.cached = first_natural(cached, update.cached)
    update.prompt_count = first_natural(
        asked, None if cached is None or fresh is None else cached + fresh
    )
    if update.cached is None and update.prompt_count and fresh and fresh <= update.prompt_count:
        update.cached = update.prompt_count - fresh
    update.prompt_ms = real(timings.get("prompt_ms"))
    update.predict_ms = real(timings.get("predicted_ms"))
    if natural(asked) == 0:  # It samples nothing, and reports the figures of the slot's last task.
        update.count, update.cached, update.prompt_ms, update.predict_ms = 0, 0, None, None
    elif "draft_n" in timings:
        update.drafts = read_drafts(timings["draft_n"], timings.get("draft_n_accepted"))


def read_drafts(proposed: object, accepted: object) -> Drafts | None:
    total, kept = natural(proposed), natural(accepted)
    if not total or kept is None or kept > total:
        return None
    return Drafts(proposed=total, accepted=kept)
