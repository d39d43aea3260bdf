"""Findings about a context that was too small."""

from npast.analysis.findings.case import Case, counted, known
from npast.analysis.findings.remedies import context_size
from npast.analysis.findings.room import more_room
from npast.record import Finding, Generation

# llama-server gives this failure no type of its own. The second is how builds up to 2025 put it.
_NO_ROOM = ("Context size has been exceeded", "Input prompt is too big compared to KV size")


def context_shift(case: Case) -> Finding | None:
    generation = case.generation
    if not (shifts := generation.shifts):
        return None
    runtime, prompt_count = generation.runtime, generation.prompt.count
    sizes = [shift.discarded for shift in shifts if shift.discarded is not None]
    discarded = sum(sizes) if len(sizes) == len(shifts) else None
    kept = min((shift.kept for shift in shifts if shift.kept is not None), default=None)
    # Engines keep one token for BOS whatever they are told, and that saves no instruction.
    start_lost = None if kept is None else kept <= 1

    times = "" if len(shifts) == 1 else f" {len(shifts)} times"
    amount = "part of it was" if discarded is None else f"{discarded} tokens were"
    fate = ""
    if start_lost:
        fate = ", the start of the prompt among them" if discarded else ", from the prompt's start"
    elif kept is not None:
        spared = prompt_count is not None and kept >= prompt_count
        fate = "; the prompt was kept" if spared else f"; the first {kept} were kept"
    remedy, change = more_room(case)
    if start_lost and case.controls.keep:
        remedy += f" {case.controls.keep.format('N')} protects the prompt's first N tokens."
    return Finding(
        code="context_shift",
        token_index=shifts[0].token_index,
        message=f"The context filled up{times} and {amount} discarded{fate}."
        + context_size(runtime),
        remedy=remedy,
        change=change,
        evidence=known(shifts=len(shifts), discarded=discarded, kept=kept, start_lost=start_lost)
        | _sizes(generation),
    )


def prompt_truncated(case: Case) -> Finding | None:
    generation = case.generation
    sent, used = generation.prompt.original_count, generation.prompt.count
    if sent is None and not generation.prompt.truncated:
        return None
    loss = generation.prompt.loss
    failed_at_once = generation.outcome == "error" and not generation.tokens
    if sent is None:
        fate = "it was refused" if generation.outcome == "rejected" else "part of it was left out"
        if loss and loss.cut_characters:
            whole = loss.sent_characters - loss.message_characters
            fate = f"about {loss.cut_characters} of its {whole} characters were left out"
        message = f"The prompt did not fit, so {fate}."
    elif generation.outcome == "rejected" or (failed_at_once and used in (None, sent)):
        used, message = None, f"The prompt of {sent} tokens did not fit, so it was refused."
    elif used is None:
        message = f"The prompt of {sent} tokens did not fit, so it was cut."
    elif used < sent:
        lost = counted(sent - used, "token")
        message = f"The prompt was cut from {sent} tokens to {used}: the model never saw {lost}."
    else:
        return None
    remedy, change = more_room(case, sent or _tokens_sent(generation))
    return Finding(
        code="prompt_truncated",
        message=message + context_size(generation.runtime),
        remedy=remedy,
        change=change,
        evidence=known(sent=sent, used=used, cut_characters=loss.cut_characters if loss else None)
        | _sizes(generation),
    )


def context_exhausted(case: Case) -> Finding | None:
    generation, runtime = case.generation, case.generation.runtime
    if not (generation.error and (generation.error.message or "").startswith(_NO_ROOM)):
        return None
    count = len(generation.tokens)
    after = f" after {counted(count, 'token')}" if count else ""
    if runtime.n_slots == 1:
        message = f"The engine found no room in its cache, and aborted the answer{after}."
        remedy, change = more_room(case)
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
        change = None if size == "N" else case.controls.change(ctx_size=size)
    return Finding(
        code="context_exhausted",
        token_index=count - 1 if count else None,
        message=message + context_size(runtime),
        remedy=remedy,
        change=change,
        evidence=known(
            tokens=count or None,
            prompt_tokens=generation.prompt.count,
            n_ctx=runtime.n_ctx,
            n_slots=runtime.n_slots,
        ),
    )


def history_dropped(case: Case) -> Finding | None:
    """Report messages that Ollama left out. `recent/history.py` finds those that a client did."""
    generation, loss = case.generation, case.generation.prompt.loss
    if not (loss and loss.messages):
        return None
    remedy, change = more_room(case, _tokens_sent(generation))
    return Finding(
        code="history_dropped",
        reason="server",
        message=f"The conversation did not fit, so Ollama left out its oldest "
        f"{counted(loss.messages, 'message')} and told nobody: {loss.message_characters} of "
        f"{loss.sent_characters} characters.{context_size(generation.runtime)}",
        remedy=remedy,
        change=change,
        evidence=known(
            messages=loss.messages,
            characters=loss.message_characters,
            sent_characters=loss.sent_characters,
            n_ctx=generation.runtime.n_ctx,
        ),
    )


def _tokens_sent(generation: Generation) -> int:
    """Estimate the uncut prompt's length, from the characters a token in the part that was read."""
    loss, count = generation.prompt.loss, generation.prompt.count
    if not (loss and count):
        return 0
    read = loss.sent_characters - loss.message_characters - (loss.cut_characters or 0)
    return count * loss.sent_characters // max(read, 1)


def _sizes(generation: Generation) -> dict[str, int | float]:
    runtime = generation.runtime
    return known(n_ctx=runtime.n_ctx, n_ctx_train=runtime.n_ctx_train, n_slots=runtime.n_slots)
