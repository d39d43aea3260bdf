"""Where a generation's time went, and what the model's steps took."""

from collections import defaultdict
from statistics import median, median_low

from npast.record import Generation, TimePart, Token
from npast.terminal import words

_LARGE_SHARE, _MOST_LARGE_PARTS = 0.1, 3
_LEAST_STEPS = 4  # For a median that one slow step does not move.


def _by_size(generation: Generation) -> list[tuple[TimePart, float, float]]:
    """List each part with its milliseconds and its share of the whole, largest first."""
    known = generation.time_spent.parts() if generation.time_spent else {}
    parts = {part: ms for part, ms in known.items() if ms >= 0.05}
    total = sum(parts.values())
    return sorted(((part, ms, ms / total) for part, ms in parts.items()), key=lambda p: -p[1])


def largest_parts(generation: Generation) -> str:
    large = _by_size(generation)[:_MOST_LARGE_PARTS]
    if not large and (total_ms := generation.timings.total_ms):
        return words.duration(total_ms)
    return ", ".join(f"{p} {words.duration(ms)}" for p, ms, share in large if share >= _LARGE_SHARE)


def all_parts(generation: Generation) -> list[str]:
    return [
        f"{part} {words.duration(ms)}" + (f" ({share:.0%})" if share >= 0.01 else "")
        for part, ms, share in _by_size(generation)
    ] + ["decode includes the probabilities that npast asked for"] * generation.probs_added


def drafts(generation: Generation) -> str:
    if not generation.drafts or not generation.drafts.proposed:
        return ""
    proposed = words.count(generation.drafts.proposed, "draft token")
    return f"{generation.drafts.accepted:,} of {proposed} accepted"


def steps(generation: Generation) -> list[str]:
    """Give the median step at each end of the answer, and for each size of batch."""
    batches: dict[int, list[Token]] = defaultdict(list)
    for token in generation.tokens[1:]:  # The first is the prompt's work.
        if token.step_us:
            batches[token.batch or 1].append(token)
    sizes = sorted(size for size, tokens in batches.items() if len(tokens) >= _LEAST_STEPS)
    if not sizes:
        return []
    # Steps of one size are compared, or a batch that grew would pass for a long context.
    usual = batches[max(sizes, key=lambda size: len(batches[size]))]
    end = max(len(usual) // 10, _LEAST_STEPS)
    facts = map(_at_n_past, [usual[:end], usual[-end:]] if len(usual) >= 2 * end else [usual])
    by_batch = (
        f"{_step(batches[size])} {'alone' if size == 1 else f'in a batch of {size}'}"
        for size in sizes
    )
    return [*facts, *(by_batch if sizes != [1] else ())]


def _at_n_past(tokens: list[Token]) -> str:
    places = [token.n_past for token in tokens if token.n_past is not None]
    return _step(tokens) + (f" at n_past {median_low(places):,}" if places else "")


def _step(tokens: list[Token]) -> str:
    return words.duration(median(token.step_us or 0 for token in tokens) / 1000)
