"""What the rounds of a trial show."""

import math
from collections import Counter
from statistics import fmean, median, stdev
from typing import Literal

from msgspec import Struct

from npast.analysis.drift import Drift
from npast.experiments.trial.playing import Played
from npast.experiments.trial.traffic import busy_seconds, span
from npast.record import TIME_PARTS, Generation, Run, TimePart
from npast.record.run import HOST

Verdict = Literal["faster", "slower", "same"]

# Student's t for 99%, by degrees of freedom from 2. More rounds use the last, which errs wide.
_T = (9.925, 5.841, 4.604, 4.032, 3.707, 3.499, 3.355, 3.25)
_LEAST_CHANGE = 0.02  # Rounds that happen to agree closely must not make a verdict of a trifle.


class Figures(Struct, kw_only=True, omit_defaults=True):
    """One side's figures for one round, or their medians."""

    total_ms: float  # The sum of the requests' durations.
    busy_ms: float  # In which any request ran.
    first_token_ms: float | None = None  # The mean.
    worst_stall_ms: float | None = None  # The longest time between two tokens of an answer.
    tokens_again: float  # Prompt tokens that the turn before had processed already.
    output_tokens: float
    peak_bytes: float | None = None
    gpu_bytes: float | None = None  # Its buffers, as the engine gives them.
    time_spent: dict[TimePart, float]


class Trial(Struct, kw_only=True, omit_defaults=True):
    verdict: Verdict
    ratio: float  # Of the candidate's total time to the baseline's.
    interval: tuple[float, float]
    baseline: Figures
    candidate: Figures
    rounds: int
    requests: int
    answers_changed: int  # Between the two sides, in the first round.
    drift: Drift | None = None  # From the baseline's probabilities to the candidate's.


def measure(
    records: dict[str, Generation],
    played: dict[str, Played],
    run: Run | None,
    peak_bytes: int | None,
) -> Figures:
    """Both are by the id of the stored request."""
    spent = Counter[TimePart]()
    gaps, waits = [], []
    for record in records.values():
        spent.update(record.time_spent.parts() if record.time_spent else {})
        times = [token.time_ns for token in record.tokens if token.time_ns]
        gaps += [max(b - a for a, b in zip(times, times[1:], strict=False))] if times[1:] else []  # noqa: RUF007
        waits += [record.first_token_ms] if record.first_token_ms else []
    # The engine never keeps an answer's last token, so that one is not held against it.
    again = (played[id].repeated - 1 - (one.prompt.cached or 0) for id, one in records.items())
    return Figures(
        total_ms=sum(record.duration_ms or 0 for record in records.values()),
        busy_ms=1000 * busy_seconds(map(span, records.values())),
        first_token_ms=fmean(waits) if waits else None,
        worst_stall_ms=max(gaps) / 1e6 if gaps else None,
        tokens_again=sum(max(count, 0) for count in again),
        output_tokens=sum(len(record.tokens) for record in records.values()),
        peak_bytes=peak_bytes,
        gpu_bytes=sum(one.bytes for one in run.buffers if one.device != HOST) or None
        if run
        else None,
        time_spent=dict(spent),
    )


def medians(rounds: list[Figures]) -> Figures:
    columns = {
        name: [value for one in rounds if (value := getattr(one, name)) is not None]
        for name in Figures.__struct_fields__
        if name != "time_spent"
    }
    parts = {part: median(one.time_spent.get(part, 0) for one in rounds) for part in TIME_PARTS}
    return Figures(
        **{name: round(median(values), 1) for name, values in columns.items() if values},
        time_spent={part: round(ms, 1) for part, ms in parts.items() if ms},
    )


def judge(
    baseline: list[float], candidate: list[float]
) -> tuple[Verdict, float, tuple[float, float]]:
    """Give the ratio of the times with its 99% interval, from three or more rounds of each."""
    logs = [math.log(after / before) for before, after in zip(baseline, candidate, strict=True)]
    margin = _T[min(len(logs) - 3, len(_T) - 1)] * stdev(logs) / math.sqrt(len(logs))
    low, ratio, high = (round(math.exp(fmean(logs) + step), 3) for step in (-margin, 0, margin))
    if low <= 1 <= high or abs(ratio - 1) < _LEAST_CHANGE:
        return "same", ratio, (low, high)
    return "faster" if ratio < 1 else "slower", ratio, (low, high)
