"""The result of a trial, side by side."""

from collections.abc import Callable, Iterator

from npast.analysis.findings.remedies import byte_size
from npast.experiments.trial.figures import Trial
from npast.record import TIME_PARTS
from npast.terminal import words
from npast.terminal.experiments import drift_lines
from npast.terminal.screen import Screen

_ROWS: dict[str, tuple[str, Callable[[float], str]]] = {
    "busy_ms": ("engine busy", words.duration),
    "first_token_ms": ("mean first token", words.duration),
    "worst_stall_ms": ("worst stall", words.duration),
    "tokens_again": ("tokens processed again", "{:,.0f}".format),
    "output_tokens": ("tokens written", "{:,.0f}".format),
    "peak_bytes": ("peak memory", lambda size: byte_size(int(size))),
    "gpu_bytes": ("buffers on GPUs", lambda size: byte_size(int(size))),
}


def trial_page(screen: Screen, trial: Trial) -> Iterator[str]:
    sides, (low, high) = (trial.baseline, trial.candidate), trial.interval
    said = f"{trial.verdict}: the candidate takes {trial.ratio:.2f} of the time"
    yield from screen.paragraph(
        f"{said} ({low:.2f} to {high:.2f}, from {trial.rounds} rounds).", "bold", "", ""
    )
    yield screen.paint(_row("", "baseline", "candidate"), "dim")
    yield _row("total time", *(words.duration(side.total_ms) for side in sides))
    for part in TIME_PARTS:
        times = [side.time_spent.get(part, 0) for side in sides]
        if max(times) >= 0.005 * trial.baseline.total_ms:
            yield _row(f"  {part}", *map(words.duration, times))
    for name, (label, form) in _ROWS.items():
        values = [getattr(side, name) for side in sides]
        if values != [None, None]:
            yield _row(label, *("" if value is None else form(value) for value in values))
    yield f"{trial.answers_changed or 'None'} of {words.count(trial.requests, 'answer')} changed."
    if trial.drift and trial.drift.tokens:
        yield from drift_lines(trial.drift, with_ids=True)


def _row(label: str, baseline: str, candidate: str) -> str:
    return f"  {label:<24}{baseline:>10}{candidate:>11}"
