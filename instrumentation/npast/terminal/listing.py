"""Stored generations, one a line, as `npast list` prints them."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from npast.terminal import words
from npast.terminal.screen import OUTCOME_STYLES, WARNING, Screen, clip, columns

if TYPE_CHECKING:
    from npast.store import Summary

_HEADINGS = ("id", "time", "model", "in", "out", "tokens/s", "outcome", "findings", "prompt")
_NUMBERS = ("in", "out", "tokens/s")
_MODEL_COLUMNS, _FINDINGS_COLUMNS = 20, 31


def listing(screen: Screen, summaries: Sequence["Summary"]) -> Iterator[str]:
    rows = [_row(summary, screen.is_terminal) for summary in summaries]
    widths = [max(map(columns, column)) for column in zip(_HEADINGS, *rows, strict=True)]
    yield screen.paint(_line(screen, _HEADINGS, widths, {}), "dim")
    for summary, row in zip(summaries, rows, strict=True):
        outcome = OUTCOME_STYLES.get(summary.outcome, "yellow")
        styles = {"id": "bold", "time": "dim", "outcome": outcome, "findings": WARNING}
        yield _line(screen, row, widths, styles)


def _row(summary: "Summary", narrow: bool) -> tuple[str, ...]:
    model, findings = words.escape(summary.model or ""), words.escape(",".join(summary.findings))
    speed = summary.tokens_per_second
    return (
        words.short_id(summary.id),
        words.moment(summary.start_ns, "%m-%d %H:%M" if narrow else "%Y-%m-%d %H:%M:%S"),
        clip(model, _MODEL_COLUMNS) if narrow else model,
        "" if summary.prompt_count is None else str(summary.prompt_count),
        str(summary.token_count) if summary.token_count or summary.capture != "log" else "",
        f"{speed:.1f}" if speed else "",
        summary.outcome,
        clip(findings, _FINDINGS_COLUMNS) if narrow else findings,
        words.escape(_text(summary)),
    )


def _text(summary: "Summary") -> str:
    if (match := summary.match) and match.where != "id":
        return f"{match.where}: {match.before}{match.text}{match.after}"
    return summary.preview or ""


def _line(screen: Screen, row: Sequence[str], widths: list[int], styles: dict[str, str]) -> str:
    cells = []
    for name, text, width in zip(_HEADINGS[:-1], row, widths, strict=False):
        pad, text = " " * (width - columns(text)), screen.paint(text, styles.get(name, ""))
        cells.append(pad + text if name in _NUMBERS else text + pad)
    room = max(screen.width - sum(widths[:-1]) - 2 * len(cells), 24)
    return "  ".join([*cells, clip(row[-1], room) if screen.is_terminal else row[-1]]).rstrip()
