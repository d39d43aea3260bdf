"""The bytes in which the C code reports a sampled token, and the `Token` that they make.

They are an `npast_row` (native/row.h), cut after its last alternative, and then, if the samplers
were watched, an `npast_draw` (native/draw.h). The tap and the in-process source both give these
bytes. So a new number goes into one of those structs, into this file, and into `Token`.
"""

import functools
import struct
from collections.abc import Iterable, Mapping

from npast.record import MAX_TOP_K, Alternative, Piece, Token

_ROW = struct.Struct("=iiiff")
_ALTERNATIVE = struct.Struct("=if")
_DRAWN = struct.Struct("=if")
# The rest of a draw, which many tokens have alike.
_OUTCOME = struct.Struct("=ii20s")
_STAGE = struct.Struct("=20si")

ROW_BYTES = _ROW.size + MAX_TOP_K * _ALTERNATIVE.size
DRAW_BYTES = _DRAWN.size + _OUTCOME.size + 8 * _STAGE.size
NOT_FINITE = bytes(_ROW.size)


def read_token(
    pieces: Mapping[int, Piece], id: int, index: int, n_past: int | None, time_ns: int, data: bytes
) -> Token:
    """`data` is empty if the logits could not be read. Raises `struct.error` if it is malformed."""
    # This is the recorder's largest cost, so it makes as few calls as it can.
    piece = pieces[id]
    token = Token(
        id=piece.id,
        text=piece.text,
        hex=piece.hex,
        special=piece.special,
        index=index,
        n_past=n_past,
        time_ns=time_ns,
    )
    if not data:
        return token
    finite, n_top, rank, prob, entropy = _ROW.unpack_from(data)
    if not finite:
        token.non_finite = True
        return token
    token.rank, token.prob, token.entropy = rank, prob, entropy
    end = _ROW.size + n_top * _ALTERNATIVE.size
    top = []
    for other, prob in _ALTERNATIVE.iter_unpack(data[_ROW.size : end]):
        piece = pieces[other]
        top.append(
            Alternative(id=other, text=piece.text, hex=piece.hex, special=piece.special, prob=prob)
        )
    token.top = tuple(top)
    if end < len(data):
        drawn, prob = _DRAWN.unpack_from(data, end)
        if drawn == id and 0 < prob <= 1:  # Otherwise the draw was for another token.
            token.sampler_prob = prob
            outcome = _outcome(data[end + _DRAWN.size :])
            token.candidates, token.displaced_by, token.displaced_to, token.stages = outcome
    return token


def row_size(row: memoryview) -> int:
    """Return how many bytes of an `npast_row` are in use."""
    n_top: int = _ROW.unpack_from(row)[1]
    return _ROW.size + n_top * _ALTERNATIVE.size


def write_row(rank: int, prob: float, entropy: float, top: Iterable[tuple[int, float]]) -> bytes:
    """Return the bytes that the C code would give, for an install that was built without it."""
    packed = [_ALTERNATIVE.pack(*alternative) for alternative in top]
    return _ROW.pack(True, len(packed), rank, prob, entropy) + b"".join(packed)


@functools.lru_cache(4096)
def _outcome(data: bytes) -> tuple[int, str | None, int | None, dict[str, int] | None]:
    candidates, rank, by = _OUTCOME.unpack_from(data)
    stages = {_name(name): left for name, left in _STAGE.iter_unpack(data[_OUTCOME.size :]) if left}
    return candidates, _name(by) or None, rank or None, stages or None


def _name(padded: bytes) -> str:
    return padded.rstrip(b"\0").decode(errors="replace")
