"""The places where two texts differ, short enough to read."""

import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby
from os.path import commonprefix
from typing import Literal

from msgspec import Struct

_Status = Literal["same", "added", "removed"]

_WORDS = re.compile(r"\w+|\W")
_CONTEXT, _LONGEST = 80, 400  # In characters.
# Matching can take quadratic time, so beyond so many lines all that differs is one stretch.
_PROMPT_LINES, _MESSAGE_LINES = 20_000, 2000
_MOST_PASSAGES, _MOST_EDITS = 60, 20


class Passage(Struct):
    """A stretch of text. A long one lacks its middle, and has "⋯" there."""

    mark: _Status
    text: str


class Edit(Struct, kw_only=True):
    """The start of one stretch in which two texts differ."""

    line: int  # In the first text, from 1.
    a: str
    b: str


def edits_by_line(a: str, b: str) -> list[Edit]:
    """List the first stretches that differ, each shown from just before its first difference."""
    found: list[Edit] = []
    for line, old, new in _stretches(a, b, _PROMPT_LINES):
        if old != new and len(found) < _MOST_EDITS:
            start = max(len(commonprefix([old, new])) - _CONTEXT // 4, 0)  # noqa: RUF071
            found.append(Edit(line=line, a=old[start:][:_CONTEXT], b=new[start:][:_CONTEXT]))
    return found


def edits(old: str, new: str) -> list[Passage]:
    """List the words that were removed and added, with a little of the text around them."""
    steps: Iterable[tuple[_Status, str]] = [("same", old), ("added", new[len(old) :])]
    if not new.startswith(old):
        stretches = _stretches(old, new, _MESSAGE_LINES)
        steps = (step for _, a, b in stretches for step in _by_word(a, b))
    steps = (step for step in steps if step[1])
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


def _stretches(old_text: str, new_text: str, most_lines: int) -> Iterator[tuple[int, str, str]]:
    """Line the texts up, as stretches of whole lines that are equal or that differ.

    Each comes with the number of its first line in the old text.
    """
    head, old, new, tail = _trimmed(old_text.splitlines(True), new_text.splitlines(True))
    first = len(head.splitlines()) + 1
    yield 1, head, head
    ranges = [(0, len(old), 0, len(new))]
    if max(len(old), len(new)) <= most_lines:
        ranges = [opcode[1:] for opcode in SequenceMatcher(None, old, new).get_opcodes()]
    for old_start, old_end, start, end in ranges:
        yield first + old_start, "".join(old[old_start:old_end]), "".join(new[start:end])
    yield first + len(old), tail, tail


def _by_word(old_text: str, new_text: str) -> list[tuple[_Status, str]]:
    if old_text == new_text:
        return [("same", old_text)]
    head, old, new, tail = _trimmed(_WORDS.findall(old_text), _WORDS.findall(new_text))
    return [("same", head), ("removed", "".join(old)), ("added", "".join(new)), ("same", tail)]


def _trimmed(
    old: Sequence[str], new: Sequence[str]
) -> tuple[str, Sequence[str], Sequence[str], str]:
    """Split into the common start, the differing middle of each, and the common end."""
    most = min(len(old), len(new))
    head = next((at for at in range(most) if old[at] != new[at]), most)
    tail = next((at for at in range(most - head) if old[-1 - at] != new[-1 - at]), most - head)
    old_end, new_end = len(old) - tail, len(new) - tail
    return "".join(old[:head]), old[head:old_end], new[head:new_end], "".join(old[old_end:])
