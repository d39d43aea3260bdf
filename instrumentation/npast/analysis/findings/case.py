"""What several checks read from a record, worked out once."""

from bisect import bisect_right
from functools import cached_property
from itertools import accumulate

from npast.analysis.conversations.turn import Setting
from npast.analysis.findings.remedies import Controls, controls
from npast.record import Generation, spell, token_bytes
from npast.record.markers import REASONING, earlier_answers

_EXCERPT = 120
_LEAD = 64


class TokenText:
    """Text, and the way back from a place in it to a token."""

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
        """The token that holds this character; `None` if the tokens do not spell the text."""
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
        data = _encode(self.text[start : min(end, start + _EXCERPT)])
        return data.decode(errors="backslashreplace")


class Case:
    """One generation under examination."""

    def __init__(self, generation: Generation) -> None:
        self.generation = generation
        self.setting = Setting()

    @cached_property
    def answer(self) -> TokenText:
        return TokenText(token_bytes(self.generation.tokens), self.generation.text)

    @cached_property
    def prompt(self) -> TokenText:
        return self._prompt_from(0)

    @cached_property
    def unchecked_prompt(self) -> TokenText:
        """The prompt, less a start in whose answers the last turn's checks found no fault."""
        return self._prompt_from(self.setting.sound) if self.setting.sound else self.prompt

    @cached_property
    def prompt_end(self) -> str:
        """The prompt's last words."""
        prompt = self.generation.prompt
        return (prompt.text or spell(prompt.tokens[-_LEAD:]))[-_LEAD:].rstrip()

    def _prompt_from(self, first: int) -> TokenText:
        prompt = self.generation.prompt
        return TokenText(prompt.tokens[first:].parts(), None if first else prompt.text, first)

    @cached_property
    def earlier_answers(self) -> list[tuple[int, int]]:
        """Their places in `unread`."""
        return earlier_answers(self.unchecked_prompt.text)

    @cached_property
    def reasoning_end(self) -> int:
        """The offset in the answer at which its reasoning is over; 0 if it has none."""
        text, end = self.answer.text, 0
        # Some templates open the reasoning themselves, as the prompt's last words.
        lead, opening = self.prompt_end, text[:_LEAD].lstrip()
        closings = (
            last for first, last in REASONING if lead.endswith(first) or opening.startswith(first)
        )
        if closing := next(closings, None):
            end = text.find(closing) + len(closing) if closing in text else len(text)
        elif (told := self.setting.reply.reasoning.strip()) and told in text:
            end = text.find(told) + len(told)
        return len(text) - len(text[end:].lstrip()) if end else 0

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


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
