"""JSON values in a log: on one line, several on a line, or spread over many."""

import json
import re
from typing import Any

from npast.errors import UserError
from npast.protocol.json_access import Json, decode
from npast.sources.logs.limits import MAX_LINE, TOO_LONG, Unreadable
from npast.sources.logs.lines import Line, valid_text

CUT = "JSON that is cut off or broken"
_OPENS = re.compile(r'\{\s*(?:"|$)|\[\s*(?:\{|$)')
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_INSIDE = re.compile(r'["{}\[\]\d-]|true|false|null|$')
_FIELD = re.compile(r'\b(\w++)=("(?:[^"\\]++|\\.)*+"|\S*+)', re.ASCII)
_DECODER = json.JSONDecoder()


def opens_json(text: str) -> bool:
    return text[:1] in "{[" and bool(_OPENS.match(text))


def values_in(text: str) -> list[Any]:
    """Parse the values at the start of `text`, and ignore the rest, such as a shell's prompt."""
    text = text if text.isascii() else valid_text(text, errors="replace")
    if (value := decode(text)) is not None:
        return [value]
    values, start = [], 0
    while _OPENS.match(text, start):
        try:
            end = _DECODER.raw_decode(text, start)[1]
        except (ValueError, RecursionError):
            break
        if (value := decode(text[start:end])) is None:
            break
        values.append(value)
        start = end
    if not values:
        raise Unreadable(CUT)
    return values


def fields_in(text: str) -> Json:
    """Read the `name=value` pairs of a line. A bare word stays text."""
    text = text if text.isascii() else valid_text(text, errors="replace")
    values = ((name, raw, decode(raw)) for name, raw in _FIELD.findall(text))
    return {
        name: raw if value is None and raw[:1].isalpha() else value for name, raw, value in values
    }


class MultilineJson:
    """A value that was printed over many lines."""

    def __init__(self, first: Line) -> None:
        self.first = first
        self.texts: list[str] = []
        self._depth = self._size = 0

    def takes(self, line: Line) -> bool:
        """Add the line, unless it cannot be part of this value, which was then cut off."""
        if self.texts and (line.raw.startswith("{") or not _INSIDE.match(line.text)):
            return False
        bare = _STRING.sub("", line.text)
        if '"' in bare:
            return False
        self._depth += sum(map(bare.count, "{[")) - sum(map(bare.count, "}]"))
        self._size += len(line.text) + 64
        if self._size > MAX_LINE:
            raise UserError(f"the JSON from line {self.first.number} on is {TOO_LONG}")
        self.texts.append(line.text)
        return True

    @property
    def complete(self) -> bool:
        return self._depth <= 0
