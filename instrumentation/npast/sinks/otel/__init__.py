"""One OpenTelemetry span for each generation, with an event for each token."""

from npast.sinks.otel.sink import SpanSink

__all__ = ["SpanSink"]
