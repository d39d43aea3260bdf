"""Styled lines for one stream.

rich decides whether and how the stream shows colour. Its renderables are too slow to build for each
token, so lines are plain strings with the styles already applied.
"""

import functools
from collections.abc import Iterable, Iterator

from rich.cells import cell_len, chop_cells, set_cell_size
from rich.console import COLOR_SYSTEMS, Console
from rich.style import Style

# The least probability of each shade. They darken steadily and set both colours, so they read
# without colour vision and on any background.
SHADES = (
    (0.8, ""),
    (0.5, "color(16) on color(230)"),
    (0.2, "color(16) on color(222)"),
    (0.05, "color(16) on color(209)"),
    (0.0, "color(231) on color(125)"),
)
OUTCOME_STYLES = {"ok": "", "running": "cyan", "rejected": "red"}
OUTCOME_STYLES |= {"error": "bold red", "failed": "bold red"}
SPECIAL = "cyan"
WARNING = "bold yellow"

Cell = tuple[str, int]  # Painted text, and the columns that it takes.


def shade(prob: float | None) -> str:
    return "" if prob is None else next((style for least, style in SHADES if prob >= least), "")


def columns(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def clip(text: str, width: int) -> str:
    return text if columns(text) <= width else set_cell_size(text, max(width - 1, 0)) + "…"


class Screen:
    """Knows the stream's width and colours. Piped output has no styles, and is not cut to fit."""

    def __init__(self, console: Console | None = None) -> None:
        self._console = console = console or Console()
        self.is_terminal = console.is_terminal
        colours = None if console.no_color or console.legacy_windows else console.color_system
        self._colours = COLOR_SYSTEMS.get(colours or "")
        self.coloured = self._colours is not None
        self._escape_codes = functools.cache(self._codes)
        self.measure()

    def measure(self) -> None:
        """Notice a window that was resized."""
        self.width = max(self._console.width, 40) if self.is_terminal else 100

    def paint(self, text: str, style: str) -> str:
        if not (style and text and self.coloured):
            return text
        before, after = self._escape_codes(style)
        return before + text + after

    def cell(self, text: str, style: str = "") -> Cell:
        return self.paint(text, style), columns(text)

    def rule(self, title: str) -> str:
        rest = "─" * max(self.width - columns(title) - 4, 2)
        return f"{self.paint('──', 'dim')} {self.paint(title, 'bold')} {self.paint(rest, 'dim')}"

    def flow(
        self, cells: Iterable[Cell], gap: str = "  ", first: str = "  ", rest: str = "  "
    ) -> Iterator[str]:
        """Fill lines with cells, each kept whole. `first` must be as wide as `rest`."""
        line, used, start = "", len(rest), first
        for text, width in cells:
            if line and used + len(gap) + width > self.width:
                yield start + line
                line, used, start = "", len(rest), rest
            used += width + len(gap) * bool(line)
            line += gap + text if line else text
        if line:
            yield start + line

    def paragraph(
        self, text: str, style: str = "", first: str = "  ", rest: str = "  "
    ) -> Iterator[str]:
        """Wrap escaped prose. Piped, it stays on one line, for grep."""
        if not self.is_terminal:
            return iter([first + self.paint(text, style)])
        room = self.width - len(rest)
        words = (part for word in text.split() for part in chop_cells(word, room))
        return self.flow((self.cell(word, style) for word in words), " ", first, rest)

    def _codes(self, style: str) -> tuple[str, str]:
        # A new object, since a parsed style is shared and keeps the codes of its first stream.
        parsed = Style.parse(style)
        fresh = Style(
            color=parsed.color,
            bgcolor=parsed.bgcolor,
            bold=parsed.bold,
            dim=parsed.dim,
            reverse=parsed.reverse,
        )
        before, _, after = fresh.render("|", color_system=self._colours).partition("|")
        return before, after
