"""Work out what to write of a generation: only what the store does not have yet."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from npast.record import NO_PIECES, Generation, Prompt, Token, spell, to_json
from npast.store.costs import Costs, costs_of
from npast.store.packing import pack
from npast.store.parts import Cutter, Part, PartLists, cut_text
from npast.store.previews import prompt_preview
from npast.store.search_text import folded_details
from npast.store.summary import Summary, summarise

CHUNK_TOKENS = 256
# A last chunk with fewer compresses badly, so it is written again along with the next tokens.
_FEWEST_CHUNK_TOKENS = 48
_ROW_BYTES = 500


@dataclass(frozen=True, kw_only=True)
class Written:
    """What the store already holds of a running generation."""

    head: bytes = b""  # Empty until it has a row.
    prompt: Prompt | None = None
    parts: PartLists[Part] = field(default_factory=lambda: PartLists([], [], []))
    parts_size: int = 0
    preview: str | None = None
    tokens: Sequence[Token] = ()
    chunks: tuple[tuple[int, int], ...] = ()  # The first token and the size of each.

    @property
    def size(self) -> int:
        """Roughly its bytes in the file, if it shared no part with another."""
        return _ROW_BYTES + sum(size for _, size in self.chunks) + self.parts_size


@dataclass(frozen=True, kw_only=True)
class PendingWrite:
    """What to write for one generation. `head` and `parts` are `None` if they stay as they are."""

    summary: Summary
    has_row: bool  # It adds to a row that this writer has written.
    quotes_another: bool
    head: bytes | None
    details: str  # Text for search, which is written along with the head.
    costs: Costs | None
    parts: PartLists[Part] | None
    chunks: list[tuple[int, bytes]]
    stale_from: int | None  # The stored chunks from this token on are replaced.
    written: Written

    @property
    def running(self) -> bool:
        return self.summary.outcome == "running"

    @property
    def size(self) -> int:
        parts = self.written.parts_size if self.parts else 0
        return _ROW_BYTES + sum(len(data) for _, data in self.chunks) + parts


def encode(generation: Generation, stored: Written, cutter: Cutter) -> PendingWrite | None:
    """Return what has to be written beyond `stored`, or `None` if that is nothing."""
    prompt, tokens = generation.prompt, generation.tokens
    head = encode_head(generation)
    known = stored.prompt
    same_prompt = known is not None and known.tokens is prompt.tokens and known.text == prompt.text
    if same_prompt and head == stored.head and len(tokens) == len(stored.tokens):
        return None

    parts, preview = stored.parts, stored.preview
    if not same_prompt:
        parts = PartLists(cutter.cut(prompt.tokens), cut_text(prompt.text or ""), [])
        preview = generation.new_text or prompt_preview(parts.text or parts.pieces)
    if generation.outcome != "running":
        answer = generation.text or spell(tokens)
        parts = parts._replace(answer=cut_text(answer))

    kept, start = _chunks_to_keep(generation, stored)
    chunks = [
        (first, pack(to_json(tokens[first : first + CHUNK_TOKENS])))
        for first in range(start, len(tokens), CHUNK_TOKENS)
    ]

    return PendingWrite(
        summary=summarise(generation, generation.new_text or preview),
        has_row=bool(stored.head),
        quotes_another=bool(prompt.divergence and prompt.divergence.previous_text),
        # The first token brings a column with it, and columns are written along with the head.
        head=None if head == stored.head and stored.tokens else pack(head),
        details=folded_details(generation),
        costs=costs_of(generation),
        parts=None if parts is stored.parts else parts,
        chunks=chunks,
        stale_from=start if start < len(stored.tokens) else None,
        written=Written(
            head=head,
            prompt=prompt,
            parts=parts,
            parts_size=stored.parts_size if parts is stored.parts else _parts_size(parts),
            preview=preview,
            tokens=tokens,
            chunks=stored.chunks[:kept] + tuple((first, len(data)) for first, data in chunks),
        ),
    )


def encode_head(generation: Generation) -> bytes:
    """The head is the record without its tokens and its prompt, which chunks and parts hold."""
    prompt = generation.prompt
    bare = replace(prompt, tokens=NO_PIECES, text=None if prompt.text else prompt.text)
    return to_json(replace(generation, tokens=[], prompt=bare))


def _chunks_to_keep(generation: Generation, stored: Written) -> tuple[int, int]:
    """Return how many of the stored chunks stay, and how many tokens those hold."""
    tokens, count = generation.tokens, len(stored.tokens)
    bounds = [first for first, _ in stored.chunks] + [count]
    kept = len(stored.chunks)
    if kept and len(tokens) > count and count - bounds[-2] < _FEWEST_CHUNK_TOKENS:
        kept -= 1
    if generation.outcome != "running":
        # Over HTTP, the server's final counts settle the n_past of tokens that are stored.
        for at in range(kept):
            if tokens[bounds[at] : bounds[at + 1]] != stored.tokens[bounds[at] : bounds[at + 1]]:
                return at, bounds[at]
    return kept, bounds[kept]


def _parts_size(parts: PartLists[Part]) -> int:
    # Text is there twice: as it came, and folded.
    return sum(2 * len(part.spelled) + 8 * len(part.pieces or ()) for part in parts.all())
