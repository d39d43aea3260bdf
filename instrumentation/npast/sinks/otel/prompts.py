"""A span's `prompt` events: one, or several for a long prompt, each with the offset of its part."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, cast

from npast.pipeline.options import SpanPrompt
from npast.record import NO_PIECES, Generation, Piece, Pieces
from npast.sinks.otel import wire
from npast.sinks.otel.attributes import MAX_TEXT, known
from npast.sinks.otel.events import Event, piece_attributes

_PIECES_AN_EVENT = 1024
# As JSON, which can take six bytes for one, an array of this size is within Badger's limit.
_LARGEST_ARRAY = 10_000


class PromptEvent(NamedTuple):
    """An event whose pieces are still an array. Only the SDK needs them spelled out."""

    head: Event
    pieces: Pieces

    def event(self) -> Event:
        arrays = piece_attributes("prompt", self.pieces) if self.pieces else {}
        return self.head._replace(attributes=self.head.attributes | arrays)


_Encoded = tuple[PromptEvent, bytes, int]  # A part, its event, and how many attributes that has.


def encode_prompt(generation: Generation, start_ns: int, extent: SpanPrompt) -> Iterator[_Encoded]:
    prompt = generation.prompt
    counts = known(
        {
            "prompt.count": prompt.count,
            "prompt.cached": prompt.cached,
            "prompt.processed": prompt.processed,
        }
    )
    head = Event("prompt", generation.admitted_ns or start_ns, counts)
    start = max(prompt.cached or 0, 0) if extent == "new" else 0
    if extent != "none" and start < len(prompt.tokens):
        for offset in range(start, len(prompt.tokens), _PIECES_AN_EVENT):
            yield from _parts(head, offset, prompt.tokens[offset : offset + _PIECES_AN_EVENT])
    elif extent != "none" and prompt.text and not prompt.tokens:
        # It goes whole: in a text, nothing shows where the cached part ends.
        for offset in range(0, len(prompt.text), MAX_TEXT):
            text = prompt.text[offset : offset + MAX_TEXT]
            attributes = counts | known({"prompt.offset": offset, "prompt.text": text})
            yield _encoded(head._replace(attributes=attributes), NO_PIECES, {})
    elif counts:
        yield _encoded(head, NO_PIECES, {})


def _parts(head: Event, offset: int, pieces: Pieces) -> Iterator[_Encoded]:
    arrays = _arrays(_Run(pieces.codes.tobytes(), list(pieces)))
    if len(pieces) > 1 and len(arrays.get("prompt.texts", b"")) > _LARGEST_ARRAY:
        half = len(pieces) // 2
        yield from _parts(head, offset, pieces[:half])
        yield from _parts(head, offset + half, pieces[half:])
    else:
        attributes = head.attributes | {"prompt.offset": offset}
        yield _encoded(head._replace(attributes=attributes), pieces, arrays)


@dataclass(frozen=True)
class _Run:
    """Pieces as a key: found by their codes, and then compared one by one."""

    codes: bytes
    pieces: list[Piece] = field(hash=False)


# A conversation's next turn begins with the same runs. This keeps half a million tokens.
@lru_cache(maxsize=512)
def _arrays(run: _Run) -> dict[str, bytes]:
    return {
        key: b"".join(map(wire.PIECE_ELEMENTS.__getitem__, cast(tuple[int | str, ...], column)))
        for key, column in piece_attributes("prompt", run.pieces).items()
    }


def _encoded(head: Event, pieces: Pieces, arrays: dict[str, bytes]) -> _Encoded:
    attributes = [wire.encode_attribute(key, value) for key, value in head.attributes.items()]
    attributes += [wire.array_prefix(key, len(array)) + array for key, array in arrays.items()]
    encoded = wire.frame_event(wire.event_name(head.name), head.time_ns, attributes)
    return PromptEvent(head, pieces), encoded, len(attributes)
