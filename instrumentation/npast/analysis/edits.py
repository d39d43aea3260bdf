"""The places where two texts differ, short enough to read."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby
from typing import Literal

from msgspec import Struct

_Status = Literal["same", "added", "removed"]

_WORDS = re.compile(r"\w+|\W")
_CONTEXT, _LONGEST = 80, 400  # In characters.
_MOST_LINES = 2000  # Matching more could take seconds.
_MOST_PASSAGES = 60


class Passage(Struct):
    """A stretch of text. A long one lacks its middle, and has "⋯" there."""

    mark: _Status
    text: str


def edits(old: str, new: str) -> list[Passage]:
    """What was removed and added, with a little of the text around it."""
    steps = (step for step in _by_line(old, new) if step[1])
    joined = [
        (mark, "".join(text for _, text in run)) for mark, run in groupby(steps, lambda s: s[0])
    ]
    passages = []
    for at, (mark, text) in enumerate(joined[:_MOST_PASSAGES]):
        if mark == "same":
            kept = _ends(text, _CONTEXT * (at > 0), _CONTEXT * (at < len(joined) - 1))
        else:
            kept = shortened(text)
        passages.append(Passage(mark, kept))
    return passages + [Passage("same", " ⋯ and more")] * (len(joined) > _MOST_PASSAGES)


def shortened(text: str) -> str:
    return _ends(text, _LONGEST * 3 // 4, _LONGEST // 4)


def _ends(text: str, head: int, tail: int) -> str:
    if len(text) <= head + tail + _CONTEXT // 2:
        return text
    return f"{text[:head]}{' ' * (head > 0)}⋯{' ' * (tail > 0)}{text[len(text) - tail :]}"


def _by_line(old_text: str, new_text: str) -> Iterator[tuple[_Status, str]]:
    if new_text.startswith(old_text):
        yield from (("same", old_text), ("added", new_text[len(old_text) :]))
        return
    head, old, new, tail = _trimmed(old_text.splitlines(True), new_text.splitlines(True))
    yield "same", head
    places = [(0, len(old), 0, len(new))]
    if max(len(old), len(new)) <= _MOST_LINES:
        places = [opcode[1:] for opcode in SequenceMatcher(None, old, new).get_opcodes()]
    for old_start, old_end, start, end in places:
        yield from _by_word("".join(old[old_start:old_end]), "".join(new[start:end]))
    yield "same", tail


def _by_word(old_text: str, new_text: str) -> Iterator[tuple[_Status, str]]:
    head, old, new, tail = _trimmed(_WORDS.findall(old_text), _WORDS.findall(new_text))
    yield "same", head
    yield "removed", "".join(old)
    yield "added", "".join(new)
    yield "same", tail


def _trimmed(
    old: Sequence[str], new: Sequence[str]
) -> tuple[str, Sequence[str], Sequence[str], str]:
    """Their common start, what is left of each, and their common end."""
    most = min(len(old), len(new))
    head = next((at for at in range(most) if old[at] != new[at]), most)
    tail = next((at for at in range(most - head) if old[-1 - at] != new[-1 - at]), most - head)
    old_end, new_end = len(old) - tail, len(new) - tail
    return "".join(old[:head]), old[head:old_end], new[head:new_end], "".join(old[old_end:])
