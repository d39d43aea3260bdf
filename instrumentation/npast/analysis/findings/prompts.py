"""Findings about how the prompt was put together."""

from npast.analysis.findings.case import Case, known
from npast.record import Finding, spell
from npast.record.markers import BOS_TEXTS

_EXCERPT_TOKENS = 12


def bos_mismatch(case: Case) -> Finding | None:
    prompt, runtime = case.generation.prompt, case.generation.runtime
    # A log may show only the end of a prompt.
    if not prompt.tokens or (prompt.count or 0) > len(prompt.tokens):
        return None
    by_id = runtime.bos_id is not None and prompt.tokens[0].id is not None
    leading = 0
    for piece in prompt.tokens:
        if not (piece.id == runtime.bos_id if by_id else piece.text in BOS_TEXTS):
            break
        leading += 1
    if leading > 1:
        message = f"The prompt starts with {leading} BOS tokens; the model was trained with one."
        remedy = "Take BOS out of the prompt's text or the chat template: the engine adds its own."
    elif leading == 0 and by_id and runtime.add_bos:
        message = "The prompt does not start with BOS, which this model was trained to expect."
        remedy = (
            "Put BOS first in a prompt of token ids, or send text and let the engine add it. "
            "A custom chat template must start with bos_token."
        )
    else:
        return None
    return Finding(
        code="bos_mismatch",
        message=message,
        remedy=remedy,
        evidence=known(bos_tokens=leading),
        excerpt=spell(prompt.tokens[:_EXCERPT_TOKENS]) or None,
    )
