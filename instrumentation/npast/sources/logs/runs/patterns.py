"""A table of patterns that is tried in one pass, since most lines fit none."""

import re
from typing import Generic, NamedTuple, TypeVar

from npast.sources.logs.lines import valid_text

T = TypeVar("T")

_LONGEST = 4096


class Found(NamedTuple, Generic[T]):
    meaning: T
    values: list[str]  # Of the pattern's groups. One that took no part is empty.
    text: str  # All that the pattern matched.


class Patterns(Generic[T]):
    def __init__(self, table: dict[str, T], anywhere: bool = False) -> None:
        """Without `anywhere`, a pattern must fit at the start of a text."""
        self._each = [(re.compile(pattern, re.ASCII), table[pattern]) for pattern in table]
        named = (f"(?P<_{number}>{pattern})" for number, pattern in enumerate(table))
        combined = re.compile("|".join(named), re.ASCII)
        self._find = combined.search if anywhere else combined.match

    def find(self, text: str, start: int = 0) -> Found[T] | None:
        if not (first := self._find(text, start, _LONGEST)):
            return None
        pattern, meaning = self._each[int(str(first.lastgroup)[1:])]
        found = pattern.match(text, first.start(), _LONGEST) or first
        return Found(meaning, [*map(valid_text, found.groups(""))], valid_text(found[0]))
