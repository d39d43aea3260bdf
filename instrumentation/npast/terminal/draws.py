"""What the samplers did for one token, in words."""

from npast.record import Token
from npast.terminal import words


def draw_sentence(token: Token) -> str:
    """Return "" if the samplers were not watched, or simply took the model's favourite."""
    if token.sampler_prob is None or (token.rank == 1 and not token.displaced_by):
        return ""
    clauses = []
    favourite = "the model's favourite"
    if token.top:
        best = token.top[0]
        favourite = "it"
        name = words.label(best) or "its favourite"
        clauses.append(f"the model gave {name} {words.percent(best.prob)}")
    if token.displaced_by:
        place = token.displaced_to
        fate = f"put {favourite} in place {place:,}" if place else f"ruled {favourite} out"
        clauses.append(f"{words.escape(token.displaced_by)} {fate}")
    drawn = f"drawn from {token.candidates or 0:,} at {words.percent(token.sampler_prob)}"
    how = "the only candidate left" if token.candidates == 1 else drawn
    clauses.append(f"{'and ' * bool(clauses)}{words.label(token) or 'this one'} was {how}")
    left = ", ".join(f"{words.escape(name)} {n:,}" for name, n in (token.stages or {}).items())
    return ", ".join(clauses) + (f" (left by {left})" if left else "")
