"""Build the sinks that the options ask for, in this process."""

from opentelemetry.trace import TracerProvider
from prometheus_client import CollectorRegistry

from npast.pipeline.options import Options
from npast.pipeline.pipeline import LocalPipeline
from npast.pipeline.recorder import Recorder
from npast.pipeline.sink import Sink
from npast.sinks.metrics.sink import MetricsSink
from npast.sinks.otel.opener import SpanOpener
from npast.sinks.otel.sink import EndSpan, SpanSink
from npast.store import StoreSink
from npast.store.archive import StoredTurns
from npast.terminal.sink import Output, TerminalSink


def build_recorder(
    options: Options,
    registry: CollectorRegistry | None = None,
    tracer_provider: TracerProvider | None = None,
) -> Recorder:
    """For a command that has no request to keep out of the way of, such as `import`."""
    opener = SpanOpener(tracer_provider, prompt=options.span_prompt, lossless=options.lossless)
    pipeline = build_pipeline(options, registry, opener.end_span, not opener.has_provider)
    return Recorder(pipeline, opener, options.top_k)


def build_pipeline(
    options: Options,
    registry: CollectorRegistry | None,
    hand_back: EndSpan,
    exports: bool,
    output: Output | None = None,
    server_pid: int | None = None,
) -> LocalPipeline:
    """Without a `registry` no metrics are kept. `SpanSink` explains the next two, and
    `MetricsSink` the last."""
    lossless, archive = options.lossless, None
    sinks: list[Sink] = [
        SpanSink(hand_back, exports=exports, lossless=lossless, prompt=options.span_prompt)
    ]
    if registry is not None:
        sinks.append(MetricsSink(registry, server_pid))
    if options.store is not None:
        # A file's generations continue nothing that was recorded live.
        archive = None if lossless else StoredTurns(options.store)
        sinks.append(StoreSink(options.store, options.store_mb, lossless, options.keep_seconds))
    if options.console != "off":
        sinks.append(TerminalSink(options.console, lossless, output))
    return LocalPipeline(sinks, content=options.content, lossless=lossless, archive=archive)
