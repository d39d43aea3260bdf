"""Find a client that hung up before the first token, and say whether it tried again."""

from npast.analysis.findings.case import Case, counted, known
from npast.analysis.findings.recent.window import Window
from npast.analysis.findings.remedies import is_served
from npast.record import Finding

# A client that leaves sooner has changed its mind, as an editor's completion does at each key.
_PATIENCE_MS = 1000


def client_gave_up(case: Case, window: Window) -> Finding | None:
    generation, prompt, request = case.generation, case.generation.prompt, case.request
    start, end = generation.start_ns, request.reply.ended_ns or generation.end_ns
    first_ns = generation.tokens[0].time_ns if generation.tokens else None
    too_late = bool(first_ns and end and first_ns > end)
    answered = (generation.tokens or generation.text) and not too_late
    if generation.outcome != "cancelled" or answered:
        return None
    # Otherwise there may have been tokens that the source could not see.
    sees_all = generation.capture == "engine" and not generation.notes
    streamed = generation.capture == "http" and generation.settings.stream
    if prompt.processed is None and not ((sees_all or streamed) and is_served(generation)):
        return None
    waited_ms = (end - start) / 1e6 if start and end else None
    # A log's times run from its first line about the request, which need not be the first of all.
    if generation.capture == "log":
        waited_ms = None
    if waited_ms is not None and waited_ms < _PATIENCE_MS:
        return None
    waited = f" after {waited_ms / 1000:.1f} s" if waited_ms else ""
    state = ": the engine was still processing the prompt, and had done"
    spent, advice = generation.time_spent, "shorten the prompt"
    if spent and waited_ms and 2 * (spent.queue or 0) > waited_ms:
        state, advice = ": it had spent most of that time in the queue", "shorten the queue"
    elif too_late:
        state = ". The engine went on to finish the prompt before it noticed"
    elif prompt.processed is None:
        state = ", and before the engine reported any progress on the prompt"
    elif prompt.count:
        state += f" {prompt.processed} of {prompt.count} tokens"
    else:
        state += f" at least {counted(prompt.processed, 'token')}"
    retry, again = request.retried_by, ""
    if request.turn.attempt > 1:
        again = f" This was its try number {request.turn.attempt}."
    if retry:
        again += f" It sent the same request again, as generation {retry}."
    elif request.awaited_seconds:
        again += f" It did not retry within {request.awaited_seconds:.0f} s."
    return Finding(
        code="client_gave_up",
        other=retry,
        message=f"The client hung up{waited} with no token yet{state}.{again}",
        remedy=f"Raise the timeout of the client and of any proxy before the server, or {advice}. "
        "A retry of the same prompt can go on from what is cached.",
        evidence=known(
            processed=prompt.processed,
            prompt_tokens=prompt.count,
            cached=prompt.cached,
            waited_ms=waited_ms,
            attempt=request.turn.attempt if request.turn.attempt > 1 else None,
            retried=bool(retry) if retry or request.awaited_seconds else None,
        ),
    )


def may_be_retried(case: Case, window: Window) -> bool:
    """Whether the findings should wait a moment, to say if the client came back."""
    live = case.generation.capture != "log" and is_served(case.generation)
    return live and case.request.chat is not None and client_gave_up(case, window) is not None
