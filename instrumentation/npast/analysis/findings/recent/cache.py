"""Findings about a prompt that was processed again."""

from npast.analysis.divergence import comparable
from npast.analysis.findings.case import Case, known
from npast.analysis.findings.recent.cache_causes import (
    MANY_TOKENS,
    missed_turn,
    rewind_remedy,
    steady_start_remedy,
)
from npast.record import Finding, spell

MISS_REASONS = ("prompt_changed", "history_rewritten", "evicted", "cannot_rewind", "cache_off")
_EXCERPT_TOKENS = 12


def cache_miss(case: Case) -> Finding | None:
    link, prompt = case.setting.link, case.generation.prompt
    if link and (detail := link.earlier.detail) and detail.prompt and comparable(prompt):
        return missed_turn(case, link.earlier, detail) or _cannot_rewind(case)
    # Its messages show that it is a new conversation, which no cache could have had.
    if case.setting.chat and not link:
        return None
    return _cannot_rewind(case) or _prompt_changed(case)


def _cannot_rewind(case: Case) -> Finding | None:
    prompt, prompt_ms = case.generation.prompt, case.generation.timings.prompt_ms
    if not prompt.rewind_failed:
        return None
    # The engine also says so of a new conversation that shares only the template's first words.
    at_most = prompt.count if prompt.matched is None else prompt.matched
    if at_most is not None and at_most < max(MANY_TOKENS, (prompt.count or 0) / 10):
        return None
    size = "" if prompt.count is None else f" of {prompt.count} tokens"
    matched = "" if prompt.matched is None else f", though {prompt.matched} matched its cache"
    return Finding(
        code="cache_miss",
        reason="cannot_rewind",
        message=f"The engine processed the whole prompt{size} again{_took(prompt_ms)}{matched}. "
        "The cache of a sliding-window or recurrent model cannot go back to where two prompts "
        "part, and no checkpoint was early enough.",
        remedy=rewind_remedy(case),
        evidence=known(
            prompt_tokens=prompt.count, cached=0, unchanged=prompt.matched, prompt_ms=prompt_ms
        ),
    )


def _prompt_changed(case: Case) -> Finding | None:
    """For a prompt that no conversation is known of, against the last one in its slot."""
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
    if wasted < max(MANY_TOKENS, count / 2):
        return None
    prompt_ms = case.generation.timings.prompt_ms
    took = _took(prompt_ms)
    return Finding(
        code="cache_miss",
        reason="prompt_changed",
        message=f"The prompt differs from the one before at its token {index}, so {processed} "
        f"of {count} tokens were processed{took}, though {wasted} of them had not changed.",
        remedy=steady_start_remedy(case),
        evidence=known(
            prompt_index=index,
            prompt_tokens=count,
            cached=cached,
            unchanged=wasted,
            prompt_ms=prompt_ms,
            wasted_ms=prompt_ms and prompt_ms * wasted / processed,
        ),
        excerpt=spell(prompt.tokens[index : index + _EXCERPT_TOKENS]) or None,
    )


def _took(prompt_ms: float | None) -> str:
    return f", in {prompt_ms:.0f} ms" if prompt_ms else ""
