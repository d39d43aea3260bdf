"""Why the engine did not reuse what a conversation's last turn left in its cache."""

import re
from typing import NamedTuple

import numpy as np

from npast.analysis.conversations.turn import Detail, Turn
from npast.analysis.divergence import common_start, shared_runs
from npast.analysis.findings.case import Case, counted, known
from npast.analysis.findings.recent.history import dropped_messages
from npast.record import Finding, Segment, spell
from npast.record.markers import REASONING

# A miss counts from so many tokens, or from fewer that took this long.
MANY_TOKENS = 256
_FEW_TOKENS, _LONG_MS = 64, 1000
_EXCERPT_TOKENS = 12
_CLOCK = re.compile(r"\d:\d\d|\d{4}-\d\d-\d\d")
_SEGMENT_NAMES = {
    "system": "the system prompt",
    "tools": "the list of tools",
    "user": "an earlier message of the user",
    "assistant": "an earlier answer",
    "tool": "an earlier result of a tool",
}


class _Cause(NamedTuple):
    reason: str
    said: str
    remedy: str
    other: str
    excerpt: str | None = None


def missed_turn(case: Case, earlier: Turn, detail: Detail) -> Finding | None:
    generation, prompt = case.generation, case.generation.prompt
    count, cached = prompt.count, prompt.cached
    if count is None or cached is None or earlier.model != generation.model:
        return None
    reached = count if generation.tokens or generation.outcome == "ok" else prompt.processed or 0
    old = detail.prompt.codes + detail.answer.codes
    index = common_start(old, prompt.tokens.codes)
    unreused = max(min(index, reached) - cached, 0)
    if earlier.from_store:  # The engine may have been restarted too.
        unreused = 0
    first, changed = max(index, cached), 0
    if len(old) - index >= _FEW_TOKENS and not _only_split_otherwise(case, detail, index):
        new = np.asarray(prompt.tokens.codes)[first : min(reached, _old_end(case))]
        changed = min(shared_runs(np.asarray(old)[index:], new), len(old) - index)
    wasted, processed, prompt_ms = (
        unreused + changed,
        reached - cached,
        generation.timings.prompt_ms,
    )
    wasted_ms = prompt_ms * wasted / processed if prompt_ms and wasted else None
    if wasted < (_FEW_TOKENS if (wasted_ms or 0) >= _LONG_MS else MANY_TOKENS):
        return None
    if case.setting.cache_off or unreused > changed:
        cause = _not_reused(case, earlier, rewound=index < len(old) - 1)
    else:
        cause = _changed(case, earlier, detail, index)
    took = f", which took about {wasted_ms / 1000:.2g} s" if wasted_ms else ""
    if wasted_ms and wasted_ms >= 10_000:
        took = f", which took about {wasted_ms / 1000:.0f} s"
    return Finding(
        code="cache_miss",
        reason=cause.reason,
        other=cause.other,
        message=f"{cause.said} So {wasted} of {count} tokens were processed again{took}.",
        remedy=cause.remedy,
        evidence=known(
            prompt_index=index if cause.excerpt else None,
            prompt_tokens=count,
            cached=cached,
            unchanged=wasted,
            prompt_ms=prompt_ms,
            wasted_ms=wasted_ms,
        ),
        excerpt=cause.excerpt,
    )


def _old_end(case: Case) -> int:
    """Where the new messages begin. They may repeat old text, but no cache had them."""
    link, digests, prompt = case.setting.link, case.setting.digests, case.generation.prompt
    if link and link.position and digests:
        for segment, message in zip(prompt.segments, case.setting.message_indices, strict=False):
            if message is not None and message > digests.indices[link.position]:
                return segment.start
    return len(prompt.tokens)


def _only_split_otherwise(case: Case, detail: Detail, index: int) -> bool:
    """A model may spell a word in other tokens than the tokenizer does. No client can help that."""
    old, new = detail.text_from(index, 8), spell(case.generation.prompt.tokens[index : index + 8])
    return index >= len(detail.prompt) - 1 and (old.startswith(new) or new.startswith(old))


def _not_reused(case: Case, earlier: Turn, rewound: bool) -> _Cause:
    generation, names = case.generation, case.controls
    same = f"The prompt starts as turn {earlier.number} left it"
    if case.setting.cache_off:
        said = "The request turned the prompt cache off, with cache_prompt false."
        return _Cause("cache_off", said, "Leave cache_prompt out, or set it to true.", earlier.id)
    between = [other for other in case.setting.between if other.model == earlier.model]
    on_other_models = [other for other in case.setting.between if other.model != earlier.model]
    if generation.timings.load_ms and not on_other_models:
        said = f"{same}, but the model had been unloaded since, and its cache with it."
        return _Cause("cache_off", said, names.keep_cache, earlier.id)
    # Under `proxy` no load is seen, so another model is blamed only for a cache that is all gone.
    if on_other_models and (
        generation.timings.load_ms or not (between or generation.prompt.cached)
    ):
        other = on_other_models[-1]
        said = f"{same}, but generation {other.id} ran on another model, and the cache was lost."
        return _Cause("evicted", said, names.more_models, other.id)
    # Another try of this turn only added to what the last turn left.
    tries = [other for other in between if other.continues == earlier.id]
    others = [other for other in between if other not in tries]
    took = [other for other in others if other.slot == earlier.slot]
    if others and not generation.prompt.rewind_failed:
        certain = bool(took) and (earlier.slot is not None or len(others) == 1)
        other = (took or others)[-1]
        did = "took its place in the cache" if certain else "ran in between, and the cache was lost"
        said = f"{same}, but generation {other.id} {did}."
        return _Cause("evicted", said, names.more_slots, other.id)
    if rewound or tries or generation.prompt.rewind_failed:
        said = (
            f"{same}, but the engine did not go back to where the two part. The cache of a "
            "sliding-window or recurrent model cannot."
        )
        return _Cause("cannot_rewind", said, rewind_remedy(case), earlier.id)
    said = f"{same}, and npast saw this model run nothing since, but the engine did not reuse it."
    return _Cause("cache_off", said, names.keep_cache, earlier.id)


def rewind_remedy(case: Case) -> str:
    remedy = "Send the history unchanged, reasoning included, so that each prompt extends the last."
    return f"{remedy} {case.controls.rewind or ''}".strip()


def steady_start_remedy(case: Case) -> str:
    remedy = "Keep the prompt's start the same, and move what changes, such as a time, to its end."
    if reuse := case.controls.cache_reuse:
        remedy += f" If old turns are dropped instead, {reuse} keeps the rest."
    return remedy


def _changed(case: Case, earlier: Turn, detail: Detail, index: int) -> _Cause:
    prompt, since = case.generation.prompt, f"since turn {earlier.number}, at token {index}"
    # Only this prompt's words: the link is a guess, and the other may be someone else's.
    excerpt = spell(prompt.tokens[max(index - _EXCERPT_TOKENS, 0) : index + _EXCERPT_TOKENS])
    kinds = _kind_at(prompt.segments, index), _kind_at(detail.segments, index)
    kind = next((k for k in ("tools", "system") if k in kinds), kinds[1] or kinds[0])
    if index >= len(detail.prompt):
        kind = "assistant"
    if kind in ("system", "tools", None):
        how = _tools_change(case, detail) if kind == "tools" else ""
        how = how or (", in what looks like a date or a time" if _CLOCK.search(excerpt) else "")
        said = f"{_SEGMENT_NAMES.get(kind or '', 'the prompt').capitalize()} changed {since}{how}."
        remedy = steady_start_remedy(case)
        if kind == "tools":
            remedy = "Offer the same tools, in the same order, in every turn of a conversation."
        return _Cause("prompt_changed", said, remedy, earlier.id, excerpt)
    remedy = "Have the client send earlier messages back exactly as they were."
    around = detail.text_from(max(index - 4, 0), 12)
    if dropped := dropped_messages(case.setting):
        said = f"The client dropped {counted(len(dropped), 'message')} {since}."
        remedy = "Drop old messages seldom, and many at once."
        if reuse := case.controls.cache_reuse:
            remedy += f" {reuse} keeps what follows them."
    elif kind == "assistant" and any(start in around for start, _ in REASONING):
        said = f"The client or the template took the reasoning out of an earlier answer {since}."
        remedy = "Send reasoning back with each answer, and use a chat template that keeps it."
    else:
        said = f"The client or the template altered {_SEGMENT_NAMES[kind]} {since}."
    return _Cause("history_rewritten", said, remedy, earlier.id, excerpt)


def _kind_at(segments: tuple[Segment, ...], index: int) -> str | None:
    return next((segment.kind for segment in segments if index < segment.end), None)


def _tools_change(case: Case, detail: Detail) -> str:
    if not (detail.digests and case.setting.digests):
        return ""
    old, new = detail.digests.tools, case.setting.digests.tools
    if set(old) == set(new):
        return (
            ": their order is another" if old != new else ": a description or a schema is another"
        )
    return f": {len(set(new) - set(old))} added, {len(set(old) - set(new))} removed"
