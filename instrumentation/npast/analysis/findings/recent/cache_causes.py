"""Explain a cache miss: why the engine did not reuse what the last turn left, and the remedy."""

import re
from typing import NamedTuple

from npast.analysis.conversations.turn import Detail, Turn
from npast.analysis.findings.case import Case, counted
from npast.analysis.findings.recent.history import dropped_messages
from npast.analysis.findings.recent.window import Outline, Window
from npast.record import Segment, spell
from npast.record.markers import REASONING

EXCERPT_TOKENS = 12
_CLOCK = re.compile(r"\d:\d\d|\d{4}-\d\d-\d\d")
_SEGMENT_NAMES = {
    "system": "the system prompt",
    "tools": "the list of tools",
    "user": "an earlier message of the user",
    "assistant": "an earlier answer",
    "tool": "an earlier result of a tool",
}


class Cause(NamedTuple):
    reason: str
    message: str
    remedy: str
    other: str | None = None
    excerpt: str | None = None


def why_not_reused(case: Case, window: Window, earlier: Turn, rewound: bool) -> Cause:
    """Explain a miss in the part of the prompt that is the same as in the earlier turn."""
    generation, names = case.generation, case.controls
    same = f"The prompt starts as turn {earlier.number} left it"
    if case.request.cache_off:
        said = "The request turned the prompt cache off, with cache_prompt false."
        return Cause("cache_off", said, "Leave cache_prompt out, or set it to true.", earlier.id)
    ran = _ran_between(window, earlier, case.request.turn)
    between = [other for other in ran if other.model == earlier.model]
    on_other_models = [other for other in ran if other.model != earlier.model]
    if generation.timings.load_ms and not on_other_models:
        said = f"{same}, but the model had been unloaded since, and its cache with it."
        return Cause("cache_off", said, names.keep_cache, earlier.id)
    # Under `proxy` no load is seen, so another model is blamed only for a cache that is all gone.
    all_gone = not (between or generation.prompt.cached)
    if on_other_models and (generation.timings.load_ms or all_gone):
        other = on_other_models[0]
        said = f"{same}, but generation {other.id} ran on another model, and the cache was lost."
        return Cause("evicted", said, names.more_models, other.id)
    # Another try of this turn only added to what the last turn left.
    tries = [other for other in between if other.continues == earlier.id]
    others = [other for other in between if other not in tries]
    took = [other for other in others if other.slot == earlier.slot]
    if others and not generation.prompt.rewind_failed:
        certain = bool(took) and (earlier.slot is not None or len(others) == 1)
        other = (took or others)[0]
        did = "took its place in the cache" if certain else "ran in between, and the cache was lost"
        said = f"{same}, but generation {other.id} {did}."
        return Cause("evicted", said, names.more_slots, other.id)
    if rewound or tries or generation.prompt.rewind_failed:
        said = (
            f"{same}, but the engine did not go back to where the two part. The cache of a "
            "sliding-window or recurrent model cannot."
        )
        return Cause("cannot_rewind", said, rewind_remedy(case), earlier.id)
    said = f"{same}, and npast saw this model run nothing since, but the engine did not reuse it."
    return Cause("cache_off", said, names.keep_cache, earlier.id)


def _ran_between(window: Window, earlier: Turn, turn: Turn) -> list[Outline]:
    # Where a log's times are coarse or absent, the order of arrival decides.
    since, until = earlier.admitted_ns or 0, turn.admitted_ns or 2**63
    ran = (one for one in window.after(earlier.id) if one.reached_cache and one.id != turn.id)
    return [one for one in ran if since <= (one.admitted_ns or one.start_ns or since) <= until]


def rewind_remedy(case: Case) -> str:
    remedy = "Send the history unchanged, reasoning included, so that each prompt extends the last."
    return f"{remedy} {case.controls.rewind or ''}".strip()


def steady_start_remedy(case: Case) -> str:
    remedy = "Keep the prompt's start the same, and move what changes, such as a time, to its end."
    if reuse := case.controls.cache_reuse:
        remedy += f" If old turns are dropped instead, {reuse} keeps the rest."
    return remedy


def what_changed(case: Case, earlier: Turn, detail: Detail, index: int) -> Cause:
    """Explain a miss after token `index`, where the prompt differs from the earlier turn."""
    prompt, since = case.generation.prompt, f"since turn {earlier.number}, at token {index}"
    # Only this prompt's words: the link is a guess, and the other may be someone else's.
    excerpt = spell(prompt.tokens[max(index - EXCERPT_TOKENS, 0) : index + EXCERPT_TOKENS])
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
        return Cause("prompt_changed", said, remedy, earlier.id, excerpt)
    remedy = "Have the client send earlier messages back exactly as they were."
    around = detail.text_from(max(index - 4, 0), 12)
    if dropped := dropped_messages(case.request):
        said = f"The client dropped {counted(len(dropped), 'message')} {since}."
        remedy = "Drop old messages seldom, and many at once."
        if reuse := case.controls.cache_reuse:
            remedy += f" {reuse} keeps what follows them."
    elif kind == "assistant" and any(start in around for start, _ in REASONING):
        said = f"The client or the template took the reasoning out of an earlier answer {since}."
        remedy = "Send reasoning back with each answer, and use a chat template that keeps it."
    else:
        said = f"The client or the template altered {_SEGMENT_NAMES[kind]} {since}."
    return Cause("history_rewritten", said, remedy, earlier.id, excerpt)


def _kind_at(segments: tuple[Segment, ...], index: int) -> str | None:
    return next((segment.kind for segment in segments if index < segment.end), None)


def _tools_change(case: Case, detail: Detail) -> str:
    if not (detail.digests and case.request.digests):
        return ""
    old, new = detail.digests.tools, case.request.digests.tools
    if set(old) == set(new):
        return ": their order differs" if old != new else ": a description or a schema differs"
    return f": {len(set(new) - set(old))} added, {len(set(old) - set(new))} removed"
