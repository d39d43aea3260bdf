"""Build a recorder with the sinks that the options ask for."""

from opentelemetry.trace import TracerProvider
from prometheus_client import CollectorRegistry

from npast.pipeline.options import Options
from npast.pipeline.recorder import Recorder
from npast.pipeline.sink import Sink


def build_recorder(
    options: Options,
    registry: CollectorRegistry | None = None,
    tracer_provider: TracerProvider | None = None,
) -> Recorder:
    """Without a `registry` no metrics are kept."""
    from npast.sinks.otel import SpanSink

    spans = SpanSink(tracer_provider, lossless=options.lossless, prompt=options.span_prompt)
    sinks: list[Sink] = [spans]
    if registry is not None:
        from npast.sinks.metrics import MetricsSink

        sinks.append(MetricsSink(registry))
    archive = None
    if options.store is not None:
        from npast.store import StoreSink
        from npast.store.archive import StoredTurns

        # A file's generations continue nothing that was recorded live.
        archive = None if options.lossless else StoredTurns(options.store)

        sinks.append(
            StoreSink(options.store, options.store_mb, options.lossless, options.keep_seconds)
        )
    if options.console != "off":
        from npast.terminal import TerminalSink

        sinks.append(TerminalSink(options.console, lossless=options.lossless))
    return Recorder(
        sinks,
        tracing=spans,
        content=options.content,
        top_k=options.top_k,
        probs=options.probs,
        lossless=options.lossless,
        archive=archive,
    )
