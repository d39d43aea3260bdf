"""Sampled tokens and their alternatives."""

from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta

from npast.record.account import TimePart
from npast.record.pieces import Piece, Pieces
from npast.record.safe import Safe

MAX_TOP_K = 100
Moment = Annotated[int, Meta(ge=0, le=2**63 - 1)]  # Unix time, in nanoseconds.


class Alternative(Piece, kw_only=True):
    """A candidate for one position."""

    prob: Safe[float]


class Token(Piece, kw_only=True):
    """One sampled token. Once it is in a recording, nobody changes it."""

    index: Safe[int]
    prob: Safe[float | None] = None
    rank: Safe[int | None] = None  # 1 is the likeliest.
    entropy: Safe[float | None] = None  # In nats, over the whole vocabulary.
    sampler_prob: Safe[float | None] = None  # In the final draw. `prob` is the model's own.
    candidates: Safe[int | None] = None  # How many tokens were in that draw.
    # The sampler that took the model's favourite out of first place, or "grammar".
    displaced_by: Safe[str | None] = None
    displaced_to: Safe[int | None] = None  # The favourite's rank after it. Absent if ruled out.
    # How many candidates were left by each sampler that removed some, in order. Tokens share these.
    stages: Safe[dict[str, int] | None] = None
    n_past: Safe[int | None] = None
    top: Safe[tuple[Alternative, ...]] = ()  # Likeliest first.
    time_ns: Safe[Moment | None] = None
    time_estimated: Safe[bool] = False
    step_us: Safe[int | None] = None  # The model's own time in the gap before it, in microseconds.
    batch: Safe[int | None] = None  # How many requests shared that step, if several did.
    slowed_by: Safe[TimePart | None] = None  # The largest part of that gap, unless it is `decode`.
    missing: Safe[bool] = False  # It was sampled, but the source did not reveal it.
    merged_text: str | None = None  # Its text joined to that of missing ones before it.
    non_finite: Safe[bool] = False  # Its logits held NaN or +infinity, so it has no probabilities.


def alternative(piece: Piece, prob: float) -> Alternative:
    return Alternative(
        id=piece.id, text=piece.text, hex=piece.hex, special=piece.special, prob=prob
    )


def sampled_token(
    piece: Piece, index: int, n_past: int | None = None, time_ns: int | None = None
) -> Token:
    return Token(
        id=piece.id,
        text=piece.text,
        hex=piece.hex,
        special=piece.special,
        index=index,
        n_past=n_past,
        time_ns=time_ns,
    )


def token_bytes(pieces: Iterable[Piece]) -> list[bytes]:
    """List the bytes of each piece. Those of a missing token come with the token after it."""
    if isinstance(pieces, Pieces):
        return pieces.parts()
    return [
        piece.merged_text.encode() if isinstance(piece, Token) and piece.merged_text else piece.data
        for piece in pieces
    ]


def spell(pieces: Iterable[Piece]) -> str:
    """Give the text of consecutive pieces, with split characters joined again."""
    return b"".join(token_bytes(pieces)).decode(errors="backslashreplace")
