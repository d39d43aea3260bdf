"""Prepare text for search: fold it, and sum it up in a Bloom filter.

A filter has a bit set for each three bytes in a row. Unlike a full-text index, it belongs to one
part: it costs next to nothing to write, and leaves no trace when the part is deleted.
"""

import unicodedata
from bisect import bisect_left

import numpy as np
from numpy.typing import NDArray

from npast.pipeline.redact import shareable
from npast.record import Generation, spell

# A term of up to this many characters lies whole in the searched text of one part.
OVERLAP = 64
_TRIGRAMS_PER_FILTER_BYTE = 4
_BEFORE, _AFTER = 30, 80


def fold(text: str) -> str:
    """Make case, Unicode composition and white space uniform. NUL would end the text in SQLite."""
    if text.isascii():
        text = text.lower()
    else:
        # Turkish pairs I with ı and İ with i, so all four are one letter here.
        text = unicodedata.normalize("NFC", text.casefold().replace("i\u0307", "i"))
        text = text.replace("ı", "i")
    return " ".join(text.split()).replace("\0", "␀")


def details(generation: Generation) -> list[str]:
    """Return a record's texts other than its prompt and its answer."""
    settings, error = generation.settings, generation.error
    texts = [
        generation.new_text,
        *(text for call in generation.tool_calls for text in (call.name, call.arguments, call.id)),
        error and error.message,
        *settings.stop,
        # The tools are in the prompt too.
        *(text for name, text in generation.constraints.items() if name != "tools"),
        *(settings.dry_sequence_breakers or ()),
        *(finding.excerpt for finding in shareable(generation).findings),
        generation.text and spell(generation.tokens),
    ]
    return [text for text in texts if text]


def folded_details(generation: Generation) -> str:
    """No folded term holds a line feed, so none matches across two texts."""
    return "\n".join(filter(None, map(fold, details(generation))))


def readable(data: bytes) -> str:
    """Decode a part, which may begin or end inside a character."""
    return data.decode(errors="ignore")


def searched_text(previous: bytes, spelled: bytes) -> str:
    """Return a part's folded text, led by enough of the part before to span the border."""
    lead = 2 * OVERLAP
    while lead < len(previous) and len(fold(readable(previous[-lead:]))) <= OVERLAP:
        lead *= 2
    return fold(readable(previous[-lead:] + spelled))


def trigram_hashes(text: str) -> NDArray[np.uint32]:
    data = np.frombuffer(text.encode(), np.uint8).astype(np.uint32)
    trigrams = data[:-2] << 16 | data[1:-1] << 8 | data[2:]
    return (trigrams * np.uint32(0x9E3779B1) >> 12).astype(np.uint32)


def bloom_filter(text: str) -> bytes:
    hashes = trigram_hashes(text)
    bits = np.zeros(8 * (1 + len(hashes) // _TRIGRAMS_PER_FILTER_BYTE), bool)
    bits[hashes % len(bits)] = True
    return np.packbits(bits, bitorder="little").tobytes()


def excerpt(text: str, term: str) -> tuple[str, str, str] | None:
    """Return the text before a folded term, the term as `text` spells it, and the text after."""
    if (at := fold(text).find(term)) < 0:
        return None

    def reach(folded: int) -> int:
        return bisect_left(range(len(text)), folded, key=lambda end: len(fold(text[:end])))

    start, end = reach(at + 1) - 1, reach(at + len(term))
    before = "…" * (start > _BEFORE) + text[max(start - _BEFORE, 0) : start]
    after = text[end : end + _AFTER] + "…" * (end + _AFTER < len(text))
    return _one_line(before).lstrip(), _one_line(text[start:end]), _one_line(after).rstrip()


def _one_line(text: str) -> str:
    return " ".join(f"<{text}>".split())[1:-1]
