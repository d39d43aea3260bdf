"""Findings about a prompt that was processed again."""

from npast.analysis.findings.case import Case, known
from npast.record import Finding, spell

LONG_PROMPT = 256
_EXCERPT_TOKENS = 12


def cache_miss(case: Case) -> Finding | None:
    return _cannot_rewind(case) or _prompt_changed(case)


def _cannot_rewind(case: Case) -> Finding | None:
    prompt, prompt_ms = case.generation.prompt, case.generation.timings.prompt_ms
    if not prompt.rewind_failed:
        return None
    # The engine also says so of a new conversation that shares only the template's first words.
    at_most = prompt.count if prompt.matched is None else prompt.matched
    if at_most is not None and at_most < max(LONG_PROMPT, (prompt.count or 0) / 10):
        return None
    size = "" if prompt.count is None else f" of {prompt.count} tokens"
    matched = "" if prompt.matched is None else f", though {prompt.matched} matched its cache"
    remedy = "Send the history unchanged, reasoning included, so that each prompt extends the last."
    if rewind := case.controls.rewind:
        remedy += f" {rewind}"
    return Finding(
        code="cache_miss",
        reason="cannot_rewind",
        message=f"The engine processed the whole prompt{size} again{_took(prompt_ms)}{matched}. "
        "The cache of a sliding-window or recurrent model cannot go back to where two prompts "
        "part, and no checkpoint was early enough.",
        remedy=remedy,
        evidence=known(
            prompt_tokens=prompt.count, cached=0, unchanged=prompt.matched, prompt_ms=prompt_ms
        ),
    )


def _prompt_changed(case: Case) -> Finding | None:
    prompt = case.generation.prompt
    divergence, count, cached = prompt.divergence, prompt.count, prompt.cached
    if divergence is None or count is None or cached is None:
        return None
    index = divergence.index
    # What the engine found in some other cache cost nothing, nor did what it never got to.
    answered = case.generation.tokens or case.generation.outcome == "ok"
    unread = 0 if answered else count - (prompt.processed or cached)
    processed = count - cached - unread
    wasted = min(divergence.shared_after - unread, processed)
    # Below half, this is another conversation that shares some boilerplate.
    if wasted < max(LONG_PROMPT, count / 2):
        return None
    prompt_ms = case.generation.timings.prompt_ms
    took = _took(prompt_ms)
    remedy = "Keep the prompt's start the same, and move what changes, such as a time, to its end."
    if reuse := case.controls.cache_reuse:
        remedy += f" If old turns are dropped instead, {reuse} keeps the rest."
    return Finding(
        code="cache_miss",
        reason="prompt_changed",
        message=f"The prompt differs from the one before at its token {index}, so {processed} "
        f"of {count} tokens were processed{took}, though {wasted} of them had not changed.",
        remedy=remedy,
        evidence=known(
            prompt_index=index,
            prompt_tokens=count,
            cached=cached,
            unchanged=wasted,
            prompt_ms=prompt_ms,
        ),
        excerpt=spell(prompt.tokens[index : index + _EXCERPT_TOKENS]) or None,
    )


def _took(prompt_ms: float | None) -> str:
    return f", in {prompt_ms:.0f} ms" if prompt_ms else ""
