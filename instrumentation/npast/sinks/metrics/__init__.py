"""Prometheus metrics. They count every request, whatever the trace sampler decides."""

from npast.sinks.metrics.sink import MetricsSink

__all__ = ["MetricsSink"]
