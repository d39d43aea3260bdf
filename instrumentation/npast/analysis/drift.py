"""How two models' probabilities for the same tokens differ."""

import heapq
import math
from collections.abc import Iterable, Sequence

from msgspec import Struct, field

from npast.record import Generation, Token

# Batching alone usually moves a probability by about 0.01, and now and then by a few times that.
NOISE = 0.05
_MOST_MOVED = 5
_FLOOR = 1e-45  # The least that single precision holds.


class Move(Struct, kw_only=True):
    """The change in one token's probability."""

    generation: str
    index: int
    id: int | None
    text: str | None
    before: float
    after: float


class Drift(Struct, kw_only=True, omit_defaults=True):
    """A summary of the tokens that have the model's own probability on both sides."""

    tokens: int
    agreement: float | None = None  # The share of places with the same favourite.
    perplexity_before: float | None = None
    perplexity_after: float | None = None
    perplexity_ratio: float | None = None  # After, over before.
    moved_most: list[Move] = field(default_factory=lambda: [])  # noqa: PIE807


def drift(pairs: Iterable[tuple[Generation, Generation]]) -> Drift:
    """Each pair is a generation and its rescoring."""
    moves, agreed = [], []
    for origin, rescored in pairs:
        if origin.prob_kind != "raw":
            continue
        for a, b in zip(origin.tokens, rescored.tokens, strict=False):
            if a.top and b.top:
                agreed.append(a.top[0].id == b.top[0].id)
            if a.prob is not None and b.prob is not None:
                probs = {"before": a.prob, "after": b.prob}
                moves.append(
                    Move(generation=origin.id, index=a.index, id=a.id, text=a.text, **probs)
                )
    if not moves:
        return Drift(tokens=0)
    before, after = (perplexity([getattr(m, side) for m in moves]) for side in ("before", "after"))
    return Drift(
        tokens=len(moves),
        agreement=sum(agreed) / len(agreed) if agreed else None,
        perplexity_before=before,
        perplexity_after=after,
        perplexity_ratio=after / before,
        moved_most=heapq.nlargest(_MOST_MOVED, moves, key=lambda m: abs(m.after - m.before)),
    )


def perplexity(probs: Sequence[float]) -> float:
    return math.exp(-sum(math.log(max(prob, _FLOOR)) for prob in probs) / len(probs))


def largest_change(a: Token, b: Token) -> float | None:
    """Find the largest change in probability among the candidates that both tokens list."""
    before, after = _listed(a), _listed(b)
    return max((abs(before[id] - after[id]) for id in before.keys() & after.keys()), default=None)


def _listed(token: Token) -> dict[int, float]:
    pairs = [(token.id, token.prob), *((other.id, other.prob) for other in token.top)]
    return {id: prob for id, prob in pairs if id is not None and prob is not None}
