"""Rows of text in columns that fit the window."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from npast.terminal.screen import Screen, clip, columns

_LEAST_LAST = 30


class Entry(NamedTuple):
    text: str
    style: str = ""
    number: bool = False  # It is set to the right.


def table(
    screen: Screen, rows: Sequence[dict[str, Entry]], spare: Sequence[str] = ()
) -> Iterator[str]:
    """Each row maps headings to escaped text, and the last column takes the room that is left.

    A terminal goes without the columns that are empty, and without as many `spare` ones as it must.
    """
    *names, last = rows[0]
    widths = {name: max(len(name), *(columns(row[name].text) for row in rows)) for name in names}

    def room() -> int:
        return screen.width - sum(widths.values()) - 2 * len(widths)

    if screen.is_terminal:
        widths = {name: widths[name] for name in names if any(row[name].text for row in rows)}
        for name in spare:
            if room() < _LEAST_LAST:
                widths.pop(name, None)
    headings = {name: Entry(name, "dim", entry.number) for name, entry in rows[0].items()}
    for row in (headings, *rows):
        cells = []
        for name, width in widths.items():
            text, style, number = row[name]
            pad, text = " " * (width - columns(text)), screen.paint(text, style)
            cells.append(pad + text if number else text + pad)
        text = clip(row[last].text, max(room(), 12)) if screen.is_terminal else row[last].text
        yield "  ".join([*cells, screen.paint(text, row[last].style)]).rstrip()
