"""A generation that is still being read from a log, and what all formats do to finish one."""

import re
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from npast.protocol.json_access import Json, natural
from npast.protocol.settings import read_settings
from npast.record import Generation, Piece, Settings, TimeSpent, Token, limit_reached, piece_text
from npast.sources.logs.limits import MAX_TOKENS, Unreadable
from npast.sources.logs.lines import Line, exact_bytes
from npast.sources.logs.runs.clues import as_evidence
from npast.sources.logs.runs.draft import RunDraft
from npast.sources.logs.runs.start_up import StartUp

_PAIR = re.compile(r"([a-z][\w.]{0,40}) = +(-?\d{1,10}(?:\.\d{1,9})?)\b", re.ASCII)
_TIMING = re.compile(
    r"(prompt )?eval time += +(\d{1,12}(?:[.,]\d+)?) ms / +(\d{1,9}) (?:tokens|runs)", re.ASCII
)
HUNG_UP = "Ollama also logs status 500 when the client hangs up."
_NO_TOKENS = "The log has none of this request's tokens."
_UNKNOWN_CACHE = "{:,} tokens of the prompt were processed. The log does not say what was cached."


class Source(NamedTuple):
    """The format that a draft was read from, as the log's report names it."""

    name: str
    advice: str


class Draft:
    source: Source

    def __init__(self, generation: Generation, line: Line) -> None:
        generation.outcome = "interrupted"
        self.generation = generation
        self.stamp = line.stamp  # Makes its id differ from that of an identical request.
        self.first_line = line.number
        self.start_up: StartUp | None = None
        self.run: RunDraft | None = None
        self.proofs: dict[str, list[Line]] = {}  # For each finding's code, lines that show it.
        self.count: int | None = None  # Of all its tokens, once the log has said so.
        self.evaluated: int | None = None  # The prompt's tokens that were not cached.
        self.dropped = False  # Another draft describes the same request.
        self.is_finished = False  # No more lines are about it.
        self.closed = False
        self.seen(line)

    def seen(self, line: Line) -> None:
        self.last_line = line.number
        if (time_ns := line.time_ns) is not None:
            self.generation.start_ns = self.generation.start_ns or time_ns
            self.generation.end_ns = time_ns

    def set_count(self, count: int) -> None:
        """Note how many tokens it has. They take no memory before `close`."""
        _check(count)
        self.count = count

    def spent(self, **parts_ms: float | None) -> None:
        """Note parts of its time that `timings` do not show."""
        self.generation.time_spent = replace(self.generation.time_spent or TimeSpent(), **parts_ms)

    def shown_by(self, code: str, line: Line) -> None:
        self.proofs[code] = [*self.proofs.get(code, ())[-3:], line]

    def lines_for(self, code: str) -> tuple[str, ...]:
        lines = sorted(self.proofs.get(code, ()), key=lambda line: line.number)
        return tuple(as_evidence(line.text) for line in lines)

    @property
    def unfinished_prompt(self) -> int | None:
        """The length of its prompt, if the log ends inside that."""
        return None

    def complete(self, id_of: Callable[["Draft"], str | None]) -> None:
        """Add what has no part in its id, after `close`. `id_of` gives another draft's."""
        spent, timings = self.generation.time_spent, self.generation.timings
        if spent and spent.sampling and timings.predict_ms:  # The eval time leaves that out.
            self.spent(prompt=timings.prompt_ms, decode=timings.predict_ms)
            timings.predict_ms += spent.sampling

    def close(self) -> None:
        """Work out what follows from all that was said."""
        generation, prompt = self.generation, self.generation.prompt
        self.closed = True
        self.pad(self.count or 0)
        if self.evaluated and prompt.cached is None:
            if prompt.count is None:
                generation.notes.append(_UNKNOWN_CACHE.format(self.evaluated))
            else:
                prompt.cached = natural(prompt.count - self.evaluated)
        unexplained = generation.finish_reason in (None, "length") and not generation.stop_cause
        limit = limit_reached(generation) if unexplained else None
        if limit == "max_tokens" and generation.outcome == "interrupted":
            generation.outcome = "ok"
        if limit and generation.outcome == "ok":
            generation.finish_reason, generation.stop_cause = "length", limit
        if generation.missing == len(generation.tokens) and generation.token_count != 0:
            generation.notes.append(f"{_NO_TOKENS} {self.source.advice}")

    def add(self, token: Token) -> None:
        """Put a token at its index. Tokens that the log skipped are marked missing."""
        self.pad(token.index + 1)
        self.generation.tokens[token.index] = token

    def pad(self, count: int) -> None:
        _check(count)
        tokens = self.generation.tokens
        tokens += [Token(index=index, missing=True) for index in range(len(tokens), count)]

    def set_n_past_if_unshifted(self) -> None:
        """Set n_past only if it all fits the context, since some programs log no shift."""
        asked, n_ctx = self.generation.prompt.count, self.generation.runtime.n_ctx
        if asked is not None and n_ctx and asked + (self.count or 0) <= n_ctx:
            self.set_n_past(0, asked)

    def set_n_past(self, index: int, n_past: int, first: int = 0) -> None:
        """Give the tokens from `first` on their n_past, from that of one and the shifts."""
        generation = self.generation
        self.pad(self.count or 0)
        # A shift before the first logged token moves none of those from `first` on.
        shifts = [shift for shift in generation.shifts if not first or shift.token_index]
        drops = dict.fromkeys((shift.token_index for shift in shifts), 0)
        for shift in shifts:
            if shift.token_index is None or shift.discarded is None:
                return
            drops[shift.token_index] += shift.discarded
        position = (
            n_past - index + sum(size for at, size in drops.items() if 0 < (at or 0) <= index)
        )
        for token in generation.tokens:
            position -= drops.get(token.index, 0) if token.index else 0
            token.n_past = position if position >= 0 and token.index >= first else None
            position += 1


def specific_notes(generation: Generation) -> list[str]:
    """List its notes, without the one that a log's report gives once for all."""
    return [note for note in generation.notes if not note.startswith(_NO_TOKENS)]


def _check(count: int) -> None:
    if count > MAX_TOKENS:
        raise Unreadable(f"a count past the limit of {MAX_TOKENS:,} tokens")


def piece(id: int | None, text: str, special: bool = False) -> Piece:
    spelled, hex = piece_text(exact_bytes(text))
    return Piece(id=id, text=spelled or None, hex=hex, special=special)


def numbers(text: str) -> Json:
    """Read the `name = 12` pairs of a line."""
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
    """Read a timing line: whether it is the prompt's, its milliseconds and its tokens."""
    found = _TIMING.search(text, 0, 200)
    return found and (bool(found[1]), float(found[2].replace(",", ".")), int(found[3]))
