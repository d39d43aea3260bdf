"""Findings about a request that the client or the engine broke off."""

from npast.analysis.findings.case import Case, counted, known
from npast.analysis.findings.remedies import context_size, more_context
from npast.record import Finding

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
    generation, prompt = case.generation, case.generation.prompt
    # Without `processed`, there may have been tokens that the source could not see.
    if generation.outcome != "cancelled" or generation.tokens or prompt.processed is None:
        return None
    start, end = generation.start_ns, generation.end_ns
    waited_ms = (end - start) / 1e6 if start and end else None
    # A log's times run from its first line about the request, which need not be the first of all.
    if generation.capture == "log":
        waited_ms = None
    if waited_ms is not None and waited_ms < _PATIENCE_MS:
        return None
    waited = f" after {waited_ms / 1000:.1f} s" if waited_ms else ""
    if prompt.count:
        done = f"{prompt.processed} of {prompt.count} tokens"
    else:
        done = f"at least {counted(prompt.processed, 'token')}"
    return Finding(
        code="client_gave_up",
        message=f"The client hung up{waited} with no token yet: the engine was still "
        f"processing the prompt, and had done {done}.",
        remedy="Raise the timeout of the client and of any proxy before the server, or shorten "
        "the prompt. A retry of the same prompt can go on from what is cached.",
        evidence=known(
            processed=prompt.processed,
            prompt_tokens=prompt.count,
            cached=prompt.cached,
            waited_ms=waited_ms,
        ),
    )
