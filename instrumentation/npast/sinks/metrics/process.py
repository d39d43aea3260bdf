"""The series that belong to no model: lost telemetry, and the GPUs."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from npast.native import gpu
from npast.pipeline import health

_GPU = {
    "utilization_ratio": ("utilization", "Share of time that the GPU was busy."),
    "memory_used_bytes": ("memory_used", "GPU memory in use."),
    "memory_total_bytes": ("memory_total", "GPU memory installed."),
    "memory_others_bytes": ("memory_others", "GPU memory that other programs hold."),
    "power_watts": ("watts", "Power that the GPU draws."),
    "temperature_celsius": ("celsius", "Temperature of the GPU."),
}


def losses() -> Metric:
    family = CounterMetricFamily(
        "npast_telemetry_dropped", "Telemetry that was lost.", labels=["stage", "kind"]
    )
    counts = Counter(dict.fromkeys(health.EXPECTED_LOSSES, 0))
    counts.update(health.dropped())
    counts.update(health.dropped_elsewhere)
    for labels, count in counts.items():
        family.add_metric(labels, count)
    return family


def gpu_readings(server_pid: int) -> Iterator[Metric]:
    readings = gpu.read(server_pid)
    for name, (field, text) in _GPU.items():
        family = GaugeMetricFamily(f"npast_gpu_{name}", text, labels=["gpu", "name"])
        for reading in readings:
            if (value := getattr(reading, field)) is not None:
                family.add_metric([str(reading.index), reading.name], value)
        if family.samples:
            yield family
    throttled = GaugeMetricFamily(
        "npast_gpu_throttled",
        "1 while this lowers the GPU's clock.",
        labels=["gpu", "name", "reason"],
    )
    for reading in readings:
        for reason, applies in reading.throttled.items():
            throttled.add_metric([str(reading.index), reading.name, reason], int(applies))
    if throttled.samples:
        yield throttled
