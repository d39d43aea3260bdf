"""A generation while a log is still telling of it, and what all formats do to finish one."""

import re

from npast.protocol.loose import Json
from npast.protocol.settings import read_settings
from npast.record import Generation, Piece, Settings, Token, piece_text
from npast.sources.logs.limits import MAX_TOKENS, Unreadable
from npast.sources.logs.lines import exact_bytes

_PAIR = re.compile(r"([a-z][\w.]{0,40}) = +(-?\d{1,10}(?:\.\d{1,9})?)\b", re.ASCII)
_TIMING = re.compile(
    r"(prompt )?eval time += +(\d{1,12}(?:[.,]\d+)?) ms / +(\d{1,9}) (?:tokens|runs)", re.ASCII
)


class Draft:
    """`mark` is whatever tells it from a like request elsewhere in the log."""

    def __init__(self, generation: Generation, mark: str = "") -> None:
        generation.outcome = "interrupted"
        self.generation = generation
        self.mark = mark

    def seen_at(self, time_ns: int | None) -> None:
        if time_ns is not None:
            self.generation.start_ns = self.generation.start_ns or time_ns
            self.generation.end_ns = time_ns

    def add(self, token: Token) -> None:
        """At its own index. Tokens that the log passed over are marked missing."""
        self.pad(token.index + 1)
        self.generation.tokens[token.index] = token

    def pad(self, count: int) -> None:
        if count > MAX_TOKENS:
            raise Unreadable(f"a count past the limit of {MAX_TOKENS:,} tokens")
        tokens = self.generation.tokens
        tokens += [Token(index=index, missing=True) for index in range(len(tokens), count)]

    def place(self, index: int, n_past: int) -> None:
        """Give every token its n_past, from that of one and the shifts between them."""
        generation = self.generation
        drops = dict.fromkeys((shift.token_index for shift in generation.shifts), 0)
        for shift in generation.shifts:
            if shift.token_index is None or shift.discarded is None:
                return
            drops[shift.token_index] += shift.discarded
        position = (
            n_past - index + sum(size for at, size in drops.items() if 0 < (at or 0) <= index)
        )
        for token in generation.tokens:
            position -= drops.get(token.index, 0) if token.index else 0
            token.n_past = position if position >= 0 else None
            position += 1

    def hint(self, how: str) -> None:
        """If no token is shown, say `how` to get a log that has them."""
        generation = self.generation
        if generation.missing == len(generation.tokens) and generation.outcome != "rejected":
            generation.notes.append(f"The log has none of this request's tokens. {how}")


def piece(id: int | None, text: str, special: bool = False) -> Piece:
    spelled, hex = piece_text(exact_bytes(text))
    return Piece(id=id, text=spelled or None, hex=hex, special=special)


def as_token(source: Piece, index: int, time_ns: int | None = None) -> Token:
    return Token(
        id=source.id,
        text=source.text,
        hex=source.hex,
        special=source.special,
        index=index,
        time_ns=time_ns,
    )


def numbers(text: str) -> Json:
    """The `name = 12` pairs of a line."""
    return {
        name: float(value) if "." in value else int(value) for name, value in _PAIR.findall(text)
    }


def sampler_settings(text: str, settings: Settings) -> bool:
    """Read one of the lines in which llama.cpp lists its sampler. False if this is not one."""
    if listed := text.startswith(
        ("repeat_last_n = ", "dry_multiplier = ", "top_k = ", "mirostat = ")
    ):
        read_settings(numbers(text), settings)
    return listed


def timing(text: str) -> tuple[bool, float, int] | None:
    """Whether it is the prompt's, the milliseconds and the tokens."""
    found = _TIMING.search(text, 0, 200)
    return found and (bool(found[1]), float(found[2].replace(",", ".")), int(found[3]))
