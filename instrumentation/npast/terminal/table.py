"""Rows of text in columns that fit the window."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from npast.terminal.screen import Screen, clip, columns

_LEAST_LAST = 30  # The width that the last column needs.
_LEAST_SHARED = 40  # In less, neither a text nor its suffix could be read.
_PIPED_BEFORE_SUFFIX = 60
_BELOW = "findings"


class TableCell(NamedTuple):
    text: str
    style: str = ""
    number: bool = False  # Numbers are aligned to the right.
    suffix: str = ""  # In the last column, the text is cut to leave some room for this.


def table(
    screen: Screen,
    rows: Sequence[dict[str, TableCell]],
    optional: Sequence[str],
    spare: Sequence[str],
) -> Iterator[str]:
    """Each row maps headings to escaped text, and the last column takes the room that is left.

    A terminal leaves out empty columns, `optional` ones until the last has room for a suffix, and
    `spare` ones only if it must. There, findings get a line below their row.
    """
    *names, last = rows[0]
    if screen.is_terminal and _BELOW in names:
        names.remove(_BELOW)
    widths = {name: max(len(name), *(columns(row[name].text) for row in rows)) for name in names}

    def room() -> int:
        return screen.width - sum(widths.values()) - 2 * len(widths)

    if screen.is_terminal:
        widths = {name: widths[name] for name in names if any(row[name].text for row in rows)}
        for name in (*optional, *spare):
            if room() < (_LEAST_SHARED if name in optional else _LEAST_LAST):
                widths.pop(name, None)
    headings = {name: TableCell(name, "dim", entry.number) for name, entry in rows[0].items()}
    for row in (headings, *rows):
        cells = []
        for name, width in widths.items():
            text, style, number, _ = row[name]
            pad, text = " " * (width - columns(text)), screen.paint(text, style)
            cells.append(pad + text if number else text + pad)
        text = _fitted(row[last], max(room(), 12) if screen.is_terminal else None)
        yield "  ".join([*cells, screen.paint(text, row[last].style)]).rstrip()
        if screen.is_terminal and row is not headings and (below := row.get(_BELOW)) and below.text:
            yield from screen.paragraph(below.text, below.style, "      ! ", " " * 8)


def _fitted(entry: TableCell, room: int | None) -> str:
    text, suffix = entry.text, entry.suffix
    if room is None:
        return clip(text, _PIPED_BEFORE_SUFFIX) + suffix if suffix else text
    if room >= _LEAST_SHARED:
        text = clip(text, max(room * 3 // 5, room - columns(suffix)))
    return clip(text + suffix, room)
