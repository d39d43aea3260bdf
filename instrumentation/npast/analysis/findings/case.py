"""What several checks read from a record, worked out once."""

from bisect import bisect_right
from functools import cached_property
from itertools import accumulate

from npast.analysis.findings.remedies import Controls, controls
from npast.record import Generation, Piece
from npast.record.markers import earlier_answers

_EXCERPT = 120


class Passage:
    """Text, and the way back from a place in it to a token."""

    def __init__(self, parts: list[bytes], text: str | None) -> None:
        # Unlike `\xNN`, this escape keeps offsets exact and adds no backslashes to mistake.
        spelled = b"".join(parts).decode(errors="surrogateescape")
        whole = len(spelled) >= len(text or "")
        self.text = spelled if whole else text or ""
        self._parts = parts if whole else []
        self._offset = self._position = 0

    def token_at(self, offset: int) -> int | None:
        """The token that holds this character; `None` if the tokens do not spell the text."""
        if not self._parts:
            return None
        # Counted from the last answer, so that a walk through the text stays linear.
        if offset < self._offset:
            self._offset = self._position = 0
        self._position += len(_encode(self.text[self._offset : offset]))
        self._offset = offset
        return bisect_right(self._ends, self._position)

    def excerpt(self, start: int, end: int) -> str:
        start = max(start, 0)
        data = _encode(self.text[start : min(end, start + _EXCERPT)])
        return data.decode(errors="backslashreplace")

    @cached_property
    def _ends(self) -> list[int]:
        return list(accumulate(map(len, self._parts)))


class Case:
    """One generation under examination."""

    def __init__(self, generation: Generation) -> None:
        self.generation = generation

    @cached_property
    def answer(self) -> Passage:
        parts = [
            token.merged_text.encode() if token.merged_text else _data(token)
            for token in self.generation.tokens
        ]
        return Passage(parts, self.generation.text)

    @cached_property
    def prompt(self) -> Passage:
        prompt = self.generation.prompt
        return Passage(prompt.tokens.parts(), prompt.text)

    @cached_property
    def earlier_answers(self) -> list[tuple[int, int]]:
        return earlier_answers(self.prompt.text)

    @cached_property
    def controls(self) -> Controls:
        return controls(self.generation)

    @property
    def cut_off(self) -> bool:
        """Whether something other than the model ended the answer."""
        generation = self.generation
        return generation.finish_reason == "length" or generation.outcome == "cancelled"


def known(**values: float | None) -> dict[str, int | float]:
    """Evidence, without what is unknown."""
    return {
        name: round(value, 4) if isinstance(value, float) else int(value)
        for name, value in values.items()
        if value is not None
    }


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def _data(piece: Piece) -> bytes:
    # Twice as fast as `piece.data` alone.
    return piece.text.encode() if piece.text and not piece.hex else piece.data


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
