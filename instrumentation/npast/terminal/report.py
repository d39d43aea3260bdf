"""A report in words, for the terminal, the viewer and a bug report."""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from npast.store.report import Cause, Prompts, Report
from npast.terminal import words
from npast.terminal.markdown import fenced, markdown_text
from npast.terminal.screen import Screen

_MOST_REMEDIES, _MOST_OTHERS, _MOST_AGENTS, _MOST_TOOLS = 3, 3, 2, 4  # So that it fits a screen.
_BAR_COLUMNS = 30
_LARGE_CONTEXT, _LITTLE_USED, _NEARLY_FULL = 16_384, 0.25, 0.9


class Item(NamedTuple):
    title: str
    details: tuple[str, ...] = ()
    cause: Cause | None = None
    is_code: bool = False  # Its title is to be pasted.


def headline(report: Report) -> str:
    total = sum(report.time_spent.values())
    said = f"{words.count(report.requests, 'request')} took {words.duration(total)}."
    if report.avoidable_ms and total:
        share = min(report.avoidable_ms / total, 1)
        return f"{said} {words.duration(report.avoidable_ms)} of that ({share:.0%}) was avoidable."
    is_well = not (report.remedies or report.bad_answers or report.failed_runs)
    return f"{said} npast found nothing to change." if is_well else said


def figures(report: Report) -> list[str]:
    known = report.figures
    forms = {
        "prompt_tokens_per_second": "prompts at {:,.0f} tokens/s",
        "tokens_per_second": "answers at {:,.1f} tokens/s",
        "cache_reuse": "{:.0%} cached",
        "drafts_accepted": "{:.0%} of drafts accepted",
        "context_used": "at most {:.0%} of the context used",
    }
    said = [form.format(known[name]) for name, form in forms.items() if name in known]
    used = known.get("context_used")
    if used is not None and used < _LITTLE_USED and known.get("n_ctx", 0) >= _LARGE_CONTEXT:
        said[-1] += ", so a smaller one would free memory"
    elif used is not None and _NEARLY_FULL < used < 1:
        said[-1] += ", which is near its limit"
    return said


def sections(
    report: Report, content: bool = True, whole: bool = False
) -> Iterator[tuple[str, list[Item]]]:
    """Nothing here is escaped. Without `whole`, each list is cut to its first few."""

    def cut(items: list[Item], most: int) -> list[Item]:
        more = [Item(f"and {len(items) - most} more, which --json lists")] * (len(items) > most)
        return items if whole else items[:most] + more

    left_out = [
        Item(_name(one), (f"It conflicts with a better change. {one.remedy}",), one)
        for one in report.set_aside
    ]
    left_out += [
        Item(f"{_name(one)}: the last run has its change", (), one) for one in report.applied
    ]
    found = {
        "What to change": cut(list(map(_remedy, report.remedies)), _MOST_REMEDIES),
        **_settings(report),
        "Bad answers": cut(list(map(_fault, report.bad_answers)), _MOST_OTHERS),
        "Failed runs": cut(list(map(_fault, report.failed_runs)), _MOST_OTHERS),
        "Not advised": cut(left_out, _MOST_OTHERS),
        "What the prompts are made of": cut(
            [_prompts(one, content) for one in report.prompts], _MOST_AGENTS
        ),
    }
    return ((title, items) for title, items in found.items() if items)


def _name(cause: Cause) -> str:
    reason = f" ({cause.reason})" if cause.reason else ""
    return f"{cause.code}{reason}, {words.count(cause.count, 'time')}"


def _remedy(cause: Cause) -> Item:
    costs = cause.costs if cause.costs and cause.costs not in cause.remedy else None
    saves = f"Saves {words.duration(cause.saves_ms)}" if cause.saves_ms else "Shortens pauses"
    return Item(f"{saves}: {_name(cause)}", (" ".join(filter(None, (cause.remedy, costs))),), cause)


def _fault(cause: Cause) -> Item:
    return Item(_name(cause), (cause.remedy,), cause)


def _settings(report: Report) -> dict[str, list[Item]]:
    if not (change := report.change):
        return {}
    server = [f"{name}={shlex.quote(value)}" for name, value in change.server_env.items()]
    if report.command:
        server.append(f"npast run -- {shlex.join(report.command)}")
    elif change.server_flags:
        server.append(shlex.join(change.server_flags))
    client = [
        f"export {shlex.quote(f'{name}={value}')}" for name, value in change.client_env.items()
    ]
    lines = {
        "Start the server with": [" ".join(server)] if server else [],
        "Set for the client": client,
    }
    return {title: [Item(line, is_code=True) for line in some] for title, some in lines.items()}


def _prompts(prompts: Prompts, content: bool) -> Item:
    total = sum(prompts.tokens.values())
    kinds = ", ".join(
        f"{kind} {size / total:.0%}" for kind, size in prompts.tokens.items() if 200 * size >= total
    )
    title = f"{prompts.agent or 'No client named'}: {total:,} tokens on average; {kinds}"
    if not (uncalled := prompts.uncalled):
        return Item(title)
    more = " and others" * (len(uncalled) > _MOST_TOOLS)
    names = f" ({', '.join(list(uncalled)[:_MOST_TOOLS])}{more})" * content
    took = words.duration(prompts.uncalled_ms or 0)
    cost = f"{sum(uncalled.values()):,} tokens of a prompt, and {took} in all"
    return Item(
        title, (f"Never called: {words.count(len(uncalled), 'tool')}{names}, with about {cost}.",)
    )


def _shares(report: Report) -> list[tuple[str, float, float]]:
    total = sum(report.time_spent.values())
    parts = sorted(report.time_spent.items(), key=lambda part: -part[1])
    return [(part, ms, ms / total) for part, ms in parts if ms >= 0.005 * total]


def report_page(screen: Screen, report: Report) -> Iterator[str]:
    yield from screen.paragraph(headline(report), "bold", "", "")
    for part, ms, share in _shares(report):
        bar = "█" * round(share * _BAR_COLUMNS)
        yield f"  {part:<9}{words.duration(ms):>9} {share:>4.0%}  {bar}".rstrip()
    if said := figures(report):
        yield from screen.paragraph(" · ".join(said), "dim")
    for title, items in sections(report):
        yield screen.paint(title, "bold")
        for item in items:
            example = f"; npast show {words.short_id(item.cause.example)}" if item.cause else ""
            text = words.escape(item.title + example)
            yield from [f"  {text}"] if item.is_code else screen.paragraph(text)
            for detail in item.details:
                yield from screen.paragraph(words.escape(detail), "dim", " " * 4, " " * 4)
    if report.command:
        yield "To prove the server's part on this traffic: npast trial --remedy"


def report_markdown(report: Report) -> Iterator[str]:
    """It has no text of any request."""
    yield from ("## npast report", "", headline(report), "")
    if shares := _shares(report):
        yield from ("| Part | Time | Share |", "| --- | ---: | ---: |")
        yield from (
            f"| {part} | {words.duration(ms)} | {share:.0%} |" for part, ms, share in shares
        )
        yield from ("", " · ".join(figures(report)))
    for title, items in sections(report, content=False, whole=True):
        yield from ("", f"### {title}", "")
        for item in items:
            if item.is_code:
                yield from fenced(words.escape(item.title))
            else:
                example = (f"For example: {item.cause.message}",) if item.cause else ()
                yield "- " + markdown_text(" ".join((f"{item.title}.", *item.details, *example)))
