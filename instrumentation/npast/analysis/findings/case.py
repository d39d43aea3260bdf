"""What several checks read from a record, worked out once."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from npast.analysis.conversations.turn import Setting
from npast.analysis.findings.remedies import Controls, controls
from npast.record import Generation, Piece, spell
from npast.record.markers import REASONING, earlier_answers

T = TypeVar("T")
_EXCERPT = 120
_LEAD = 64
_TOKENS_A_STEP = 4096
_LARGEST_VOCABULARY = 2**21  # An imported record can name any id.


class Passage:
    """Text, and the way back from a place in it to a token."""

    def __init__(self, steps: list[list[str]], text: str | None, first: int = 0) -> None:
        """`steps` holds the `_spelling` of each token from `first` on, a few thousand to a list."""
        self._steps, self._first = steps, first
        # Through bytes, which joins the characters that are split over tokens.
        data = [_encode("".join(step)) for step in steps]
        self._starts = [0, *accumulate(map(len, data))]
        spelled = _decode(b"".join(data))
        self._whole = bool(steps) and len(spelled) >= len(text or "")
        self.text = spelled if self._whole else text or ""
        self._offset = self._position = 0
        self._ends: dict[int, list[int]] = {}

    def token_at(self, offset: int) -> int | None:
        """The token that holds this character; `None` if the tokens do not spell the text."""
        if not self._whole:
            return None
        # Counted from the last answer, so that a walk through the text stays linear.
        if offset < self._offset:
            self._offset = self._position = 0
        self._position += len(_encode(self.text[self._offset : offset]))
        self._offset = offset
        step = min(bisect_right(self._starts, self._position), len(self._steps)) - 1
        if step not in self._ends:
            self._ends[step] = list(accumulate(map(len, map(_encode, self._steps[step]))))
        within = bisect_right(self._ends[step], self._position - self._starts[step])
        return self._first + step * _TOKENS_A_STEP + within

    def excerpt(self, start: int, end: int) -> str:
        start = max(start, 0)
        data = _encode(self.text[start : min(end, start + _EXCERPT)])
        return data.decode(errors="backslashreplace")


class Case:
    """One generation under examination."""

    def __init__(
        self,
        generation: Generation,
        around_check: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        self.generation = generation
        self.setting = Setting()
        self.around_check = around_check

    def pause(self) -> None:
        """Call after each millisecond or so of work: other threads may be waiting for the GIL."""
        with self.around_check():
            pass

    def in_steps(self, items: Sequence[T]) -> Iterator[Sequence[T]]:
        """A few thousand at a time, with a pause between."""
        for start in range(0, len(items), _TOKENS_A_STEP):
            if start:
                self.pause()
            yield items[start : start + _TOKENS_A_STEP]

    @cached_property
    def answer(self) -> Passage:
        steps = [
            [token.merged_text or _spelling(token) for token in tokens]
            for tokens in self.in_steps(self.generation.tokens)
        ]
        answer = Passage(steps, self.generation.text)
        self.pause()
        return answer

    @cached_property
    def prompt(self) -> Passage:
        return self._prompt_from(0)

    @cached_property
    def unread(self) -> Passage:
        """The prompt, less a start in whose answers the last turn's checks found no fault."""
        return self._prompt_from(self.setting.sound) if self.setting.sound else self.prompt

    @cached_property
    def lead(self) -> str:
        """The prompt's last words."""
        prompt = self.generation.prompt
        return (prompt.text or spell(prompt.tokens[-_LEAD:]))[-_LEAD:].rstrip()

    def _prompt_from(self, first: int) -> Passage:
        prompt = self.generation.prompt
        codes, table = np.asarray(prompt.tokens.codes)[first:], prompt.tokens.table
        # Each distinct piece is spelled once, and NumPy puts it in all its places.
        distinct, places = _distinct(codes)
        spellings = np.empty(len(distinct), object)
        spellings[:] = [_spelling(table[code]) for step in self.in_steps(distinct) for code in step]
        steps = [spellings[step].tolist() for step in self.in_steps(places)]
        self.pause()
        return Passage(steps, None if first else prompt.text, first)

    @cached_property
    def earlier_answers(self) -> list[tuple[int, int]]:
        """Their places in `unread`."""
        text = self.unread.text
        self.pause()
        spans = earlier_answers(text)
        self.pause()
        return spans

    @cached_property
    def reasoning_end(self) -> int:
        """The offset in the answer at which its reasoning is over; 0 if it has none."""
        text, end = self.answer.text, 0
        # Some templates open the reasoning themselves, as the prompt's last words.
        lead, opening = self.lead, text[:_LEAD].lstrip()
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


def _distinct(codes: NDArray[np.int32]) -> tuple[list[int], Any]:
    """Like `np.unique` with its inverse, but without the sort, which takes milliseconds."""
    low = int(codes.min(initial=0))
    if (size := int(codes.max(initial=0)) - low + 1) > _LARGEST_VOCABULARY:
        distinct, places = np.unique(codes, return_inverse=True)
        return distinct.tolist(), places
    present, place_of = np.zeros(size, bool), np.empty(size, np.int32)
    present[codes - low] = True
    found = np.flatnonzero(present)
    place_of[found] = np.arange(len(found))
    return (found + low).tolist(), place_of[codes - low]


def _spelling(piece: Piece) -> str:
    return _decode(piece.data) if piece.hex else piece.text or ""


def _decode(data: bytes) -> str:
    # Unlike `\xNN`, this escape keeps offsets exact and adds no backslashes to mistake.
    return data.decode(errors="surrogateescape")


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
