"""Measure several ways of doing a thing in turn, so that a drifting machine affects all alike."""

import statistics
from collections.abc import Callable, Mapping


class Rounds(dict[str, list[float]]):
    def ratio(self, name: str, beside: str) -> list[float]:
        return [a / b for a, b in zip(self[name], self[beside], strict=True)]

    def difference(self, name: str, beside: str) -> list[float]:
        return [a - b for a, b in zip(self[name], self[beside], strict=True)]

    def median(self, name: str) -> float:
        return statistics.median(self[name])


def alternate(ways: Mapping[str, Callable[[], float]], count: int, warm_up: bool = True) -> Rounds:
    """A first round warms up and is not kept. Every other one runs in reverse order."""
    rounds = Rounds({name: [] for name in ways})
    for number in range(0 if warm_up else 1, count + 1):
        for name in list(ways)[:: -1 if number % 2 else 1]:
            rounds[name] += [ways[name]()] * bool(number)
    return rounds


def percentile_99(values: list[float]) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[-1]
