"""Findings about a request that the client or the engine broke off."""

from npast.analysis.findings.case import Case, counted, known
from npast.analysis.findings.remedies import context_size, more_context
from npast.record import Finding, Generation

# llama-server gives this failure no type of its own. The second is how builds up to 2025 put it.
_NO_ROOM = ("Context size has been exceeded", "Input prompt is too big compared to KV size")
# A client that leaves sooner has changed its mind, as an editor's completion does at each key.
_PATIENCE_MS = 1000


def context_exhausted(case: Case) -> Finding | None:
    generation, runtime = case.generation, case.generation.runtime
    if not (generation.error and (generation.error.message or "").startswith(_NO_ROOM)):
        return None
    count = len(generation.tokens)
    after = f" after {counted(count, 'token')}" if count else ""
    if runtime.n_slots == 1:
        message = f"The engine found no room in its cache, and aborted the answer{after}."
        remedy = more_context(runtime, case.controls)
    else:
        message = (
            "The running requests filled the cache that their slots share, and the engine "
            f"aborted them all, this one{after or ' too'}."
        )
        size = runtime.n_ctx * runtime.n_slots if runtime.n_ctx and runtime.n_slots else "N"
        remedy = (
            f"Make room for all at once with {case.controls.context.format(size)}, or let them "
            f"take turns with {case.controls.one_slot}."
        )
    return Finding(
        code="context_exhausted",
        token_index=count - 1 if count else None,
        message=message + context_size(runtime),
        remedy=remedy,
        evidence=known(
            tokens=count or None,
            prompt_tokens=generation.prompt.count,
            n_ctx=runtime.n_ctx,
            n_slots=runtime.n_slots,
        ),
    )


def client_gave_up(case: Case) -> Finding | None:
    generation, prompt, setting = case.generation, case.generation.prompt, case.setting
    start, end = generation.start_ns, setting.reply.ended_ns or generation.end_ns
    first_ns = generation.tokens[0].time_ns if generation.tokens else None
    too_late = bool(first_ns and end and first_ns > end)
    if generation.outcome != "cancelled" or (
        (generation.tokens or generation.text) and not too_late
    ):
        return None
    # Otherwise there may have been tokens that the source could not see.
    sees_all = generation.capture == "engine" and not generation.notes
    streamed = generation.capture == "http" and generation.settings.stream
    if prompt.processed is None and not ((sees_all or streamed) and _is_served(generation)):
        return None
    waited_ms = (end - start) / 1e6 if start and end else None
    # A log's times run from its first line about the request, which need not be the first of all.
    if generation.capture == "log":
        waited_ms = None
    if waited_ms is not None and waited_ms < _PATIENCE_MS:
        return None
    waited = f" after {waited_ms / 1000:.1f} s" if waited_ms else ""
    state = ": the engine was still processing the prompt, and had done"
    if too_late:
        state = ". The engine went on to finish the prompt before it noticed"
    elif prompt.processed is None:
        state = ", and before the engine reported any progress on the prompt"
    elif prompt.count:
        state += f" {prompt.processed} of {prompt.count} tokens"
    else:
        state += f" at least {counted(prompt.processed, 'token')}"
    retry, again = setting.retried_by, ""
    if setting.attempt > 1:
        again = f" This was its try number {setting.attempt}."
    if retry:
        again += f" It sent the same request again, as generation {retry.id}."
    elif setting.awaited_seconds:
        again += f" It did not retry within {setting.awaited_seconds:.0f} s."
    return Finding(
        code="client_gave_up",
        other=retry.id if retry else None,
        message=f"The client hung up{waited} with no token yet{state}.{again}",
        remedy="Raise the timeout of the client and of any proxy before the server, or shorten "
        "the prompt. A retry of the same prompt can go on from what is cached.",
        evidence=known(
            processed=prompt.processed,
            prompt_tokens=prompt.count,
            cached=prompt.cached,
            waited_ms=waited_ms,
            attempt=setting.attempt if setting.attempt > 1 else None,
            retried=bool(retry) if retry or setting.awaited_seconds else None,
        ),
    )


def _is_served(generation: Generation) -> bool:
    return (generation.route or "").startswith("/")


def may_be_retried(case: Case) -> bool:
    """Whether the findings should wait a moment, to say if the client came back."""
    live = case.generation.capture != "log" and _is_served(case.generation)
    return live and case.setting.chat is not None and client_gave_up(case) is not None
