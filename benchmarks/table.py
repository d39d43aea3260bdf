"""What a benchmark reports, and how it is printed."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    measure: str
    samples: Sequence[float]  # One for each round; ratios are of a pair from the same round.
    unit: str = "×"
    at_most: float | None = None
    at_least: float | None = None
    detail: str = ""  # The absolute figures behind a ratio.

    def __str__(self) -> str:
        median = statistics.median(self.samples)
        target = ""
        if self.at_most is not None:
            target = f"≤ {self.at_most:g}: {self._verdict(median <= self.at_most, self.at_most)}"
        elif self.at_least is not None:
            target = f"≥ {self.at_least:g}: {self._verdict(median >= self.at_least, self.at_least)}"
        unit = self.unit if self.unit == "×" else f" {self.unit}"
        cells = self.measure, _figure(median) + unit, self._spread(), target, self.detail
        return f"| {' | '.join(cells)} |"

    def _interval(self) -> tuple[float, float]:
        """The median's 95% confidence interval. With few rounds it is their whole range."""
        ordered, count = sorted(self.samples), len(self.samples)
        outer = max(int(count - 1.96 * count**0.5) // 2 - 1, 0)
        return ordered[outer], ordered[-1 - outer]

    def _verdict(self, met: bool, target: float) -> str:
        low, high = self._interval()
        return ("met" if met else "MISSED") + ", within noise" * (low < target < high)

    def _spread(self) -> str:
        if len(self.samples) < 2:
            return ""
        low, high = map(_figure, self._interval())
        return f"{low} to {high} ({len(self.samples)})"


def _figure(value: float) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.{3 if abs(value) < 2 else 1 if abs(value) < 100 else 0}f}"


def print_table(rows: Iterable[Row]) -> None:
    print("| Measure | Median | 95% interval (rounds) | Target | Detail |")
    print("| --- | --- | --- | --- | --- |")
    for row in rows:
        print(row, flush=True)
