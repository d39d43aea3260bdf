"""Cut prompts and answers into parts that other generations are likely to have too.

A cut falls where the few tokens before it say so, wherever they stand. So two prompts have the
same parts where they have the same text: in a shared start, and also after a line that changed.
"""

import hashlib
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from npast.record import NO_PIECES, Piece, Pieces, to_json

T = TypeVar("T")

# The shortest part. They average three times that, and none is over eight times.
_FEWEST_TOKENS, _FEWEST_BYTES = 128, 512
_WINDOW = 8
_REMEMBERED_PARTS = 2048  # About 800,000 tokens, in 7 MB.
_PIECES = msgspec.json.Decoder(list[Piece])


class Part(NamedTuple):
    """A stretch of a prompt or an answer. It can be read without any other part."""

    digest: bytes  # It covers the part before too, whose end is searched along with this one.
    pieces: Pieces | None  # `None` for plain text.
    spelled: bytes
    previous: bytes  # What the part before spells.

    @property
    def data(self) -> bytes:
        return self.spelled if self.pieces is None else _encode(self.pieces)


class PartLists(NamedTuple, Generic[T]):
    """The parts of one generation in order, or their ids."""

    pieces: list[T]  # The prompt's tokens.
    text: list[T]  # The prompt's text, where a source gave that.
    answer: list[T]  # Only for search, and only once it is over.

    def all(self) -> list[T]:
        return [*self.pieces, *self.text, *self.answer]


def cut_text(text: str) -> list[Part]:
    data = text.encode()
    ranges = _ranges(np.frombuffer(data, np.uint8), _FEWEST_BYTES)
    return _chained((_hash(b"text" + data[a:b]), None, data[a:b]) for a, b in ranges)


class _Known(NamedTuple):
    hashed: bytes
    spelled: bytes
    checked: int  # The number of the last table that was seen to spell it so.


class Cutter:
    """Cuts the prompts of one model. It remembers recent parts by their codes, so that a turn does
    not pay for its history. It is not thread-safe."""

    def __init__(self) -> None:
        self._table: Mapping[int, Piece] | None = None  # The last prompt's.
        self._tables = 0
        self._forget()

    def cut(self, pieces: Pieces) -> list[Part]:
        if not pieces:
            return []
        if pieces.table is not self._table:
            self._table, self._tables = pieces.table, self._tables + 1
        ranges = _ranges(np.asarray(pieces.codes), _FEWEST_TOKENS)
        keyed = [(pieces.codes[a:b].tobytes(), pieces[a:b]) for a, b in ranges]
        # Each prompt may bring its own table, and the same codes may then mean other text.
        unchecked = b"".join(key for key, _ in keyed if not self._is_checked(key))
        codes = _distinct(np.frombuffer(unchecked, np.intc))
        meant = list(map(pieces.table.__getitem__, codes))
        if list(map(self._meanings.get, codes, meant)) != meant:
            self._forget()
        return _chained(self._identified(key, stretch) for key, stretch in keyed)

    def _forget(self) -> None:
        self._known: dict[bytes, _Known] = {}  # Oldest first.
        self._meanings: dict[int, Piece] = {}  # For each code in a known part.
        self._spellings: dict[int, bytes] = {}

    def _is_checked(self, key: bytes) -> bool:
        return key in self._known and self._known[key].checked == self._tables

    def _identified(self, key: bytes, pieces: Pieces) -> tuple[bytes, Pieces, bytes]:
        if known := self._known.pop(key, None):
            hashed, spelled, _ = known
        else:
            for code in set(pieces.codes).difference(self._meanings):
                piece = self._meanings[code] = pieces.table[code]
                self._spellings[code] = piece.data
            hashed = _hash(b"pieces" + _encode(pieces))
            spelled = b"".join(map(self._spellings.__getitem__, pieces.codes))
        self._known[key] = _Known(hashed, spelled, self._tables)
        if len(self._known) > _REMEMBERED_PARTS:
            del self._known[next(iter(self._known))]
        return hashed, pieces, spelled


def _hash(data: bytes) -> bytes:
    # A strong one, or a crafted prompt could put its text into another's record.
    return hashlib.sha256(data).digest()


def _chained(contents: Iterable[tuple[bytes, Pieces | None, bytes]]) -> list[Part]:
    parts = []
    before, previous = b"", b""
    for hashed, pieces, spelled in contents:
        parts.append(Part(_hash(before + hashed)[:16], pieces, spelled, previous))
        before, previous = hashed, spelled
    return parts


def _distinct(codes: NDArray[Any]) -> list[int]:
    if len(codes) < 1024 or codes.min() < 0 or codes.max() > 2**20:
        return list(set(codes.tolist()))
    return list(np.flatnonzero(np.bincount(codes)).tolist())  # Ten times as quick.


def join_pieces(parts: Iterable[bytes]) -> Pieces:
    """Put a prompt together again from the `data` of its parts."""
    codes = array("i")
    table: dict[int, Piece] = {}
    for data in parts:
        pieces, _, numbers = data.partition(b"\n")
        more = np.frombuffer(numbers, "<i4").tolist()
        table.update(zip(dict.fromkeys(more), _PIECES.decode(pieces), strict=True))
        codes.fromlist(more)
    return Pieces(codes, table) if codes else NO_PIECES


def _encode(pieces: Pieces) -> bytes:
    """Return a line of JSON with each distinct piece, in order of first use, and then the codes."""
    used = list(map(pieces.table.__getitem__, dict.fromkeys(pieces.codes)))
    return to_json(used) + b"\n" + np.asarray(pieces.codes, "<i4").tobytes()


def _ranges(values: NDArray[Any], fewest: int) -> Iterator[tuple[int, int]]:
    count = len(values)
    cuts = _cuts(values, spacing=2 * fewest) if count > fewest else np.empty(0, int)
    start = 0
    while start < count:
        at = bisect_left(cuts, start + fewest)
        end = min(int(cuts[at]) if at < len(cuts) else count, start + 8 * fewest)
        yield start, end
        start = end


def _cuts(values: NDArray[Any], spacing: int) -> NDArray[np.intp]:
    """Return the places, about one in `spacing`, where the window before has a small hash."""
    numbers = values.astype(np.uint32)
    hashes = np.ones(len(numbers) - _WINDOW, np.uint32)
    for offset in range(_WINDOW):
        hashes += numbers[offset : offset - _WINDOW]
        hashes *= np.uint32(0x9E3779B1)
    return np.flatnonzero(hashes < 2**32 // spacing) + _WINDOW
