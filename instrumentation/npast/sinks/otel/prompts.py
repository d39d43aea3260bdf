"""A span's `prompt` events: one, or several for a long prompt, each with its offset in that."""

from collections.abc import Iterator

from npast.pipeline.options import SpanPrompt
from npast.record import Generation, Pieces
from npast.sinks.otel.attributes import MAX_TEXT, Attributes, known
from npast.sinks.otel.events import SpanEvent, piece_attributes

_PIECES_PER_EVENT = 1024
# As JSON, which can take six bytes for one, an array of this size is within Badger's limit.
_LARGEST_ARRAY = 10_000
_BYTES_PER_ELEMENT = 4


def prompt_events(generation: Generation, start_ns: int, extent: SpanPrompt) -> list[SpanEvent]:
    prompt = generation.prompt
    names = "count", "cached", "processed"
    counts = known({f"prompt.{name}": getattr(prompt, name) for name in names})
    stretches: list[Attributes] = []
    if extent != "none" and prompt.tokens:
        start = max(prompt.cached or 0, 0) if extent == "new" else 0
        for at in range(start, len(prompt.tokens), _PIECES_PER_EVENT):
            stretches += _arrays(at, prompt.tokens[at : at + _PIECES_PER_EVENT])
    elif extent != "none" and prompt.text:
        # It goes whole: in a text, nothing shows where the cached part ends.
        for at in range(0, len(prompt.text), MAX_TEXT):
            stretches.append({"prompt.offset": at, "prompt.text": prompt.text[at : at + MAX_TEXT]})
    if counts and not stretches:
        stretches.append({})
    time_ns = generation.admitted_ns or start_ns
    return [SpanEvent("prompt", time_ns, counts | stretch) for stretch in stretches]


def _arrays(offset: int, pieces: Pieces) -> Iterator[Attributes]:
    """Yield the ids and texts of these pieces, in halves for as long as the texts are too large."""
    listed = list(pieces)
    size = len("".join([piece.text or "" for piece in listed]).encode())
    if len(pieces) > 1 and size + _BYTES_PER_ELEMENT * len(pieces) > _LARGEST_ARRAY:
        half = len(pieces) // 2
        yield from _arrays(offset, pieces[:half])
        yield from _arrays(offset + half, pieces[half:])
    else:
        yield {"prompt.offset": offset, **piece_attributes("prompt", listed)}
