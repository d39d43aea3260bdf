"""Engines that failed. They are counted by reason alone, so that every series can start at zero."""

from collections import Counter, deque
from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from npast.analysis.findings.runs.failures import FAILURE_REASONS
from npast.record import PastFailure, Run


class Failures:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._latest: dict[str, float] = {}
        self._counted: deque[str] = deque(maxlen=256)

    def add(self, record: Run | PastFailure) -> None:
        run = record.run if isinstance(record, PastFailure) else record
        found = [one.reason or "unknown" for one in run.findings if one.code == "engine_failed"]
        if not found or run.id in self._counted:  # A run is passed again as more is known.
            return
        self._counted.append(run.id)
        self._counts[found[0]] += record is run
        self._latest[found[0]] = max(self._latest.get(found[0], 0), (run.end_ns or 0) / 1e9)

    def collect(self) -> Iterator[Metric]:
        total = CounterMetricFamily("npast_engine_failures", "Runs that failed.", labels=["reason"])
        latest = GaugeMetricFamily(
            "npast_engine_failure_timestamp_seconds",
            "When a run of this command last failed, also before npast was restarted.",
            labels=["reason"],
        )
        for reason in FAILURE_REASONS:
            total.add_metric([reason], self._counts[reason])
            if seconds := self._latest.get(reason):
                latest.add_metric([reason], seconds)
        yield from (total, latest)
