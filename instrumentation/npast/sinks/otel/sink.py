"""Start each generation's span, and end it wherever spans go in this process."""

import threading
from collections.abc import Callable

from opentelemetry import trace
from opentelemetry.trace import ProxyTracerProvider, Span, TracerProvider

from npast.pipeline.options import SpanPrompt, messages_are_wanted
from npast.pipeline.redact import without_quotes_of_request
from npast.pipeline.sink import Sink, SpanIds
from npast.protocol.chat import Chat, Reply
from npast.record import Generation
from npast.sinks.otel import attributes
from npast.sinks.otel.application import ApplicationExport, is_short
from npast.sinks.otel.chats import chat_attributes
from npast.sinks.otel.own_export import OwnExport
from npast.sinks.otel.span_tree import Budget


class SpanSink(Sink):
    """Uses `provider`, else the global one from the moment it is set, else npast's own."""

    name = "spans"

    def __init__(
        self,
        provider: TracerProvider | None = None,
        lossless: bool = False,
        prompt: SpanPrompt = "none",
    ) -> None:
        self._extent = prompt
        self._lossless = lossless
        self._with_messages = messages_are_wanted()
        self._chats: dict[str, attributes.Attributes] = {}
        self._drain: Callable[[float | None], bool] = lambda _: True
        self._adopting = threading.Lock()
        self._provider = provider
        self._budget = Budget.from_env()
        self._application: ApplicationExport | None = None
        adopted = self._application_export()
        self._own = None if adopted else OwnExport(self._budget, prompt, lossless)
        self._spans: dict[str, tuple[Span, ApplicationExport | None]] = {}

    def attach(self, drain: Callable[[float | None], bool]) -> None:
        self._drain = drain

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
        if self._application is None:
            return False
        if not is_short(generation):
            self._application.hold_exit()
        return is_short(generation)

    def chatted(self, generation: Generation, chat: Chat, reply: Reply) -> None:
        if self._with_messages and generation.sampled:
            self._chats[generation.id] = chat_attributes(generation, chat, reply, self._extent)

    def finish(self, generation: Generation) -> None:
        if self._extent == "none":
            generation = without_quotes_of_request(generation)
        chat = self._chats.pop(generation.id, {})
        span, application = self._spans.pop(generation.id, (None, None))
        if span is not None and application is not None:
            application.finish(generation, span, chat)
        elif self._own is not None:
            self._own.finish(
                generation, span.get_span_context().trace_state if span else None, chat
            )

    def close(self, timeout: float | None) -> None:
        for export in (self._application, self._own):
            if export is not None:
                export.close(timeout)

    def _application_export(self) -> ApplicationExport | None:
        if self._application is None:
            provider = self._provider or trace.get_tracer_provider()
            if not isinstance(provider, ProxyTracerProvider):
                with self._adopting:
                    self._application = self._application or ApplicationExport(
                        provider,
                        self._budget,
                        self._extent,
                        self._lossless,
                        lambda timeout: self._drain(timeout),
                    )
        return self._application
