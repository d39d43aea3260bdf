"""Findings on what Ollama took out of a prompt, which the source has measured."""

from npast.analysis.findings.case import Case, counted, known
from npast.analysis.findings.remedies import context_size, more_context
from npast.record import Finding, Generation


def dropped_by_server(case: Case) -> Finding | None:
    generation, loss = case.generation, case.generation.prompt.loss
    if not (loss and loss.messages):
        return None
    return Finding(
        code="history_dropped",
        reason="server",
        message=f"The conversation did not fit, so Ollama left out its oldest "
        f"{counted(loss.messages, 'message')} and told nobody: {loss.message_characters} of "
        f"{loss.sent_characters} characters.{context_size(generation.runtime)}",
        remedy=more_context(generation.runtime, case.controls, tokens_sent(generation)),
        evidence=known(
            messages=loss.messages,
            characters=loss.message_characters,
            sent_characters=loss.sent_characters,
            n_ctx=generation.runtime.n_ctx,
        ),
    )


def tokens_sent(generation: Generation) -> int:
    """An estimate, at the rate of the part that was read. Only for choosing a context's size."""
    loss, count = generation.prompt.loss, generation.prompt.count
    if not (loss and count):
        return 0
    read = loss.sent_characters - loss.message_characters - (loss.cut_characters or 0)
    return count * loss.sent_characters // max(read, 1)
