"""Records as JSON, which is the export format. A field that is `None` is left out."""

from typing import Any

import msgspec

from npast.record.generation import Generation
from npast.record.pieces import Piece, Pieces
from npast.record.run import Run


def to_json(value: object) -> bytes:
    """Encode a record, or any value that holds records."""
    return _ENCODER.encode(value)


def export_line(generation: Generation, run: Run | None = None) -> bytes:
    """Encode a line of the export format, without its line end. It can carry its `run` along."""
    # The first four follow from the rest, and are not read back. Words are often split over tokens.
    derived = {
        "prompt_text": generation.prompt_text or None,
        "answer_text": generation.answer_text or None,
        "token_count": generation.token_count,
        "first_token_ms": generation.first_token_ms,
        "run_record": run,
    }
    if generation.token_count is None:  # An empty list would say that there were none.
        generation = msgspec.structs.replace(generation, tokens=msgspec.UNSET)
    known = to_json({name: value for name, value in derived.items() if value is not None})
    return to_json(generation)[:-1] + (b"}" if known == b"{}" else b"," + known[1:])


def from_json(line: bytes | str, strict: bool = True) -> Generation:
    """Read one exported line. Raises `msgspec.DecodeError`, which names the field at fault."""
    return msgspec.json.decode(line, type=Generation, strict=strict, dec_hook=_read_pieces)


def from_parsed(fields: Any) -> Generation:
    """Read an exported line that is already parsed."""
    return msgspec.convert(fields, Generation, dec_hook=_read_pieces)


def _write_pieces(value: object) -> list[Piece]:
    if not isinstance(value, Pieces):
        raise TypeError(f"a record cannot hold a {type(value).__name__}")
    return list(value)


def _read_pieces(_: type, listed: Any) -> Pieces:
    return Pieces.of(msgspec.convert(listed, list[Piece]))


_ENCODER = msgspec.json.Encoder(enc_hook=_write_pieces)
