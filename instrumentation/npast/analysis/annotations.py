"""Facts about single tokens that the terminal and the viewer both mark."""

from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate

from msgspec import Struct

from npast.errors import UserError
from npast.record import Generation, Token, spell, token_bytes

_SIDE_TOKENS = 12
_UNLIKELY = 0.05


class Withheld(Struct, kw_only=True):
    """Where the stop string begins. The client got nothing from there on."""

    index: int
    sent: str  # The part of that token which it did get.


class PromptExcerpts(Struct, kw_only=True):
    """Two prompts around their first difference."""

    shared: str
    previous: str  # Another request's words: only for the store's owner.
    current: str
    previous_id: str | None


def place_in_top(token: Token) -> int | None:
    """Find the token's own index among its alternatives."""
    for place, other in enumerate(token.top):
        # A log may name tokens by their text alone, and with content off they have only a rank.
        if token.id is not None and other.id is not None:
            same = token.id == other.id
        elif token.text is not None and other.text is not None:
            same = token.text == other.text and token.prob in (None, other.prob)
        else:
            same = token.rank == place + 1 if token.rank else token.prob == other.prob
        if same:
            return place
    return None


def is_forced(token: Token) -> bool:
    """Whether a grammar brought about a token that the model thought unlikely."""
    return token.displaced_by == "grammar" and token.prob is not None and token.prob < _UNLIKELY


def discarded(generation: Generation) -> tuple[range, range]:
    """Give the indices that context shifts discarded, in the prompt and in the answer."""
    shifts, count = generation.shifts, generation.prompt.count
    if not shifts or (kept := shifts[0].kept) is None:
        return range(0), range(0)
    # Each shift keeps the same start, so together they discard one stretch after it.
    end = kept + sum(shift.discarded or 0 for shift in shifts)
    if count is None:
        return range(kept, end), range(0)
    return range(kept, min(end, count)), range(max(kept - count, 0), end - count)


def withheld(generation: Generation) -> Withheld | None:
    if generation.stop_cause != "stop_string":
        return None
    tokens = generation.tokens
    parts = token_bytes(tokens)
    data = b"".join(parts)
    found = (data.find(stop.encode()) for stop in generation.settings.stop if stop)
    if (start := min((at for at in found if at >= 0), default=None)) is None:
        return None
    ends = list(accumulate(map(len, parts)))
    at = bisect_right(ends, start)
    sent = data[ends[at] - len(parts[at]) : start]
    return Withheld(index=tokens[at].index, sent=sent.decode(errors="ignore"))


def prompts_at_divergence(
    generation: Generation, get: Callable[[str], Generation]
) -> PromptExcerpts | None:
    """Quote both prompts where a cache miss began, if `get` can still find the earlier one."""
    divergence, tokens = generation.prompt.divergence, generation.prompt.tokens
    missed = any(finding.code == "cache_miss" for finding in generation.findings)
    if not (divergence and tokens and missed):
        return None
    at, previous, id = divergence.index, divergence.previous_text, divergence.previous_id
    if id:
        try:
            previous = spell(get(id).prompt.tokens[at : at + _SIDE_TOKENS])
        except UserError:  # It was trimmed or deleted.
            return None
    if not previous:
        return None
    return PromptExcerpts(
        shared=spell(tokens[max(at - _SIDE_TOKENS, 0) : at]),
        previous=previous,
        current=spell(tokens[at : at + _SIDE_TOKENS]),
        previous_id=id,
    )
