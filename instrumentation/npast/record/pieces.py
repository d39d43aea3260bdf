"""Entries of the vocabulary, and long runs of them."""

from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated, overload

from msgspec import Meta, Struct

# Checked when a record is read, since an export may have been edited.
Hex = Annotated[str, Meta(pattern="^([0-9a-fA-F]{2})*$", max_length=8192)]


# gc=False: pieces hold no cycles, and millions of tracked ones would lengthen every collection.
class Piece(Struct, kw_only=True, omit_defaults=True, gc=False):
    """One entry of the vocabulary. All of it is content."""

    id: int | None = None
    text: str | None = None
    hex: Hex | None = None  # The exact bytes, only where they are not valid UTF-8.
    special: bool = False  # A control token, as opposed to text that looks like one.

    @property
    def data(self) -> bytes:
        """The exact bytes; empty if they are unknown."""
        return bytes.fromhex(self.hex) if self.hex else (self.text or "").encode()


class Pieces(Sequence[Piece]):
    """A prompt's tokens, as an array of codes and a table that many prompts can share.

    A piece's code is its id. One that has no id, or not the usual text of its id, has a negative
    code. Neither the array nor an entry of the table ever changes.
    """

    __slots__ = ("codes", "table")

    def __init__(self, codes: "array[int]", table: Mapping[int, Piece]) -> None:
        self.codes = codes
        self.table = table

    @staticmethod
    def of(pieces: Iterable[Piece]) -> "Pieces":
        codes = array("i")
        table: dict[int, Piece] = {}
        others: dict[tuple[object, ...], int] = {}
        for piece in pieces:
            code = piece.id
            if code is None or not 0 <= code < 2**31 or table.setdefault(code, piece) != piece:
                key = piece.id, piece.text, piece.hex, piece.special
                code = others.setdefault(key, -1 - len(others))
                table[code] = piece
            codes.append(code)
        return Pieces(codes, table) if codes else NO_PIECES

    def parts(self) -> list[bytes]:
        """List the bytes of each piece."""
        spellings = {code: self.table[code].data for code in set(self.codes)}
        return list(map(spellings.__getitem__, self.codes))

    def __len__(self) -> int:
        return len(self.codes)

    def __iter__(self) -> Iterator[Piece]:
        return map(self.table.__getitem__, self.codes)

    @overload
    def __getitem__(self, at: int) -> Piece: ...
    @overload
    def __getitem__(self, at: slice) -> "Pieces": ...
    def __getitem__(self, at: int | slice) -> "Piece | Pieces":
        if isinstance(at, slice):
            return Pieces(self.codes[at], self.table)
        return self.table[self.codes[at]]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __hash__(self) -> int:
        return len(self)

    def __repr__(self) -> str:
        return f"Pieces.of({list(self)!r})"


NO_PIECES = Pieces(array("i"), {})


def piece_text(data: bytes) -> tuple[str, str | None]:
    """Give the `text` and `hex` of a piece with these bytes."""
    text = data.decode(errors="backslashreplace")
    return text, None if text.encode() == data else data.hex()
