"""Compare each prompt with the one before it, which explains what the cache could not reuse."""

from collections.abc import Sequence

from npast.record import Divergence, Piece, spell

_RUN = 8  # So many tokens in a row are not shared by chance.
_EXCERPT = 12


def diverge(previous: Sequence[Piece], current: Sequence[Piece]) -> Divergence | None:
    """Where `current` parts from `previous`; `None` if one only extends the other."""
    old, new = [piece.id for piece in previous], [piece.id for piece in current]
    index = next((i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), None)
    if index is None:
        return None
    old, new = old[index:], new[index:]
    runs = set(zip(*(old[i:] for i in range(_RUN)), strict=False))
    shared = end = 0
    for start, run in enumerate(zip(*(new[i:] for i in range(_RUN)), strict=False)):
        if run in runs:
            shared += start + _RUN - max(start, end)
            end = start + _RUN
    return Divergence(
        index=index,
        previous_count=len(previous),
        shared_after=shared,
        previous_text=spell(previous[index : index + _EXCERPT]) or None,
    )
