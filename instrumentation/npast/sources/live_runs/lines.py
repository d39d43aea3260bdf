"""Cut a command's output into lines."""

import re
from collections import defaultdict
from collections.abc import Iterator

from npast.sources.logs.lines import Line

_LONGEST = 4096  # No line about a run is longer, and the rest of a long one may be a prompt.
_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,32}[A-Za-z]")


class OutputLines:
    def __init__(self) -> None:
        self._unfinished: defaultdict[int, bytes] = defaultdict(bytes)  # For each stream.

    def read(self, stream: int, data: bytes) -> Iterator[str]:
        *whole, rest = (self._unfinished[stream] + data).split(b"\n")
        self._unfinished[stream] = rest[:_LONGEST]
        return map(_text, whole)

    def finish(self) -> list[str]:
        return [_text(self._unfinished.pop(stream)) for stream in list(self._unfinished)]


def _text(data: bytes) -> str:
    return _COLOUR.sub("", data[:_LONGEST].decode(errors="surrogateescape")).rstrip("\r")


def live_line(text: str, number: int, time_ns: int) -> Line:
    return Line(text, "\n", number).at(time_ns, is_clock=True)
