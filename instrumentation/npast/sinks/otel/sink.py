"""Export each finished generation's span, or hand it back if it is the application's."""

from collections import deque
from collections.abc import Callable

from opentelemetry.trace import TraceState

from npast.pipeline.options import SpanPrompt, messages_are_wanted
from npast.pipeline.redact import without_quotes_of_request
from npast.pipeline.sink import Sink, SpanIds
from npast.protocol.chat import Chat, Reply
from npast.record import Generation, Run
from npast.sinks.otel.attributes import Attributes
from npast.sinks.otel.chats import chat_attributes
from npast.sinks.otel.own_export import OwnExport
from npast.sinks.otel.span_tree import Budget

EndSpan = Callable[[Generation, Attributes], None]


class SpanSink(Sink):
    """`hand_back` ends a span of the application's provider. With `exports`, the others are sent
    as the `OTEL_*` variables say."""

    name = "spans"
    takes = (Run,)

    def __init__(
        self,
        hand_back: EndSpan,
        *,
        exports: bool = True,
        lossless: bool = False,
        prompt: SpanPrompt = "none",
    ) -> None:
        self._hand_back = hand_back
        self._extent = prompt
        self._with_messages = messages_are_wanted()
        self._export = OwnExport(Budget.from_env(), prompt, lossless) if exports else None
        self._chats: dict[str, Attributes] = {}
        self._spans: dict[str, SpanIds] = {}
        self._runs_sent: deque[str] = deque(maxlen=256)

    def take(self, record: Run) -> None:
        """A run is passed again whenever more is known, and gets one span."""
        if self._export and record.outcome != "running" and record.id not in self._runs_sent:
            self._runs_sent.append(record.id)
            self._export.finish(record, None, {})

    def span_opened(self, generation: Generation, span: SpanIds) -> None:
        self._spans[generation.id] = span

    def chatted(self, generation: Generation, chat: Chat, reply: Reply) -> None:
        if self._with_messages and generation.sampled:
            self._chats[generation.id] = chat_attributes(generation, chat, reply, self._extent)

    def finish(self, generation: Generation) -> None:
        if self._extent == "none":
            generation = without_quotes_of_request(generation)
        chat, span = self._chats.pop(generation.id, {}), self._spans.pop(generation.id, None)
        if span and span.is_applications:
            self._hand_back(generation, chat)
        elif span and self._export:
            self._export.finish(generation, TraceState.from_header([span.trace_state]), chat)

    def close(self, timeout: float | None) -> None:
        if self._export:
            self._export.close(timeout)
