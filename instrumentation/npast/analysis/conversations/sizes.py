"""Recognise a turn that was stored without content by the sizes of its segments.

Any digest of its messages would let a guess at them be checked, so the store has none.
"""

from collections.abc import Sequence

from npast.record import Generation, Segment

# So many sizes in a row are not the same by chance. With fewer, the answer's must fit too.
_ENOUGH_SIZES = 5
_MARKER_TOKENS = 4


def message_sizes(generation: Generation) -> tuple[int, ...]:
    """Give the size of each non-system message, and the size that the answer will have as one."""
    sizes = _sizes(generation.prompt.segments)
    if not sizes or not generation.segments:
        return ()
    said = sum(part.end - part.start for part in generation.segments if part.kind != "reasoning")
    if generation.prompt.segments[-1].kind != "assistant":  # Its template opens no answer.
        return (*sizes, said)
    return (*sizes[:-1], sizes[-1] + said)


def history_sizes(segments: Sequence[Segment]) -> tuple[int, ...]:
    """Give the `message_sizes` of the turn that wrote this prompt's last answer."""
    answers = [at for at, segment in enumerate(segments[:-1]) if segment.kind == "assistant"]
    return _sizes(segments[: answers[-1] + 1]) if answers else ()


def fits(stored: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    if len(wanted) < 2 or stored[:-1] != wanted[:-1]:
        return False
    return len(wanted) > _ENOUGH_SIZES or abs(stored[-1] - wanted[-1]) <= _MARKER_TOKENS


def _sizes(segments: Sequence[Segment]) -> tuple[int, ...]:
    return tuple(part.end - part.start for part in segments if part.kind not in ("system", "tools"))
