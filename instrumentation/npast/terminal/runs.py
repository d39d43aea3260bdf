"""Runs of an engine: a line for each, a table, and one in full."""

import shlex
from collections.abc import Iterator, Sequence

from npast.analysis.run_changes import changes_since, placement
from npast.record import Run
from npast.terminal import results, words
from npast.terminal.screen import OUTCOME_STYLES, WARNING, Screen
from npast.terminal.table import TableCell, table


def ending(run: Run) -> str:
    crash = run.crash
    how = crash and (crash.signal or (crash.exit_code and f"exit code {crash.exit_code}"))
    said = "no end seen" if run.outcome == "unknown" else run.outcome
    return f"{said} ({words.escape(how)})" if how else said


def set_up(run: Run) -> list[str]:
    """Give the few facts that say most about how it was started."""
    runtime = run.runtime
    of_all = f" of {runtime.n_layers}" if runtime.n_layers else ""
    facts = (
        " ".join(filter(None, (run.engine, runtime.version))),
        run.model,
        runtime.n_ctx and f"context {runtime.n_ctx}",
        runtime.n_slots and words.count(runtime.n_slots, "slot"),
        runtime.gpu_layers is not None
        and _loaded(run)
        and f"{runtime.gpu_layers}{of_all} layers on a GPU",
        run.load_ms and f"loaded in {words.duration(run.load_ms)}",
    )
    return [words.escape(fact) for fact in facts if fact]


def _loaded(run: Run) -> bool:
    return not (run.crash and run.crash.loading)


def run_line(screen: Screen, run: Run) -> str:
    parts = (
        screen.paint(words.moment(run.end_ns or run.start_ns, "%H:%M:%S"), "dim"),
        screen.paint(f"run {words.short_id(run.id)}", "bold"),
        *set_up(run),
        screen.paint(ending(run), OUTCOME_STYLES.get(run.outcome, "")),
    )
    return "  ".join(filter(None, parts))


def run_summary(screen: Screen, run: Run) -> Iterator[str]:
    yield run_line(screen, run)
    for finding in run.findings:
        yield from results.finding_lines(screen, finding)


def run_listing(screen: Screen, runs: Sequence[Run]) -> Iterator[str]:
    return table(
        screen, [_row(screen, run) for run in runs], ["lasted"], ["load", "context", "time"]
    )


def _row(screen: Screen, run: Run) -> dict[str, TableCell]:
    pattern = "%m-%d %H:%M" if screen.is_terminal else "%Y-%m-%d %H:%M:%S"
    lasted_ms = run.start_ns and run.end_ns and (run.end_ns - run.start_ns) / 1e6
    layers = run.runtime.gpu_layers if _loaded(run) else None
    return {
        "run": TableCell(words.short_id(run.id), "bold"),
        "time": TableCell(words.moment(run.start_ns, pattern), "dim"),
        "model": TableCell(words.escape(run.model or "")),
        "context": TableCell(str(run.runtime.n_ctx or ""), number=True),
        "gpu-layers": TableCell("" if layers is None else str(layers), number=True),
        "load": TableCell(words.duration(run.load_ms) if run.load_ms else "", number=True),
        "lasted": TableCell(words.duration(lasted_ms) if lasted_ms else "", number=True),
        "outcome": TableCell(ending(run), OUTCOME_STYLES.get(run.outcome, "")),
        "findings": TableCell(words.escape(",".join(one.code for one in run.findings)), WARNING),
        "command": TableCell(words.escape(shlex.join(run.command))),
    }


def run_page(screen: Screen, run: Run, earlier: Run | None) -> Iterator[str]:
    """`earlier` is the same model's run before it."""
    title = (
        "run " + words.short_id(run.id),
        words.escape(run.model or ""),
        words.moment(run.start_ns),
    )
    yield screen.rule(" · ".join(filter(None, title)))
    rows = {
        "Engine": set_up(run),
        "Command": [shlex.join(run.command)] if run.command else [],
        "Under": [shlex.join(run.launcher_command)] if run.launcher_command else [],
        "With": [f"{name}={shlex.quote(value)}" for name, value in run.variables.items()],
        "Memory": [f"{name} {size}" for name, size in placement(run).items()],
        "End": list(filter(None, (ending(run), words.moment(run.end_ns)))),
    }
    for heading, facts in rows.items():
        yield from results.row(screen, heading, (screen.cell(words.escape(f)) for f in facts))
    for finding in run.findings:
        yield from results.finding_lines(screen, finding)
    if earlier:
        changes = changes_since(earlier, run)
        since = f"Since run {words.short_id(earlier.id)} of this model"
        yield from ("", screen.paint(since, "bold") + ("" if changes else ", nothing has changed."))
        for name, before, now in changes:
            yield words.escape(f"  {name}: {before or 'none'} → {now or 'none'}")
