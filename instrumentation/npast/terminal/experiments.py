"""What `replay` and `rescore` print."""

from collections.abc import Iterator

from npast.analysis.drift import NOISE, Drift, largest_change
from npast.record import Generation, Piece
from npast.terminal import words

_LEAST_MOVE = 0.001


def noise_sentence(a: Generation, b: Generation, index: int, caveats: bool = False) -> str:
    """Say why a replay of the same request may have come out differently from token `index` on."""
    if index >= min(len(a.tokens), len(b.tokens)):
        return f"They agree on every token up to {index:,}, where one of them ends."
    first, second = a.tokens[index], b.tokens[index]
    was, now = (f"{words.label(t)} {words.percent(t.prob)}".strip() for t in (first, second))
    lead = f"Token {index:,} was {was} and is now {now}."
    if a.prob_kind != "raw" or (change := largest_change(first, second)) is None:
        return f"{lead} The probabilities there cannot be compared."
    moved = f"{lead} The probabilities there moved by up to {change:.3f}"
    noise = f"the noise of batching (up to {NOISE})"
    if change > NOISE:
        return f"{moved}, which is more than {noise}: the model, engine or machine differs."
    if a.settings.temperature != 0 and a.settings.seed is None:
        return f"{moved}, so the model agrees. They part because each drew its own seed."
    if first.displaced_by and second.sampler_prob and not second.displaced_by:
        sampler = words.escape(first.displaced_by)
        return f"{moved}, so the model agrees. They part because {sampler} overruled it only then."
    doubt = " The cause may also be in a caveat below." * caveats
    return f"{moved}, which is within {noise}.{doubt}"


def drift_lines(found: Drift, with_ids: bool = False) -> Iterator[str]:
    if not found.tokens:
        yield "  The stored tokens lack the model's own probabilities, so nothing can be compared."
        return
    if found.agreement is not None:
        tokens = words.count(found.tokens, "token")
        yield f"  The favourite agrees at {found.agreement:.1%} of {tokens}."
    yield (
        f"  Perplexity {found.perplexity_before:.3f} → {found.perplexity_after:.3f}, "
        f"a ratio of {found.perplexity_ratio:.3f}."
    )
    moves = [move for move in found.moved_most if abs(move.after - move.before) >= _LEAST_MOVE]
    yield "  Moved most:" if moves else f"  No token moved by as much as {_LEAST_MOVE:.1%}."
    for move in moves:
        name = words.label(Piece(id=move.id, text=move.text))
        owner = f"{words.short_id(move.generation)} " * with_ids
        change = f"{words.percent(move.before):>6} → {words.percent(move.after):>6}"
        yield f"    {owner}{move.index:>5}  {change}  {name}"
