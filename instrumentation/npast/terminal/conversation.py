"""A conversation turn by turn, and what changed in a prompt since the turn before."""

from collections.abc import Iterator
from itertools import accumulate, pairwise

from npast.analysis.changes import Change, Changes
from npast.record import Generation
from npast.store import Conversation, ConversationTurns, Summary
from npast.terminal import results, words
from npast.terminal.listing import generation_row
from npast.terminal.screen import Screen
from npast.terminal.table import TableCell, table

_BAR_COLUMNS = 16
_PHASES = {"load or queue": "░", "prompt": "█", "answer": "▒"}
_SHOWN = ("id", "in", "cached", "out", "first-token", "duration")
# The brackets are those of `git diff --word-diff`, so that piped output says the same.
_PASSAGES = {"same": ("{}", "dim"), "removed": ("[-{}-]", "red"), "added": ("{{+{}+}}", "green")}


def conversation_page(screen: Screen, found: ConversationTurns) -> Iterator[str]:
    totals = found.totals
    title = (words.short_id(totals.conversation), totals.client, totals.model)
    yield screen.rule(words.escape(" · ".join(filter(None, title))))
    yield from screen.flow(map(screen.cell, _figures(totals)), gap=" · ")
    yield ""
    longest = max(sum(_phases(turn)) for turn in found.turns)
    rows = [_row(screen, turn, longest) for turn in found.turns]
    optional = ["out", "first-token"]
    if all(turn.outcome == "ok" for turn in found.turns):
        optional.insert(0, "outcome")
    yield from table(screen, rows, optional, ["in", "cached"])
    key = [f"{mark} {name}" for name, mark in _PHASES.items()]
    key += ["↻ a retry"] * any(turn.retries for turn in found.turns)
    yield screen.paint("  ".join(key), "dim")


def turn_page(screen: Screen, generation: Generation) -> Iterator[str]:
    yield screen.rule(f"Turn {generation.turn or '?'} · {results.title(generation)}")
    yield from results.result(screen, generation)
    yield from results.problems(screen, generation)


def changes_page(screen: Screen, found: Changes) -> Iterator[str]:
    yield f"{screen.paint('Since the turn before', 'bold')} ({words.short_id(found.previous_id)})"
    for change in found.changes:
        yield f"  {screen.paint(_heading(change), 'dim' if change.what == 'kept' else '')}"
        painted = (
            screen.paint(form.format(words.escape(passage.text)), style)
            for passage in change.passages
            for form, style in [_PASSAGES[passage.mark]]
        )
        if text := "".join(painted):
            yield f"    {text}"
    if found.left_out:
        yield f"  and {found.left_out:,} more"


def _heading(change: Change) -> str:
    several = words.count(change.segments, "segment") if change.segments > 1 else None
    size = None if change.tokens is None else words.count(change.tokens, "token")
    what = "new or changed" if change.what == "unknown" else change.what
    return f"{what}: " + ", ".join(filter(None, (several or change.kind or "the prompt", size)))


def _figures(totals: Conversation) -> Iterator[str]:
    yield words.count(totals.turns, "turn")
    if began := words.moment(totals.start_ns):
        yield f"from {began}"
    if totals.duration_ms is not None:
        yield f"{words.duration(totals.duration_ms)} in the engine"
    if totals.cache_reuse is not None:
        yield f"{words.percent(totals.cache_reuse)} of prompt tokens cached"
    if totals.output_tokens is not None:
        yield f"{words.count(totals.output_tokens, 'token')} out"


def _row(screen: Screen, turn: Summary, longest: float) -> dict[str, TableCell]:
    row = generation_row(screen, turn)
    return {
        "turn": TableCell(f"{'↻' * bool(turn.retries)}{turn.turn or ''}", number=True),
        **{name: row[name] for name in _SHOWN},
        "time spent": TableCell(_bar(turn, longest)),
        **{name: row[name] for name in ("outcome", "findings", "prompt")},
    }


def _phases(turn: Summary) -> tuple[float, ...]:
    waiting = (turn.load_ms or 0) + (turn.queue_ms or 0)
    return tuple(max(ms or 0, 0) for ms in (waiting, turn.prompt_ms, turn.predict_ms))


def _bar(turn: Summary, longest: float) -> str:
    if not longest:
        return ""
    ends = (round(ms / longest * _BAR_COLUMNS) for ms in accumulate(_phases(turn), initial=0.0))
    lengths = (end - start for start, end in pairwise(ends))
    return "".join(mark * length for mark, length in zip(_PHASES.values(), lengths, strict=True))
