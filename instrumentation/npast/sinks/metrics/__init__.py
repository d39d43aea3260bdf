"""Prometheus metrics. They count every request, whatever the trace sampler decides."""
