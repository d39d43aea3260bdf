"""Rows of text in columns that fit the window."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from npast.terminal.screen import Screen, clip, columns

_LEAST_LAST = 30
_LEAST_SHARED = 40  # In less, neither a text nor its sequel could be read.
_PIPED_BEFORE_SEQUEL = 60
_BELOW = "findings"


class TableCell(NamedTuple):
    text: str
    style: str = ""
    number: bool = False  # It is set to the right.
    sequel: str = ""  # In the last column, the text is cut to leave some room for this.


def table(
    screen: Screen, rows: Sequence[dict[str, TableCell]], minor: Sequence[str], spare: Sequence[str]
) -> Iterator[str]:
    """Each row maps headings to escaped text, and the last column takes the room that is left.

    A terminal goes without the columns that are empty, without `minor` ones until the last has room
    for a sequel, and without as many `spare` ones as it must.
    Findings are long and few rows have any, so there they get a line below their row.
    """
    *names, last = rows[0]
    if screen.is_terminal and _BELOW in names:
        names.remove(_BELOW)
    widths = {name: max(len(name), *(columns(row[name].text) for row in rows)) for name in names}

    def room() -> int:
        return screen.width - sum(widths.values()) - 2 * len(widths)

    if screen.is_terminal:
        widths = {name: widths[name] for name in names if any(row[name].text for row in rows)}
        for name in (*minor, *spare):
            if room() < (_LEAST_SHARED if name in minor else _LEAST_LAST):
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
    text, sequel = entry.text, entry.sequel
    if room is None:
        return clip(text, _PIPED_BEFORE_SEQUEL) + sequel if sequel else text
    if room >= _LEAST_SHARED:
        text = clip(text, max(room * 3 // 5, room - columns(sequel)))
    return clip(text + sequel, room)
