"""What a destination for records implements."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from npast.protocol.chat import Chat, Reply
from npast.record import Generation, Token


class SpanIds(NamedTuple):
    trace_id: str
    span_id: str
    parent_span_id: str | None
    sampled: bool
    trace_state: str = ""  # As in the `tracestate` header.
    is_applications: bool = False  # The span belongs to the application's tracer provider.


class Sink:
    """Gets `start` once, `progress` any number of times and `finish` once for each generation,
    all on the pipeline's thread. None of them may block: slow work belongs on a `Worker`.

    Each call has its own snapshot of the record, so key on the id. A sink may keep a snapshot,
    and never changes one. List a new sink in `npast/assembly.py`.
    """

    name = "sink"
    takes_vectors = True  # Embeddings and reranking, which come by the thousand.
    takes: tuple[type, ...] = ()  # The other types of record that it wants, besides generations.

    def attach(self, drain: Callable[[float | None], bool]) -> None:
        """`drain(timeout)` waits until the sinks were given all that has ended so far. It is for
        a sink that the application reads or flushes from a thread of its own."""

    def take(self, record: Any) -> None:
        """Gets each whole record of a type in `takes`, redacted as a generation would be."""

    def span_opened(self, generation: Generation, span: SpanIds) -> None:
        """Called just before `start`, if the generation has a span."""

    def start(self, generation: Generation) -> None:
        """The request arrived. Its prompt may not be known yet."""

    def progress(self, generation: Generation, tokens: Sequence[Token]) -> None:
        """Called several times a second with the new tokens, if any. Each is passed once."""

    def chatted(self, generation: Generation, chat: Chat, reply: Reply) -> None:
        """Gets a chat's messages and its reply, just before `finish`, if content is on."""

    def finish(self, generation: Generation) -> None:
        """The record is complete, findings included, and `progress` has had all its tokens."""

    def flush(self, timeout: float | None = None) -> bool:
        """Wait until what was passed so far can be seen on this machine. False if time ran out."""
        return True

    def close(self, timeout: float | None) -> None:
        """Deliver what is queued, waiting at most `timeout` seconds, and release resources."""


class Tracing(Protocol):
    """Where the recorder gets a generation's ids. Its methods run on the caller's thread."""

    def attach(self, drain: Callable[[float | None], bool]) -> None:
        """As `Sink.attach`."""

    def open_span(self, generation: Generation, headers: Mapping[str, str]) -> SpanIds | None:
        """Under the headers' `traceparent`, or else the current span. It reads no content."""

    def discard_span(self, generation_id: str) -> None:
        """The sinks will not get this generation after all."""

    def is_awaited(self, generation: Generation) -> bool:
        """Whether the application counts on this span having ended when its call returns."""

    def close(self, timeout: float | None) -> None:
        """Wait until the spans of the generations that the sinks have got are ended."""
