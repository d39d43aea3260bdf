"""A conversation turn by turn, and what changed in a prompt since the turn before."""

from collections.abc import Iterator
from itertools import accumulate, pairwise

from npast.analysis.changes import Change, Changes
from npast.analysis.edits import Passage
from npast.record import Generation
from npast.store import ConversationTurns, Summary
from npast.store.turn_rows import TurnRow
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
    yield from screen.flow(map(screen.cell, _figures(found)), gap=" · ")
    yield ""
    longest = max(sum(_phases(turn)) for turn in found.turns)
    by_id = {turn.id: turn for turn in found.turns}
    rows = [_row(screen, by_id[row.id], row, longest) for row in found.rows]
    optional = ["out", "first-token"]
    if all(turn.outcome == "ok" for turn in found.turns):
        optional.insert(0, "outcome")
    yield from table(screen, rows, optional, ["in", "cached"])
    key = [f"{mark} {name}" for name, mark in _PHASES.items()]
    key += ["↻ a retry"] * any(turn.retries for turn in found.turns)
    key += ["› a sub-agent or side request"] * any(row.depth for row in found.rows)
    key += ["← the turn that it continues"] * any(row.after for row in found.rows)
    yield from screen.flow((screen.cell(one, "dim") for one in key), gap="  ")
    for row in found.rows:
        if compaction := row.compaction:
            sizes = compaction.from_tokens, compaction.to_tokens
            size = " from {:,} tokens to {:,},".format(*sizes) if all(sizes) else ""
            cost = words.duration(compaction.cost_ms)
            yield from screen.paragraph(
                f"{words.short_id(row.id)} compacted the history{size} which cost {cost}."
            )


def turn_page(screen: Screen, generation: Generation) -> Iterator[str]:
    name = f"Turn {generation.turn}" if generation.turn else (generation.purpose or "turn").title()
    yield screen.rule(f"{name} · {results.title(generation)}")
    yield from results.result(screen, generation)
    yield from results.problems(screen, generation)


def changes_page(screen: Screen, found: Changes) -> Iterator[str]:
    yield f"{screen.paint('Since the turn before', 'bold')} ({words.short_id(found.previous_id)})"
    for change in found.changes:
        yield f"  {screen.paint(_heading(change), 'dim' if change.what == 'kept' else '')}"
        painted = (
            screen.paint(form.format(_spelled(passage, change)), style)
            for passage in change.passages
            for form, style in [_PASSAGES[passage.mark]]
        )
        if text := "".join(painted):
            yield f"    {text}"
    if found.left_out:
        yield f"  and {found.left_out:,} more"


def _spelled(passage: Passage, change: Change) -> str:
    blank = change.what == "edited" and passage.mark != "same" and passage.text.isspace()
    return words.escape(passage.text.replace(" ", "·") if blank else passage.text)


def _heading(change: Change) -> str:
    several = words.count(change.segments, "segment") if change.segments > 1 else None
    size = None if change.tokens is None else words.count(change.tokens, "token")
    what = "new or changed" if change.what == "unknown" else change.what
    return f"{what}: " + ", ".join(filter(None, (several or change.kind or "the prompt", size)))


def _figures(found: ConversationTurns) -> Iterator[str]:
    totals = found.totals
    yield words.count(totals.turns, "turn")
    if began := words.moment(totals.start_ns):
        yield f"from {began}"
    if totals.duration_ms is not None:
        yield f"{words.duration(totals.duration_ms)} in the engine"
    if in_tools := sum(row.between_ms or 0 for row in found.rows if row.between == "tools"):
        yield f"{words.duration(in_tools)} in tools"
    if totals.cache_reuse is not None:
        yield f"{words.percent(totals.cache_reuse)} of prompt tokens cached"
    if totals.output_tokens is not None:
        yield f"{words.count(totals.output_tokens, 'token')} out"


def _row(screen: Screen, turn: Summary, place: TurnRow, longest: float) -> dict[str, TableCell]:
    row = generation_row(screen, turn)
    label = "↻" * bool(turn.retries) + (place.label or turn.purpose or "")
    label += f"←{place.after}" if place.after and not turn.retries else ""
    return {
        "turn": TableCell("› " * place.depth + label),
        "before": TableCell(
            words.duration(place.between_ms) if place.between_ms else "", number=True
        ),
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
