"""Stored generations and conversations, one a line, as `npast list` prints them."""

from collections.abc import Iterable, Iterator, Sequence

from npast.store import Conversation, Summary
from npast.terminal import words
from npast.terminal.screen import OUTCOME_STYLES, WARNING, Screen, clip
from npast.terminal.table import TableCell, table

_NAME_COLUMNS = 20


def listing(screen: Screen, summaries: Sequence[Summary]) -> Iterator[str]:
    rows = [generation_row(screen, summary) for summary in summaries]
    optional = ["model", "tokens/s", "out"]
    if all(summary.outcome == "ok" for summary in summaries):
        optional.insert(0, "outcome")
    return table(screen, rows, optional, ["client", "time", "cached", "in"])


def conversation_listing(screen: Screen, conversations: Sequence[Conversation]) -> Iterator[str]:
    rows = [_conversation_row(screen, conversation) for conversation in conversations]
    return table(screen, rows, ["model", "out", "duration"], ["context", "client", "time"])


def generation_row(screen: Screen, summary: Summary) -> dict[str, TableCell]:
    speed = summary.tokens_per_second
    return {
        "id": TableCell(words.short_id(summary.id), "bold"),
        "time": _time(screen, summary.start_ns),
        "model": _name(screen, summary.model),
        "client": _name(screen, summary.client),
        "in": _number(summary.prompt_count),
        "cached": _number(summary.cached),
        "out": _number(summary.token_count),
        "first-token": _duration(summary.first_token_ms),
        "duration": _duration(summary.duration_ms),
        "tokens/s": TableCell(f"{speed:.1f}" if speed else "", number=True),
        "outcome": TableCell(summary.outcome, OUTCOME_STYLES.get(summary.outcome, "yellow")),
        "findings": _findings(screen, summary.findings),
        "prompt": _prompt_and_answer(summary),
    }


def _conversation_row(screen: Screen, found: Conversation) -> dict[str, TableCell]:
    codes = (f"{code}×{n}" if n > 1 else code for code, n in found.findings.items())
    return {
        "conversation": TableCell(words.short_id(found.conversation), "bold"),
        "time": _time(screen, found.latest_ns),
        "model": _name(screen, found.model),
        "client": _name(screen, found.client),
        "turns": _number(found.turns),
        "context": _number(found.longest_prompt),
        "cached": TableCell(words.percent(found.cache_reuse), number=True),
        "out": _number(found.output_tokens),
        "slowest": _duration(found.longest_duration_ms),
        "duration": _duration(found.duration_ms),
        "findings": _findings(screen, codes),
        "prompt": TableCell(words.escape(_matched(found.listed_by) or found.preview or "")),
    }


def _matched(summary: Summary) -> str | None:
    if (match := summary.match) and match.where != "id":
        return f"{match.where}: {match.before}{match.text}{match.after}"
    return None


def _prompt_and_answer(summary: Summary) -> TableCell:
    """In a tool loop it is often the answer that tells turns apart, so both are shown."""
    if matched := _matched(summary):
        return TableCell(words.escape(matched))
    answer = summary.conversation and summary.preview and summary.answer
    suffix = f" ⇒ {answer}" if answer else ""
    return TableCell(words.escape(summary.preview or ""), suffix=words.escape(suffix))


def _time(screen: Screen, time_ns: int | None) -> TableCell:
    pattern = "%m-%d %H:%M" if screen.is_terminal else "%Y-%m-%d %H:%M:%S"
    return TableCell(words.moment(time_ns, pattern), "dim")


def _name(screen: Screen, name: str | None) -> TableCell:
    text = words.escape(name or "")
    return TableCell(clip(text, _NAME_COLUMNS) if screen.is_terminal else text)


def _findings(screen: Screen, codes: Iterable[str]) -> TableCell:
    return TableCell(words.escape((", " if screen.is_terminal else ",").join(codes)), WARNING)


def _number(value: int | None) -> TableCell:
    return TableCell("" if value is None else str(value), number=True)


def _duration(milliseconds: float | None) -> TableCell:
    return TableCell("" if milliseconds is None else words.duration(milliseconds), number=True)
