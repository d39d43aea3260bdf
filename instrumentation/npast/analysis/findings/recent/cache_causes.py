"""Explain a cache miss: why the engine did not reuse what the last turn left, and the remedy."""

import re
from typing import NamedTuple

from npast.analysis.conversations.turn import Detail, Turn
from npast.analysis.findings.case import Case, counted
from npast.analysis.findings.recent.history import dropped_messages
from npast.analysis.findings.recent.window import Outline, Window
from npast.analysis.findings.remedies import Remedy
from npast.record import Change, Segment, spell
from npast.record.markers import REASONING

EXCERPT_TOKENS, _LINE_TOKENS = 12, 64
STEADY_START = (
    "Keep the prompt's start the same, and move what changes, such as a time, to its end."
)
_STEADY_TOOLS = "Offer the same tools, in the same order, in every turn of a conversation."
_CACHE_MIB, _SIMILAR = 8192, 0.1  # The defaults of --cache-ram and --slot-prompt-similarity.
_KINDS: dict[str | None, str] = {
    "sliding_window": "a sliding-window model",
    "recurrent": "a recurrent or hybrid model",
}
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
    change: Change | None = None
    other: str | None = None
    excerpt: str | None = None


def why_not_reused(case: Case, window: Window, earlier: Turn, rewound: bool) -> Cause | None:
    """Explain a miss in the part of the prompt that is the same as in the earlier turn."""
    generation, names = case.generation, case.controls
    same = f"The prompt starts as turn {earlier.number} left it"
    if case.request.cache_off:
        said = "The request turned the prompt cache off, with cache_prompt false."
        remedy = "Leave cache_prompt out, or set it to true."
        return Cause("cache_off", said, remedy, Change(request={"cache_prompt": True}), earlier.id)
    if case.setting("--no-cache-prompt") is not None and case.setting("--cache-prompt") is None:
        said, change = (
            f"{same}, but the server has --no-cache-prompt.",
            names.change(cache_prompt=""),
        )
        return Cause("cache_off", said, "Start it with --cache-prompt.", change, earlier.id)
    ran = _ran_between(window, earlier, case.request.turn)
    between = [other for other in ran if other.model == earlier.model]
    on_other_models = [other for other in ran if other.model != earlier.model]
    if generation.timings.load_ms and not on_other_models:
        said = f"{same}, but the model had been unloaded since, and its cache with it."
        return Cause("cache_off", said, names.keep_cache, other=earlier.id)
    # Under `proxy` no load is seen, so another model is blamed only for a cache that is all gone.
    all_gone = not (between or generation.prompt.cached)
    if on_other_models and (generation.timings.load_ms or all_gone):
        other = on_other_models[0]
        said = f"{same}, but generation {other.id} ran on another model, and the cache was lost."
        return Cause("evicted", said, names.more_models, other=other.id)
    # Another try of this turn only added to what the last turn left.
    tries = [other for other in between if other.continues == earlier.id]
    others = [other for other in between if other not in tries]
    if others and not generation.prompt.rewind_failed:
        return _evicted(case, same, earlier, others)
    if rewound or tries or generation.prompt.rewind_failed:
        if generation.runtime.attention == "plain":
            return None
        kind = _KINDS.get(generation.runtime.attention, "a sliding-window or recurrent model")
        said = f"{same}, but the engine did not go back to where the two part."
        said += f" The cache of {kind} cannot."
        return Cause("cannot_rewind", said, *rewind_remedy(case), earlier.id)
    said = f"{same}, and npast saw this model run nothing since, but the engine did not reuse it."
    return Cause("cache_off", said, names.keep_cache, other=earlier.id)


def _evicted(case: Case, same: str, earlier: Turn, others: list[Outline]) -> Cause:
    generation, names = case.generation, case.controls
    took = [other for other in others if other.slot == earlier.slot]
    certain = bool(took) and (earlier.slot is not None or len(others) == 1)
    other = (took or others)[0]
    did = "took its place in the cache" if certain else "ran in between, and the cache was lost"
    said = f"{same}, but generation {other.id} {did}."
    if generation.engine != "llama-server" or not (certain or case.run):
        return Cause("evicted", said, names.more_slots, other=other.id)
    saved_mib = case.run.number("--cache-ram") if case.run else None
    if certain and _chosen_as_similar(case, other):
        said = (
            f"{same}, but generation {other.id} starts alike and took its slot. Between prompts "
            "that are so alike, the server reuses the slot as it is, and skips its prompt cache."
        )
        settings = {"parallel": 1, "slot_prompt_similarity": 0}
        change = names.change(**settings | ({"cache_ram": _CACHE_MIB} if saved_mib == 0 else {}))
        remedy = (
            f"With {' '.join(change.server_flags if change else ())}, the server saves and "
            "restores at every change of prompt. Requests then take turns."
        )
        return Cause("evicted", said, remedy, change, other.id)
    if not (case.run and case.run.command):
        return Cause("evicted", said, names.more_slots, other=other.id)
    if case.setting("--cache-ram") == "-1":
        return Cause(
            "evicted",
            said,
            *names.add_slot((generation.runtime.n_slots or 1) + 1, generation.runtime.n_ctx),
            other.id,
        )
    size = max(2 * (_CACHE_MIB if saved_mib is None else saved_mib), _CACHE_MIB)
    remedy = f"With --cache-ram {size}, the server keeps more of the prompts that lose their slot."
    return Cause("evicted", said, remedy, names.change(cache_ram=size), other.id)


def _chosen_as_similar(case: Case, other: Outline) -> bool:
    """Whether llama-server matched the two prompts by their start. It does from a tenth."""
    if re.fullmatch(r"0*\.?0*", case.setting("--slot-prompt-similarity") or "default"):
        return False
    prompt = case.generation.prompt
    theirs = other.cached / max(other.cached + other.new_tokens, 1)
    return max(theirs, (prompt.cached or 0) / (prompt.count or 1)) > _SIMILAR


def _ran_between(window: Window, earlier: Turn, turn: Turn) -> list[Outline]:
    # Where a log's times are coarse or absent, the order of arrival decides.
    since, until = earlier.admitted_ns or 0, turn.admitted_ns or 2**63
    ran = (one for one in window.after(earlier.id) if one.reached_cache and one.id != turn.id)
    return [one for one in ran if since <= (one.admitted_ns or one.start_ns or since) <= until]


def rewind_remedy(case: Case) -> Remedy:
    remedy = "Send the history unchanged, reasoning included, so that each prompt extends the last."
    attention = case.generation.runtime.attention
    if attention is None or case.generation.engine != "llama-server":
        return Remedy(f"{remedy} {case.controls.rewind or ''}".strip())
    if attention == "sliding_window" and case.setting("--swa-full") is None:
        text = f"Let it go back with --swa-full, which takes more memory. Or: {remedy}"
        return Remedy(text, case.controls.change(swa_full=""))
    return Remedy(remedy)


def with_cache_reuse(case: Case, remedy: str) -> Remedy:
    """That setting helps only where text was taken out, and what follows has moved up."""
    flag, is_on = case.controls.cache_reuse, bool(case.run and case.run.number("--cache-reuse"))
    if not flag or is_on or case.generation.runtime.attention not in (None, "plain"):
        return Remedy(remedy)
    return Remedy(
        f"{remedy} {flag} keeps what follows them.", case.controls.change(cache_reuse=256)
    )


def what_changed(case: Case, earlier: Turn, detail: Detail, index: int) -> Cause:
    """Explain a miss after token `index`, where the prompt differs from the earlier turn."""
    prompt = case.generation.prompt
    turn = f"turn {earlier.number}" if case.request.link else f"generation {earlier.id}"
    since = f"since {turn}, at token {index}"
    # Only this prompt's words: the link is a guess, and the other may be someone else's.
    before = spell(prompt.tokens[max(index - _LINE_TOKENS, 0) : index])
    after = spell(prompt.tokens[index : index + _LINE_TOKENS])
    excerpt = spell(prompt.tokens[max(index - EXCERPT_TOKENS, 0) : index + EXCERPT_TOKENS])
    kinds = _kind_at(prompt.segments, index), _kind_at(detail.segments, index)
    kind = next((k for k in ("tools", "system") if k in kinds), kinds[1] or kinds[0])
    if index >= len(detail.prompt):
        kind = "assistant"
    if kind in ("system", "tools", None):
        changed = f"{_SEGMENT_NAMES.get(kind or '', 'the prompt').capitalize()} changed {since}"
        for known in case.agent.changes if case.agent else ():
            places = re.finditer(known.pattern, before + after)
            if found := next(
                (one for one in places if one.start() <= len(before) <= one.end()), None
            ):
                change = Change(client_env=known.env) if known.env else None
                said = f"{changed}. {known.why}"
                return Cause("prompt_changed", said, known.remedy, change, earlier.id, found[0])
        how = _tools_change(case, detail) if kind == "tools" else ""
        how = how or (", in what looks like a date or a time" if _CLOCK.search(excerpt) else "")
        remedy = _STEADY_TOOLS if kind == "tools" else STEADY_START
        return Cause("prompt_changed", f"{changed}{how}.", remedy, None, earlier.id, excerpt)
    remedy, change = "Have the client send earlier messages back exactly as they were.", None
    around = detail.text_from(max(index - 4, 0), 12)
    if dropped := dropped_messages(case.request):
        said = f"The client dropped {counted(len(dropped), 'message')} {since}."
        remedy, change = with_cache_reuse(case, "Drop old messages seldom, and many at once.")
    elif kind == "assistant" and any(start in around for start, _ in REASONING):
        said = f"The client or the template took the reasoning out of an earlier answer {since}."
        remedy = "Send reasoning back with each answer, and use a chat template that keeps it."
    else:
        said = f"The client or the template altered {_SEGMENT_NAMES[kind]} {since}."
    return Cause("history_rewritten", said, remedy, change, earlier.id, excerpt)


def _kind_at(segments: tuple[Segment, ...], index: int) -> str | None:
    return next((segment.kind for segment in segments if index < segment.end), None)


def _tools_change(case: Case, detail: Detail) -> str:
    if not (detail.digests and case.request.digests):
        return ""
    old, new = detail.digests.tools, case.request.digests.tools
    if set(old) == set(new):
        return ": their order differs" if old != new else ": a description or a schema differs"
    return f": {len(set(new) - set(old))} added, {len(set(old) - set(new))} removed"
