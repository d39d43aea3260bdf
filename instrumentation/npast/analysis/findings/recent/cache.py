"""Detect a cache miss: count the tokens that the engine processed a second time."""

import numpy as np

from npast.analysis.conversations.turn import Detail, Turn
from npast.analysis.divergence import common_start, comparable, read_whole_prompt, shared_runs
from npast.analysis.findings.case import Case, known
from npast.analysis.findings.recent import cache_causes as causes
from npast.analysis.findings.recent.cache_causes import EXCERPT_TOKENS, Cause
from npast.analysis.findings.recent.window import Window
from npast.analysis.findings.remedies import Remedy
from npast.record import Finding, Segment, spell

MISS_REASONS = ("prompt_changed", "history_rewritten", "evicted", "cannot_rewind", "cache_off")
# A miss counts from many tokens, or from a few that took long.
_MANY_TOKENS, _FEW_TOKENS, _LONG_MS = 256, 64, 1000
_NEARLY_ALL = 0.9


def cache_miss(case: Case, window: Window) -> Finding | None:
    link, prompt = case.request.link, case.generation.prompt
    if link and (detail := link.earlier.detail) and detail.prompt and comparable(prompt):
        return _since_last_turn(case, window, link.earlier, detail) or _failed_rewind(case)
    if case.request.chat and not link:
        return _since_another_conversation(case)
    return _failed_rewind(case) or _since_last_prompt(case)


def _since_last_turn(case: Case, window: Window, earlier: Turn, detail: Detail) -> Finding | None:
    generation, prompt = case.generation, case.generation.prompt
    count, cached = prompt.count, prompt.cached
    if count is None or cached is None or earlier.model != generation.model:
        return None
    reached = count if read_whole_prompt(generation) else prompt.processed or 0
    old = detail.prompt.codes + detail.answer.codes
    index = common_start(old, prompt.tokens.codes)
    # If npast was restarted since that turn, the engine may have been too.
    # What a compaction costs is no fault, unless the system prompt changes with it.
    excused = earlier.from_store or case.request.compaction
    unreused = 0 if excused else max(min(index, reached) - cached, 0)
    moved = 0  # Old tokens that come after the first difference.
    if len(old) - index >= _FEW_TOKENS and not _only_split_otherwise(case, detail, index):
        new = np.asarray(prompt.tokens.codes)[max(index, cached) : min(reached, _old_end(case))]
        moved = min(shared_runs(np.asarray(old)[index:], new), len(old) - index)
    if unreused + moved < _FEW_TOKENS:
        return None
    cause = None
    if case.request.cache_off or unreused > moved:
        cause = causes.why_not_reused(case, window, earlier, rewound=index < len(old) - 1)
    if moved and not cause:
        cause = causes.what_changed(case, earlier, detail, index)
    return _miss(case, cause, index, unreused + moved)


def _since_another_conversation(case: Case) -> Finding | None:
    """A first turn is a miss if its system prompt and tools are nearly those of an earlier one."""
    other, prompt = case.request.predecessor, case.generation.prompt
    if not (other and other.detail and comparable(prompt)) or case.generation.timings.load_ms:
        return None
    old = np.asarray(other.detail.prompt.codes)[: _head_end(other.detail.segments)]
    index, end = (
        common_start(other.detail.prompt.codes, prompt.tokens.codes),
        _head_end(prompt.segments),
    )
    if prompt.cached is None or not read_whole_prompt(case.generation) or case.request.cache_off:
        return None
    processed = np.asarray(prompt.tokens.codes)[max(index, prompt.cached) : end]
    moved = shared_runs(old[index:], processed)
    if not moved or moved < _NEARLY_ALL * len(processed):
        return None
    return _miss(case, causes.what_changed(case, other, other.detail, index), index, moved)


def _head_end(segments: tuple[Segment, ...]) -> int:
    """Find the end of the system prompt and the tools that a prompt opens with."""
    return next((one.start for one in segments if one.kind not in ("system", "tools")), 0)


def _miss(case: Case, cause: Cause | None, index: int, wasted: int) -> Finding | None:
    prompt, prompt_ms = case.generation.prompt, case.generation.timings.prompt_ms
    count, cached = prompt.count or 0, prompt.cached or 0
    reached = count if read_whole_prompt(case.generation) else prompt.processed or 0
    wasted_ms = prompt_ms * wasted / (reached - cached) if prompt_ms and wasted else None
    if not cause or wasted < (_FEW_TOKENS if (wasted_ms or 0) >= _LONG_MS else _MANY_TOKENS):
        return None
    seconds = (wasted_ms or 0) / 1000
    took = f", which took about {seconds:{'.0f' if seconds >= 10 else '.2g'}} s" if seconds else ""
    message = f"{cause.message} So {wasted} of {count} tokens were processed again{took}."
    cause = cause._replace(message=message)
    return _finding(case, cause, index if cause.excerpt else None, cached, wasted, wasted_ms)


def _old_end(case: Case) -> int:
    """Find where the new messages begin. They may repeat old text, but no cache had them."""
    link, digests, prompt = case.request.link, case.request.digests, case.generation.prompt
    if case.request.compaction:
        return _head_end(prompt.segments)
    if link and link.position and digests:
        for segment, message in zip(prompt.segments, case.request.message_indices, strict=False):
            if message is not None and message > digests.indices[link.position]:
                return segment.start
    return len(prompt.tokens)


def _only_split_otherwise(case: Case, detail: Detail, index: int) -> bool:
    """Whether the model spelled the same word in other tokens than the tokenizer does."""
    old, new = detail.text_from(index, 8), spell(case.generation.prompt.tokens[index : index + 8])
    return index >= len(detail.prompt) - 1 and (old.startswith(new) or new.startswith(old))


def _failed_rewind(case: Case) -> Finding | None:
    """Report that the engine itself said it could not go back in its cache."""
    prompt = case.generation.prompt
    if not prompt.rewind_failed:
        return None
    # The engine also says so of a new conversation that shares only the template's first words.
    at_most = prompt.count if prompt.matched is None else prompt.matched
    if at_most is not None and at_most < max(_MANY_TOKENS, (prompt.count or 0) / 10):
        return None
    size = "" if prompt.count is None else f" of {prompt.count} tokens"
    matched = "" if prompt.matched is None else f", though {prompt.matched} matched its cache"
    message = (
        f"The engine processed the whole prompt{size} again{_took(case)}{matched}. "
        "The cache of a sliding-window or recurrent model cannot go back to where two prompts "
        "part, and no checkpoint was early enough."
    )
    cause = Cause("cannot_rewind", message, *causes.rewind_remedy(case))
    return _finding(case, cause, None, 0, prompt.matched, None)


def _since_last_prompt(case: Case) -> Finding | None:
    """Compare a prompt that belongs to no known conversation with the last one in its slot."""
    prompt, prompt_ms = case.generation.prompt, case.generation.timings.prompt_ms
    divergence, count, cached = prompt.divergence, prompt.count, prompt.cached
    if divergence is None or count is None or cached is None:
        return None
    # What the engine found in some other cache cost nothing, nor did what it never got to.
    unread = 0 if read_whole_prompt(case.generation) else count - (prompt.processed or cached)
    index, processed = divergence.index, count - cached - unread
    wasted = min(divergence.shared_after - unread, processed)
    # Below half, this is another conversation that shares some boilerplate.
    if wasted < max(_MANY_TOKENS, count / 2):
        return None
    message = (
        f"The prompt differs from the one before at its token {index}, so {processed} "
        f"of {count} tokens were processed{_took(case)}, though {wasted} of them had not changed."
    )
    excerpt = spell(prompt.tokens[index : index + EXCERPT_TOKENS]) or None
    remedy = Remedy(causes.STEADY_START)
    if divergence.previous_count - index - divergence.shared_after >= _FEW_TOKENS:
        remedy = causes.with_cache_reuse(case, f"{remedy.text} Drop old turns seldom.")
    cause = Cause("prompt_changed", message, *remedy, excerpt=excerpt)
    return _finding(
        case, cause, index, cached, wasted, prompt_ms and prompt_ms * wasted / processed
    )


def _finding(
    case: Case, cause: Cause, index: int | None, cached: int, wasted: int | None, ms: float | None
) -> Finding:
    evidence = known(
        prompt_index=index,
        prompt_tokens=case.generation.prompt.count,
        cached=cached,
        unchanged=wasted,
        prompt_ms=case.generation.timings.prompt_ms,
        wasted_ms=ms,
    )
    return Finding(code="cache_miss", evidence=evidence, **cause._asdict())


def _took(case: Case) -> str:
    prompt_ms = case.generation.timings.prompt_ms
    return f", in {prompt_ms:.0f} ms" if prompt_ms else ""
