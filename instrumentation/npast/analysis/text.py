"""The text of a prompt or an answer, in a form that can be searched."""

from bisect import bisect_right
from functools import cached_property
from itertools import accumulate

from npast.record import Generation, spell, token_bytes
from npast.record.markers import REASONING

_EXCERPT_LENGTH = 120
_MARKER_REACH = 64


class TokenText:
    """A text that can say which token each of its characters came from."""

    def __init__(self, parts: list[bytes], text: str | None, first: int = 0) -> None:
        """`parts` are the bytes of each token from `first` on. `text` is used if they lack some."""
        self._parts, self._first = parts, first
        # Unlike `\xNN`, this escape keeps offsets exact and adds no backslashes to mistake.
        spelled = b"".join(parts).decode(errors="surrogateescape")
        self._whole = bool(parts) and len(spelled) >= len(text or "")
        self.text = spelled if self._whole else text or ""
        self._offset = self._position = 0

    @cached_property
    def _ends(self) -> list[int]:
        return list(accumulate(map(len, self._parts)))

    def token_at(self, offset: int) -> int | None:
        """Find the token that holds this character. `None` if the tokens do not spell the text."""
        if not self._whole:
            return None
        # Counted from the last call, so that a walk through the text stays linear.
        if offset < self._offset:
            self._offset = self._position = 0
        self._position += len(_encode(self.text[self._offset : offset]))
        self._offset = offset
        return self._first + bisect_right(self._ends, self._position)

    def excerpt(self, start: int, end: int) -> str:
        start = max(start, 0)
        data = _encode(self.text[start : min(end, start + _EXCERPT_LENGTH)])
        return data.decode(errors="backslashreplace")


class AnswerText(TokenText):
    def __init__(self, generation: Generation, reasoning: str = "") -> None:
        """`reasoning` is what the client received as reasoning."""
        super().__init__(token_bytes(generation.tokens), generation.text)
        prompt = generation.prompt
        end = (prompt.text or spell(prompt.tokens[-_MARKER_REACH:]))[-_MARKER_REACH:].rstrip()
        # Some templates end the prompt with the marker that opens the reasoning.
        self.opened_by_prompt = next((start for start, _ in REASONING if end.endswith(start)), "")
        self.reasoning_end = self._reasoning_end(reasoning.strip())  # 0 if it has none.

    def _reasoning_end(self, reasoning: str) -> int:
        text, end = self.text, 0
        opening = self.opened_by_prompt or text[:_MARKER_REACH].lstrip()
        if closing := next((last for first, last in REASONING if opening.startswith(first)), None):
            end = text.find(closing) + len(closing) if closing in text else len(text)
        elif reasoning and reasoning in text:
            end = text.find(reasoning) + len(reasoning)
        return len(text) - len(text[end:].lstrip()) if end else 0


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
