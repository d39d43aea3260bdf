"""A recent request for each part of the time, for alerts to link to.

An alert's message cannot read exemplars, and an id in a label would make a series of each request.
So the start of the id is a gauge's value.
"""

import re
import time
from typing import NamedTuple

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

_SHORT_ID = re.compile(r"[0-9a-f]{8}")
_HALF_LIFE_SECONDS = 30


class _Example(NamedTuple):
    short_id: int
    seconds: float
    when: float


class Examples:
    def __init__(self) -> None:
        self._held: dict[tuple[str, str], _Example] = {}

    def offer(self, model: str, part: str, id: str, seconds: float) -> None:
        """Keep the request that spent most on a part, counting older ones for less."""
        now, held = time.monotonic(), self._held.get((model, part))
        if held and seconds < held.seconds * 0.5 ** ((now - held.when) / _HALF_LIFE_SECONDS):
            return
        if digits := _SHORT_ID.match(id):
            self._held[model, part] = _Example(int(digits[0], 16), seconds, now)

    def collect(self) -> Metric:
        family = GaugeMetricFamily(
            "npast_time_spent_example",
            "In hexadecimal, the short id of a recent request that spent much on this part.",
            labels=["model", "part"],
        )
        for labels, example in list(self._held.items()):
            family.add_metric(labels, example.short_id)
        return family
