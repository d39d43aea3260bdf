"""Undo what a terminal does to a log: colours, lines wrapped at its edge, and padded rows.

No single row shows that it was wrapped, so the layout is worked out for a block at a time.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise

from npast.errors import UserError
from npast.sources.logs.limits import MAX_LINE, TOO_LONG
from npast.sources.logs.lines import Line
from npast.sources.logs.openings import opens_message

_BLOCK = 2**18  # Characters.
_WIDTHS = range(40, 401)  # Of a terminal.
_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,32}[A-Za-z]")
_PAD = " " * 20
_SPLIT_WORD = re.compile(rf"(?<=\S){_PAD} *+(?=[^\s=])")
# This row ends where the token's own line break is, or might be.
_OPEN_TOKEN = re.compile(r"next token: +\d* ?'.*(?<!')$")


def clean_lines(rows: Iterable[str]) -> Iterator[Line]:
    """Yield the lines that the engine wrote. `rows` have their line ends."""
    number = width = size = 0
    held: list[str] = []
    first = 0
    last_end = ""
    for block in _blocks(rows):
        texts = [row.rstrip("\r\n") for row in block]
        ends = [row[len(text) :] for row, text in zip(block, texts, strict=True)]
        numbers = range(number + 1, number + len(block) + 1)
        number += len(block)
        texts = _unpad(_without_margin([_plain(text) for text in texts]))
        width = _wrap_width([text.rstrip(" \t") for text in texts], width)
        for text, end, at in zip(texts, ends, numbers, strict=True):
            if width and text[width:].isspace():  # Added since it was wrapped.
                text = text[:width]
            if held and not _is_continued(held[-1], text, width):
                yield _join(held, last_end, first)
                held = []
            if not held:
                if not width or len(text) < width - 1:
                    yield Line(text, end, at)
                    continue
                first, size = at, 0
            held.append(text)
            last_end = end
            size += len(text)
            if size > MAX_LINE:
                raise UserError(f"line {first} is {TOO_LONG}")
    if held:
        yield _join(held, last_end, first)


def _blocks(rows: Iterable[str]) -> Iterator[list[str]]:
    block: list[str] = []
    size = 0
    try:
        for number, row in enumerate(rows, 1):
            if len(row) > MAX_LINE:
                raise UserError(f"line {number} is {TOO_LONG}")
            block.append(row)
            size += len(row) + 16  # An empty row takes memory too.
            if size >= _BLOCK:
                yield block
                block, size = [], 0
    except UserError:
        yield block
        raise
    yield block


def _plain(text: str) -> str:
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    # Some web pages turn every space into a no-break one. Beside real spaces, one is a token's.
    if "\xa0" in text and " " not in text and opens_message(spaced := text.replace("\xa0", " ")):
        return spaced
    return text


def _without_margin(texts: list[str]) -> list[str]:
    """Remove the spaces that were added to the end of every row when it was copied."""
    if not all(text.endswith((" ", "\t")) for text in texts if text):
        return texts
    margin = min((len(text) - len(text.rstrip(" \t")) for text in texts if text), default=0)
    return [text[: len(text) - margin] for text in texts]


def _join(rows: list[str], end: str, number: int) -> Line:
    # A row that is one short has lost a space at its end.
    width = max(map(len, rows))
    rows = [*(row.ljust(width) for row in rows[:-1]), rows[-1]]
    # What Docker or journald puts before a line stands before each row, if that was wrapped first.
    head = Line(rows[0], end, number)
    if any(head.process):
        rows[1:] = [Line(row, end, number).continuing(head) for row in rows[1:]]
    return Line("".join(rows), end, number)


def _is_continued(row: str, following: str, width: int) -> bool:
    if not following or not width - 1 <= len(row) <= width or len(following) > width:
        return False
    if following.strip() == "'" and _OPEN_TOKEN.search(row) and len(row) < width:
        return False
    return not _starts_line(row, following)


def _starts_line(row: str, following: str) -> bool:
    if following.startswith(("{", "data:")) and row.endswith((":", ",", "[", " ", '"')):
        return False
    if following.startswith("n_past") and row.endswith((",", " ", "_")):
        return False
    return following.startswith("```") or opens_message(following)


def _wrap_width(texts: list[str], before: int) -> int:
    """Find the column at which these rows were wrapped, or 0 if they were not."""
    # Prose may be wider than the terminal, but no row that starts a line of the log is.
    longest = sorted(texts, key=len, reverse=True)
    width = next((len(text) for text in longest if opens_message(text)), before)
    if width < before and sum(len(text) == before for text in texts) > 1:
        return before
    if width not in _WIDTHS:
        return 0
    full = [(row, following) for row, following in pairwise(texts) if len(row) == width]
    broken = [
        row
        for row, following in full
        if _is_continued(row, following, width)
        and not (following.strip() == "'" and row[-1] == "'")
    ]
    unclosed = any(
        row.count("[") + row.count("{") > row.count("]") + row.count("}") for row in broken
    )
    return width if unclosed or len(broken) > max(1, len(full) // 2) or width == before else 0


def _unpad(texts: list[str]) -> list[str]:
    """Remove the spaces that fill a copied row from the edge of its pane to that of the window."""
    gaps = Counter(
        gap.span()
        for text in texts
        if _PAD in text and opens_message(text)
        for gap in _SPLIT_WORD.finditer(text, 60, _WIDTHS.stop)
    )
    # A real space beside the padding makes the gap look a little wider than it is.
    seen = [gap for gap, count in gaps.most_common(16) if count > 1]
    paddings = sorted(gap for gap in seen if not any(_just_inside(other, gap) for other in seen))
    if not paddings:
        return texts
    return [_without_padding(text, paddings) if _PAD in text else text for text in texts]


def _just_inside(inner: tuple[int, int], outer: tuple[int, int]) -> bool:
    return inner != outer and 0 <= inner[0] - outer[0] <= 4 and 0 <= outer[1] - inner[1] <= 4


def _without_padding(text: str, paddings: list[tuple[int, int]]) -> str:
    for pane, window in paddings:
        starts = range(0, len(text), window)
        if not any(text[start + pane : start + window].strip(" ") for start in starts):
            return "".join(text[start : start + pane] for start in starts)
    return text
