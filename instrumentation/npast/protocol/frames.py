"""The frames that native/tap.c writes."""

import struct
from array import array
from collections.abc import Iterator
from typing import NamedTuple

from npast.record import Piece, piece_text

_HEADER = struct.Struct("=IHHq")
_SOURCE = struct.Struct("=Q")
_FACTS = struct.Struct("=6i")
_TOKEN = struct.Struct("=QQiii")
_MEASURES = struct.Struct("=iiiff")


class Loss(NamedTuple):
    """Frames were dropped here, or one could not be read."""


class Vocabulary(dict[int, Piece]):
    """Pieces are made as they are used, since most never are."""

    def __init__(self, data: bytes = b"", size: int = 0) -> None:
        self._data = data
        self._starts = array("L")
        self.ends: set[int] = set()
        at = 0
        for id in range(size):
            head = data[at] | data[at + 1] << 8
            self._starts.append(at)
            if head & 2:
                self.ends.add(id)
            at += 2 + (head >> 2)

    def __missing__(self, id: int) -> Piece:
        if not 0 <= id < len(self._starts):
            return Piece(id=id)
        at = self._starts[id]
        head = self._data[at] | self._data[at + 1] << 8
        text, hex = piece_text(self._data[at + 2 : at + 2 + (head >> 2)])
        self[id] = Piece(id=id, text=text, hex=hex, special=bool(head & 1))
        return self[id]


class Model(NamedTuple):
    n_vocab: int
    n_layers: int
    gpu_layers: int  # As asked for; -1 if the build does not say.
    gpu_build: int
    bos_id: int
    add_bos: int
    vocabulary: Vocabulary


class Tokenised(NamedTuple):
    port: int  # Of the connection whose request held the text.
    ids: bytes  # As 32-bit integers.


class Prompted(NamedTuple):
    time_ns: int
    chain: int  # The address of the request's sampler.
    ids: bytes


class Decode(NamedTuple):
    time_ns: int
    context: int
    stretches: list[tuple[int, int, int]]  # A sequence, its first position, and how many.


class Sampled(NamedTuple):
    time_ns: int
    chain: int
    context: int
    seq: int
    pos: int  # Of the row that it was sampled from.
    id: int
    # Whether the row was finite, the chosen one's rank and probability, and the entropy.
    measures: tuple[int, int, float, float] | None
    top: list[tuple[int, float]]


class Shifted(NamedTuple):
    seq: int
    start: int
    by: int


class Freed(NamedTuple):
    chain: int


Frame = Loss | Model | Tokenised | Prompted | Decode | Sampled | Shifted | Freed


def read_frames(data: bytes) -> Iterator[Frame]:
    """Whatever the bytes, this does not raise."""
    at = 0
    while at < len(data):
        try:
            size, kind, after_loss, time_ns = _HEADER.unpack_from(data, at)
        except struct.error:
            yield Loss()
            return
        body = data[at + _HEADER.size : at + _HEADER.size + size]
        at += _HEADER.size + size
        if after_loss:
            yield Loss()
        try:
            yield _read(kind, time_ns, body) if len(body) == size else Loss()
        except (struct.error, IndexError):
            yield Loss()


def _read(kind: int, time_ns: int, body: bytes) -> Frame:
    if kind == 5:
        chain, context, seq, pos, id = _TOKEN.unpack_from(body)
        if len(body) == _TOKEN.size:
            return Sampled(time_ns, chain, context, seq, pos, id, None, [])
        finite, _, rank, prob, entropy = _MEASURES.unpack_from(body, _TOKEN.size)
        top = list(struct.iter_unpack("=if", body[_TOKEN.size + _MEASURES.size :]))
        return Sampled(time_ns, chain, context, seq, pos, id, (finite, rank, prob, entropy), top)
    if kind == 1:
        facts: tuple[int, int, int, int, int, int] = _FACTS.unpack_from(body)
        return Model(*facts, Vocabulary(body[_FACTS.size :], facts[0]))
    (source,), rest = _SOURCE.unpack_from(body), body[_SOURCE.size :]
    if len(rest) % 4:
        return Loss()
    match kind:
        case 2:
            return Tokenised(source, rest)
        case 3:
            return Prompted(time_ns, source, rest)
        case 4:
            return Decode(time_ns, source, list(struct.iter_unpack("=3i", rest)))
        case 6:
            return Shifted(source, *struct.unpack("=2i", rest))
        case 7:
            return Freed(source)
    return Loss()
