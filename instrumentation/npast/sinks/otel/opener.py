"""Open each generation's span, in the process that handles its request."""

import threading
from collections.abc import Callable, Mapping

from opentelemetry import context, propagate, trace
from opentelemetry.sdk import trace as sdk
from opentelemetry.trace import ProxyTracerProvider, Span, TracerProvider

from npast.pipeline.options import SpanPrompt
from npast.pipeline.sink import SpanIds
from npast.record import Generation
from npast.sinks.otel import attributes
from npast.sinks.otel.application import ApplicationExport, is_short
from npast.sinks.otel.span_tree import Budget


class SpanOpener:
    """Uses `provider`, else the global one from the moment it is set, else a sampler of its own.

    A span of the application's provider stays here until `end_span`. Of any other, only the ids
    are needed. Without `adopts`, the global provider is ignored.
    """

    def __init__(
        self,
        provider: TracerProvider | None = None,
        *,
        prompt: SpanPrompt = "none",
        lossless: bool = False,
        adopts: bool = True,
    ) -> None:
        self._provider = provider
        self._prompt = prompt
        self._lossless = lossless
        self._adopts = adopts
        self._drain: Callable[[float | None], bool] = lambda _: True
        self._adopting = threading.Lock()
        self._application: ApplicationExport | None = None
        self._spans: dict[str, Span] = {}
        self._tracer = sdk.TracerProvider(shutdown_on_exit=False).get_tracer("npast")

    @property
    def has_provider(self) -> bool:
        """Whether all spans from now on are the application's."""
        return self._application_export() is not None

    def attach(self, drain: Callable[[float | None], bool]) -> None:
        self._drain = drain

    def open_span(self, generation: Generation, headers: Mapping[str, str]) -> SpanIds | None:
        application = self._application_export()
        if not application and generation.trace_id and generation.span_id:
            # A stored generation is sent again under the ids and the decision that it had.
            ids = generation.trace_id, generation.span_id, generation.parent_span_id
            return SpanIds(*ids, generation.sampled is not False)
        token = context.attach(propagate.extract(headers, context.get_current()))
        try:
            parent = trace.get_current_span().get_span_context()
            span = (application.tracer if application else self._tracer).start_span(
                attributes.span_name(generation),
                kind=attributes.span_kind(generation),
                attributes=attributes.opening_attributes(generation),
                start_time=attributes.span_times(generation)[0],
            )
        finally:
            context.detach(token)
        opened = span.get_span_context()
        if not opened.is_valid or opened == parent:
            return None
        if application:
            self._spans[generation.id] = span
        return SpanIds(
            trace.format_trace_id(opened.trace_id),
            trace.format_span_id(opened.span_id),
            trace.format_span_id(parent.span_id) if parent.is_valid else None,
            opened.trace_flags.sampled,
            opened.trace_state.to_header(),
            is_applications=application is not None,
        )

    def end_span(self, generation: Generation, chat: attributes.Attributes) -> None:
        """End a span of the application's provider, with the finished generation's events."""
        if self._application and (span := self._spans.pop(generation.id, None)):
            self._application.finish(generation, span, chat)

    def discard_span(self, generation_id: str) -> None:
        self._spans.pop(generation_id, None)

    def discard_all(self) -> None:
        self._spans = {}

    def is_awaited(self, generation: Generation) -> bool:
        if self._application is None:
            return False
        if not is_short(generation):
            self._application.hold_exit()
        return is_short(generation)

    def close(self, timeout: float | None) -> None:
        if self._application:
            self._application.close(timeout)

    def _application_export(self) -> ApplicationExport | None:
        if self._application is None and self._adopts:
            provider = self._provider or trace.get_tracer_provider()
            if not isinstance(provider, ProxyTracerProvider):
                with self._adopting:
                    self._application = self._application or ApplicationExport(
                        provider,
                        Budget.from_env(),
                        self._prompt,
                        self._lossless,
                        lambda timeout: self._drain(timeout),
                    )
        return self._application
