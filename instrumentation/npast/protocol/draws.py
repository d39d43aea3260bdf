"""What the samplers did for one token, as native/draw.h writes it."""

import functools
import struct

from npast.record import Token

_DRAWN = struct.Struct("=if")
_OUTCOME = struct.Struct("=ii20s")
_STAGE = struct.Struct("=20si")
SIZE = _DRAWN.size + _OUTCOME.size + 8 * _STAGE.size


def is_whole(draw: bytes) -> bool:
    stages = len(draw) - _DRAWN.size - _OUTCOME.size
    return stages >= 0 and stages % _STAGE.size == 0


def add_draw(token: Token, draw: bytes) -> None:
    """One of another token, or of a row that was not finite, is passed over."""
    id, prob = _DRAWN.unpack_from(draw)
    if id == token.id and 0 < prob <= 1:
        token.sampler_prob = prob
        outcome = _outcome(draw[_DRAWN.size :])
        token.candidates, token.displaced_by, token.displaced_to, token.stages = outcome


# Most tokens have one of a few outcomes, and so share its objects.
@functools.lru_cache(4096)
def _outcome(data: bytes) -> tuple[int, str | None, int | None, dict[str, int] | None]:
    candidates, rank, by = _OUTCOME.unpack_from(data)
    stages = {_name(name): left for name, left in _STAGE.iter_unpack(data[_OUTCOME.size :]) if left}
    return candidates, _name(by) or None, rank or None, stages or None


def _name(padded: bytes) -> str:
    return padded.rstrip(b"\0").decode(errors="replace")
