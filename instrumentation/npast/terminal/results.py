"""How a generation went: its figures, its findings, and what its source could not see."""

from collections.abc import Iterable, Iterator

from npast.analysis.causes_found import CauseFound
from npast.record import Finding, Generation
from npast.terminal import account, words
from npast.terminal.screen import OUTCOME_STYLES, WARNING, Cell, Screen


def title(generation: Generation) -> str:
    parts = (
        words.short_id(generation.id),
        words.escape(generation.model or ""),
        words.escape(generation.route or generation.operation or ""),
        words.moment(generation.start_ns),
    )
    return " · ".join(filter(None, parts))


def outcome(screen: Screen, generation: Generation) -> str:
    return screen.paint(words.ending(generation), OUTCOME_STYLES.get(generation.outcome, "yellow"))


def summary(screen: Screen, generation: Generation) -> str:
    """Sum a generation up on one line."""
    prompt, speed = generation.prompt, generation.tokens_per_second
    asked = "" if prompt.count is None else f"{prompt.count:,} in"
    known = {"cached": prompt.cached or None, "processed": prompt.processed}
    of_those = ", ".join(f"{n:,} {name}" for name, n in known.items() if n is not None)
    parts = (
        screen.paint(words.moment(generation.start_ns, "%H:%M:%S"), "dim"),
        screen.paint(words.short_id(generation.id), "bold"),
        words.escape(generation.model or ""),
        asked + (f" ({of_those})" if asked and of_those else ""),
        "" if generation.token_count is None else f"{generation.token_count:,} out",
        f"{speed:,.1f} tokens/s" if speed else "",
        outcome(screen, generation),
        screen.paint(account.largest_parts(generation), "dim"),
        screen.paint(account.drafts(generation), "dim"),
    )
    return "  ".join(filter(None, parts))


def result(screen: Screen, generation: Generation) -> Iterator[str]:
    """Show how it ended, its speed, and where the time went."""
    facts = [] if generation.token_count is None else [words.count(generation.token_count, "token")]
    if progress := words.progress(generation.prompt):
        facts.append(progress)
    if missing := generation.missing:
        facts.append(f"{missing:,} not revealed")
    if speed := generation.tokens_per_second:
        facts.append(f"{speed:,.1f} tokens/s")
    if drafts := account.drafts(generation):
        facts.append(drafts)
    parts = account.all_parts(generation)
    if not parts:
        timings = generation.timings
        phases = {"load": timings.load_ms, "queue": timings.queue_ms}
        phases |= {"prompt": timings.prompt_ms, "predict": timings.predict_ms}
        facts += [f"{name} {words.duration(ms)}" for name, ms in phases.items() if ms and ms >= 0.5]
    ending = outcome(screen, generation), len(words.ending(generation))
    yield from row(screen, "Result", [ending, *map(screen.cell, facts)])
    yield from row(screen, "Time", map(screen.cell, parts))
    yield from row(screen, "Step", map(screen.cell, account.steps(generation)))


def row(screen: Screen, heading: str, cells: Iterable[Cell]) -> Iterator[str]:
    first = screen.paint(heading, "bold") + " " * (8 - len(heading))
    return screen.flow(cells, gap=" · ", first=first, rest=" " * 8)


def problems(screen: Screen, generation: Generation) -> Iterator[str]:
    if generation.error and generation.error.message:
        yield from screen.paragraph(words.escape(generation.error.message), "red")
    for finding in generation.findings:
        yield from finding_lines(screen, finding)


def notes(screen: Screen, generation: Generation) -> Iterator[str]:
    for note in generation.notes:
        yield from screen.paragraph(words.escape(note), "dim", "  Note: ", " " * 8)


def cause_lines(screen: Screen, cause: CauseFound) -> Iterator[str]:
    noun = "run" if cause.is_of_run else "request"
    more = f" and {cause.count - 1:,} more" if cause.count > 1 else ""
    return finding_lines(screen, cause.finding, f", in {noun} {words.short_id(cause.id)}{more}")


def finding_lines(screen: Screen, finding: Finding, whose: str = "") -> Iterator[str]:
    where = "" if finding.token_index is None else f" at token {finding.token_index}"
    if finding.cause:
        where += f", probably from {words.escape(finding.cause)}"
    if finding.code == "engine_failed" and finding.reason:
        where += f" ({words.escape(finding.reason)})"
    yield f"  {screen.paint('! ' + words.escape(finding.code), WARNING)}{where}{whose}"
    indent = " " * 4
    yield from screen.paragraph(words.escape(finding.message), "", indent, indent)
    if finding.excerpt:
        yield indent + screen.paint(f'"{words.escape(finding.excerpt)}"', "dim")
    for line in finding.lines:
        yield indent + screen.paint(f"> {words.escape(line)}", "dim")
    fix = indent + screen.paint("Fix:", "bold") + " "
    yield from screen.paragraph(words.escape(finding.remedy), "", fix, " " * 9)
