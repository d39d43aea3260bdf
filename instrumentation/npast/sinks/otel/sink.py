"""Start each generation's span, and end it wherever spans go in this process."""

from opentelemetry import trace
from opentelemetry.trace import ProxyTracerProvider, Span, TracerProvider

from npast.pipeline.sink import Sink, SpanIds
from npast.record import Generation
from npast.sinks.otel import attributes
from npast.sinks.otel.application import ApplicationExport
from npast.sinks.otel.budget import Budget
from npast.sinks.otel.own import OwnExport

# Programs read a short call's span as soon as it returns. A long one's would keep them waiting.
_AWAITED_TOKENS = 256


class SpanSink(Sink):
    """Uses `provider`, else the global one from the moment it is set, else npast's own."""

    name = "spans"

    def __init__(self, provider: TracerProvider | None = None, lossless: bool = False) -> None:
        self._provider = provider
        self._budget = Budget.from_env()
        self._application: ApplicationExport | None = None
        self._own = None if self._application_export() else OwnExport(self._budget, lossless)
        self._spans: dict[str, tuple[Span, ApplicationExport | None]] = {}

    def open_span(self, generation: Generation) -> SpanIds | None:
        application = self._application_export()
        if not application and generation.trace_id and generation.span_id:
            # A stored generation is sent again under the ids and the decision that it had.
            ids = generation.trace_id, generation.span_id, generation.parent_span_id
            return SpanIds(*ids, generation.sampled is not False)
        export = application or self._own
        assert export is not None
        parent = trace.get_current_span().get_span_context()
        span = export.tracer.start_span(
            attributes.span_name(generation),
            kind=attributes.span_kind(generation),
            attributes=attributes.opening_attributes(generation),
            start_time=attributes.span_times(generation)[0],
        )
        self._spans[generation.id] = span, application
        context = span.get_span_context()
        if not context.is_valid or context == parent:
            return None
        return SpanIds(
            trace.format_trace_id(context.trace_id),
            trace.format_span_id(context.span_id),
            trace.format_span_id(parent.span_id) if parent.is_valid else None,
            context.trace_flags.sampled,
        )

    def discard_span(self, generation: Generation) -> None:
        self._spans.pop(generation.id, None)

    def is_awaited(self, generation: Generation) -> bool:
        return self._application is not None and len(generation.tokens) <= _AWAITED_TOKENS

    def finish(self, generation: Generation) -> None:
        span, application = self._spans.pop(generation.id, (None, None))
        if span is not None and application is not None:
            application.finish(generation, span)
        elif self._own is not None:
            self._own.finish(generation, span.get_span_context().trace_state if span else None)

    def close(self, timeout: float | None) -> None:
        for export in (self._application, self._own):
            if export is not None:
                export.close(timeout)

    def _application_export(self) -> ApplicationExport | None:
        if self._application is None:
            provider = self._provider or trace.get_tracer_provider()
            if not isinstance(provider, ProxyTracerProvider):
                self._application = ApplicationExport(provider, self._budget)
        return self._application
