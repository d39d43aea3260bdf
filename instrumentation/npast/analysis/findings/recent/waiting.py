"""Find the request that took this one's slot, or stalled its answer with a prompt."""

from collections import Counter

from npast.analysis.findings.case import SHORTEST_COST_MS, Case, counted, known, seconds
from npast.analysis.findings.recent.window import Outline, Window
from npast.analysis.findings.remedies import Remedy
from npast.protocol.commands import settings_in
from npast.record import Change, Finding

# Requests that arrive together share their first steps. That is batching, and no fault, unless
# one prompt is this many times as long.
_MUCH_LONGER = 4
_BATCH_SIZES, _DEFAULT_BATCH = (256, 128, 64, 32), 2048


def held_up(case: Case, window: Window) -> Finding | None:
    generation, others = case.generation, window.beside(case.generation)
    if generation.capture == "log":
        return _in_a_log(case)
    if not (generation.time_spent and others):
        return None
    end = generation.admitted_ns or generation.end_ns or 0
    start = end - round((generation.time_spent.queue or 0) * 1e6)
    holders = [
        one for one in others if one.slot_overlap((start + end) // 2, (start + end) // 2 + 1)
    ]
    slots = 1 if generation.engine == "llama-cpp-python" else generation.runtime.n_slots
    if slots and len(holders) >= slots:
        holder = max(holders, key=lambda one: one.slot_overlap(start, end))
        found = [_no_free_slot(case, holder, slots), _other_prompt(case, others, 0, 0)]
    else:
        found = [_other_prompt(case, others, start, end)]
    return max(filter(None, found), key=lambda one: one.evidence["wasted_ms"], default=None)


def _in_a_log(case: Case) -> Finding | None:
    generation, stalls = case.generation, case.generation.stalls
    if not case.matters(lost_ms := sum(stall.ms for stall in stalls)):
        return None
    longest, steps = max(stalls, key=lambda stall: stall.ms), max(len(generation.tokens) - 1, 1)
    predict_ms = generation.timings.predict_ms or lost_ms
    remedy, change = _against_stalls(case, 2 * _BATCH_SIZES[0])
    return Finding(
        code="held_up",
        reason="other_prompt",
        other=longest.other,
        message=f"It stalled for {seconds(lost_ms)} while the engine processed "
        f"{counted(len(stalls), 'other prompt')}. A token took {predict_ms / steps:.0f} ms, and "
        f"{(predict_ms - lost_ms) / steps:.0f} ms without that.",
        remedy=remedy,
        change=change,
        evidence=known(wasted_ms=lost_ms, saves_ms=0, longest_ms=longest.ms),
    )


def _no_free_slot(case: Case, holder: Outline, slots: int) -> Finding | None:
    spent = case.generation.time_spent
    if not (spent and spent.queue and case.matters(spent.queue)):
        return None
    taken = "The only slot was taken" if slots == 1 else f"All {slots} slots were taken, one"
    remedy, change = case.controls.add_slot(slots + 1, case.generation.runtime.n_ctx)
    return Finding(
        code="held_up",
        reason="no_free_slot",
        other=holder.id,
        message=f"It waited {seconds(spent.queue)} in the queue. {taken} by {holder.id}.",
        remedy=remedy,
        change=change,
        evidence=known(wasted_ms=spent.queue, slots=slots),
    )


def _other_prompt(case: Case, others: list[Outline], start: int, end: int) -> Finding | None:
    """From `start` to `end` it had a free slot, and waited for a step to end."""
    generation, by_id = case.generation, {one.id: one for one in others}
    own_tokens = Outline.of(generation).new_tokens
    longer = [one for one in others if one.new_tokens > _MUCH_LONGER * own_tokens]
    stalls = [
        stall
        for stall in generation.stalls
        if stall.other in by_id and (stall.token_index or by_id[stall.other] in longer)
    ]
    lost: Counter[str] = Counter()
    for stall in stalls:
        lost[stall.other or ""] += round(stall.ms)
    if ahead := max(longer, key=lambda one: one.prompt_overlap(start, end), default=None):
        lost[ahead.id] += ahead.prompt_overlap(start, end) // 10**6
    if not (case.matters(lost.total()) and max(lost.values()) >= SHORTEST_COST_MS):
        return None
    [(id, own_ms)] = lost.most_common(1)
    own = [stall for stall in stalls if stall.other == id]
    index = own[0].token_index if own else 0
    where = f"stalled at token {index}" if index else "waited before its first token"
    count = by_id[id].new_tokens
    prompt = f"{counted(count, 'prompt token')}" if count else "the prompt"
    more = f" Other prompts took {seconds(lost.total() - own_ms)}." if len(+lost) > 1 else ""
    remedy, change = _against_stalls(case, count)
    return Finding(
        code="held_up",
        reason="other_prompt",
        token_index=index if generation.tokens else None,
        other=id,
        message=f"It {where} for {seconds(own_ms)}, while the engine processed {prompt} of "
        f"generation {id}.{more}",
        remedy=remedy,
        change=change,
        evidence=known(
            wasted_ms=lost.total(),
            saves_ms=_saved_ms(case, change, index, count, own_ms),
            longest_ms=max((stall.ms for stall in own), default=None),
        ),
    )


def _saved_ms(
    case: Case, change: Change | None, index: int | None, count: int, lost_ms: int
) -> float:
    """An answer gets a token with each batch of the other prompt, so it gains only if it then ends
    before that prompt does."""
    size = settings_in(change.server_flags).get("--batch-size") if change else None
    if not (size and index and count):
        return 0
    left = len(case.generation.tokens) - index
    batch = (case.run and case.run.number("--batch-size")) or _DEFAULT_BATCH
    return lost_ms * max(1 - left * int(size) / max(min(count, left * batch), 1), 0.0)


def _against_stalls(case: Case, prompt_tokens: int) -> Remedy:
    remedy = "To save the time, mend any cache_miss of that generation, or serve its client apart."
    batch = (case.run and case.run.number("--batch-size")) or prompt_tokens
    sizes = [size for size in _BATCH_SIZES if 2 * size <= min(prompt_tokens, batch)]
    if not (sizes and case.generation.stalls):
        return Remedy(remedy)
    flag = case.controls.batch_size.format(sizes[0])
    text = f"With {flag}, answers go on between the parts of such a prompt. {remedy}"
    return Remedy(text, case.controls.change(batch_size=sizes[0]))
