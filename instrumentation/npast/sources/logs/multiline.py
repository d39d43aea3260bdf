"""Join a line of llama-server's to the next ones, where a token's text holds line breaks."""

import re
from collections.abc import Iterable, Iterator

from npast.sources.logs.lines import Line
from npast.sources.logs.openings import opens

_MOST_LINES = 128
_CLOSED = re.compile(r"next token: +\d* ?'.*'\s*$")
_NO_WORDS = re.compile(r"\W*")


def whole_messages(lines: Iterable[Line]) -> Iterator[Line]:
    held: list[Line] = []
    for line in lines:
        if held:
            # Docker and journald put their prefix on each part of a message, so that says nothing.
            if not opens(line) and len(held) < _MOST_LINES and len(line.text) < 256:
                held.append(line)
                continue
            yield from _joined(held) if held[1:] else held
            held = []
        if "next token: " in line.text and line.text[0] != "{":
            held.append(line)
        else:
            yield line
    yield from _joined(held) if held[1:] else held


def _joined(held: list[Line]) -> list[Line]:
    """Join the lines up to the closing quote. A token may itself hold a quote."""
    head, closed, last = held[0], bool(_CLOSED.search(held[0].text)), 0
    texts = [line.continuing(head) for line in held[1:]]
    for at, text in enumerate(texts, 1):
        if closed and not _NO_WORDS.fullmatch(text):
            break
        if text.rstrip().endswith("'"):
            closed, last = True, at
    # A file's own line end stands for a line feed.
    ends = ["\n" if line.end == held[last].end else line.end for line in held[:last]]
    if not held[last].end:
        ends = ["\n"] * last
    head.text += "".join(end + text for end, text in zip(ends, texts, strict=False))
    return [head, *held[last + 1 :]]
