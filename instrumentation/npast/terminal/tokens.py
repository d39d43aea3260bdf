"""The prompt as pieces, and the table with a line for each token."""

from collections.abc import Iterator, Sequence

from npast.analysis.annotations import place_in_top
from npast.record import Alternative, Generation, Piece, Prompt, Shift, Token
from npast.terminal import words
from npast.terminal.screen import SPECIAL, WARNING, Cell, Screen, clip, columns, shade

_LABEL_COLUMNS = 14
_OTHER_COLUMNS = 17
_BAR_COLUMNS = 5
_BAR_FROM_WIDTH = 100
_ALIGNED_FROM_WIDTH = 128
# Of a long prompt, a live view shows this many pieces from each end.
_FIRST_PIECES, _LAST_PIECES = 128, 384
_CACHED_PIECES = 64  # A cached start that is longer than this is left out.


def prompt_heading(screen: Screen, prompt: Prompt) -> str:
    facts = []
    if prompt.count is not None:
        facts.append(words.count(prompt.count, "token"))
    if prompt.cached:
        facts.append(f"the first {prompt.cached:,} from the cache")
    if prompt.processed not in (None, prompt.cached):
        facts.append(f"processed up to {prompt.processed:,}")
    if prompt.original_count not in (None, prompt.count):
        facts.append(f"{prompt.original_count:,} as sent")
    return f"{screen.paint('Prompt', 'bold')}  {', '.join(facts) or 'length unknown'}"


def prompt_pieces(screen: Screen, prompt: Prompt, whole: bool) -> Iterator[str]:
    """Show each piece with its id, the cached ones dim. Unless `whole`, shorten a long prompt."""
    pieces, cached = prompt.tokens, prompt.cached or 0
    # An agent sends its history again with each turn.
    first = 0 if whole or cached <= _CACHED_PIECES else min(cached, len(pieces))
    hidden = range(0) if whole else range(first + _FIRST_PIECES, len(pieces) - _LAST_PIECES)

    def cells(start: int, stop: int) -> Iterator[Cell]:
        for index in range(start, stop):
            yield _piece_cell(screen, pieces[index], index < cached)

    if first:
        yield screen.paint(f"  … {first:,} cached …", "dim")
    if len(hidden) > _FIRST_PIECES:
        yield from screen.flow(cells(first, hidden.start))
        yield screen.paint(f"  … {len(hidden):,} more; `npast show --tokens` prints all …", "dim")
        yield from screen.flow(cells(hidden.stop, len(pieces)))
    else:
        yield from screen.flow(cells(first, len(pieces)))


def _piece_cell(screen: Screen, piece: Piece, cached: bool) -> Cell:
    name = words.label(piece) or "?"
    id = "" if piece.id is None or piece.text is None else f" {piece.id}"
    style = f"{'dim' if cached else 'bold'} {SPECIAL if piece.special else ''}"
    return screen.paint(name, style) + screen.paint(id, "dim"), columns(name) + len(id)


class TokenTable:
    """The chosen tokens stand in one column, so that the answer reads downwards."""

    def __init__(self, screen: Screen, generation: Generation) -> None:
        self._screen = screen
        self._content = not generation.redacted
        self._sampler = generation.prob_kind == "sampler"
        self._bars = screen.coloured and screen.width >= _BAR_FROM_WIDTH
        self._aligned = self._content and (
            not screen.is_terminal or screen.width >= _ALIGNED_FROM_WIDTH
        )

    def heading(self) -> str:
        chosen = f"{'id':>7}   {'chosen':<{_LABEL_COLUMNS}}" if self._content else "   "
        bar = " " * (_BAR_COLUMNS + 1) * self._bars
        others = "alternatives" + " (after sampling)" * self._sampler
        heading = f"{'#':>5} n_past{chosen}  prob{bar} rank  {others}"
        return self._screen.paint(clip(heading, self._screen.width), "dim")

    def line(self, token: Token) -> str:
        paint = self._screen.paint
        place = f"{token.index:>5} {_known(token.n_past):>6}"
        if self._content:
            place += f" {_known(token.id):>6}"
        if token.missing:
            return paint(f"{place}   not revealed by the source", "dim")

        name = words.label(token) if self._content else ""
        pad = " " * (_LABEL_COLUMNS - columns(name)) if self._content else ""
        line = f"{paint(place, 'dim')} ▸ {paint(name, SPECIAL if token.special else 'bold')}{pad}"
        if token.non_finite:
            return f"{line} {paint('its logits are not finite', WARNING)}"

        chosen = place_in_top(token)
        rank = token.rank or (None if chosen is None else chosen + 1)
        shown_rank = "" if rank in (None, 1) else f"#{rank}"
        prob = words.percent(token.prob)
        line += paint(f"{prob:>6}", shade(token.prob))
        if self._bars:
            line += " " + paint(_bar(token.prob), "dim")
        line += f" {shown_rank:>4}  "
        used = len(place) + columns(name) + len(pad) + max(len(shown_rank), 4) + 12
        room = self._screen.width - used - (_BAR_COLUMNS + 1) * self._bars
        others = [other for index, other in enumerate(token.top) if index != chosen]
        return (line + self._others(others, room)).rstrip()

    def shift(self, shift: Shift) -> str:
        text = "context shift"
        if shift.discarded is not None:
            text += f": {words.count(shift.discarded, 'token')} discarded"
        if shift.kept is not None:
            text += f", the first {shift.kept:,} kept"
        return self._screen.paint(f"{'↺':>5} {text}", WARNING)

    def _others(self, others: Sequence[Alternative], room: int) -> str:
        screen, text = self._screen, ""
        for index, other in enumerate(others):
            cell = f"{words.percent(other.prob):>5} {words.label(other)}".rstrip()
            width = columns(cell)
            left = len(others) - index
            if screen.is_terminal and width + (5 if left > 1 else 0) > room:
                return text + screen.paint(f"+{left}", "dim") if room >= 3 else text
            pad = max(_OTHER_COLUMNS * self._aligned - width, 0) + 2
            text += screen.paint(cell, "dim" if other.prob < 0.05 else "") + " " * pad
            room -= width + pad
        return text


def _known(number: int | None) -> str:
    return "" if number is None else str(number)


def _bar(prob: float | None) -> str:
    halves = round(prob * 2 * _BAR_COLUMNS) if prob and 0 < prob <= 1 else 0
    return ("━" * (halves // 2) + "╸" * (halves % 2)).ljust(_BAR_COLUMNS)
