"""Processor time and memory of a real proxy and its sinks, at 10 times the size."""

import re
from collections.abc import Iterator
from pathlib import Path

from benchmarks.processor import seconds_when_idle, with_recorder
from benchmarks.rounds import Rounds
from benchmarks.streams import stream
from benchmarks.table import Row
from benchmarks.tracing import endpoint, full_server
from tests.support.fake_upstream import fake_upstream

# The fake upstream takes each character of a prompt for a token.
LOADS = {
    "tokens (4,000)": lambda times: {"streams": 1, "n_predict": 4000 * times},
    "prompt (25,000)": lambda times: {"streams": 1, "n_predict": 2, "prompt": "a" * 25_000 * times},
    "streams (32)": lambda times: {"streams": 32 * times, "n_predict": 100, "delay": 0.02},
}


def _cost(upstream: str, load: dict[str, object]) -> tuple[float, float]:
    """Milliseconds, and the megabytes by which a new process's peak passes its size at rest."""
    with full_server("proxy", upstream) as proxy:
        pids = with_recorder(proxy.process.pid)
        stream(proxy.url, 1, n_predict=2)
        seconds, resting = seconds_when_idle(*pids), _megabytes("VmRSS", pids)
        stream(proxy.url, **load)
        return (seconds_when_idle(*pids) - seconds) * 1000, _megabytes("VmHWM", pids) - resting


def _megabytes(field: str, pids: list[int]) -> float:
    texts = (Path(f"/proc/{pid}/status").read_text() for pid in pids)
    return sum(int(re.search(rf"{field}:\s+(\d+)", text)[1]) for text in texts) * 1024 / 1e6


def rows() -> Iterator[Row]:
    with endpoint(), fake_upstream() as upstream:
        for name, load in LOADS.items():
            times, memory = Rounds(usual=[], tenfold=[]), Rounds(usual=[], tenfold=[])
            for size, factor in [("usual", 1), ("tenfold", 10)] * 2:
                milliseconds, megabytes = _cost(upstream.url, load(factor))
                times[size].append(milliseconds)
                memory[size].append(megabytes)
            for what, rounds, unit in (("Time", times, "ms"), ("Memory", memory, "MB")):
                usual, tenfold = map(rounds.median, rounds)
                yield Row(
                    f"{what} at 10 times the {name}",
                    rounds.ratio("tenfold", "usual"),
                    at_most=12,
                    detail=f"{usual:,.0f} → {tenfold:,.0f} {unit}",
                )
