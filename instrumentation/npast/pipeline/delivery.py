"""The far end of the recorder's queue: analysis, redaction, and then each sink."""

from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from npast.analysis.conversations.memory import Archive
from npast.analysis.findings.case import Case
from npast.pipeline import health
from npast.pipeline.analyst import Analyst
from npast.pipeline.messages import (
    BodyRead,
    Due,
    Finished,
    Grew,
    PipelineMessage,
    Replayed,
    Started,
    Whole,
)
from npast.pipeline.redact import redact, safe_part, shareable
from npast.pipeline.sink import Sink
from npast.record import VECTOR_OPERATIONS, Generation, Run, Token

RETRY_SECONDS = 3  # The usual client libraries retry within two.


class Delivery:
    """Handles the queue's messages in order. It is not thread-safe."""

    def __init__(
        self,
        sinks: tuple[Sink, ...],
        content: bool,
        archive: Archive | None,
        later: Callable[[float, PipelineMessage], None],
    ) -> None:
        """`later` queues a message after so many seconds."""
        self._sinks = sinks
        self._content = content
        self._analyst = Analyst(archive)
        self._later = later
        self._held: dict[str, Case] = {}
        self._passed: dict[str, list[Token]] = {}  # The tokens that the sinks have got so far.

    def handle(self, messages: list[PipelineMessage]) -> None:
        for message in messages:
            with health.guard("pipeline"):
                self._handle(message)

    def release(self) -> None:
        """Pass on all that is held back, once the queue's thread has ended."""
        while self._held:
            with health.guard("pipeline"):
                self._conclude(self._held.popitem()[1], self._sinks)

    def _handle(self, message: PipelineMessage) -> None:
        if isinstance(message, Whole):
            self._route(*message)
            return
        sinks = self._sinks
        if message.generation.operation in VECTOR_OPERATIONS:
            sinks = tuple(sink for sink in sinks if sink.takes_vectors)
        if isinstance(message, Started | Replayed) and message.span:
            for sink in sinks:
                sink.span_opened(message.generation, message.span)
        match message:
            case Started(generation, caller, body):
                self._analyst.start(generation, caller)
                if body is not None:
                    self._analyst.read(generation, body)
                self._start(self._analyst.running(generation), sinks)
            case BodyRead(generation, body):
                self._analyst.read(generation, body)
            case Grew(generation):
                self._progress(self._analyst.running(generation), sinks)
            case Finished(generation, reply):
                self._end(self._analyst.ended(generation, reply), sinks)
            case Due(generation) if case := self._held.pop(generation.id, None):
                self._conclude(case, sinks, RETRY_SECONDS)
            case Replayed(generation, analysed, only):
                sinks = tuple(sink for sink in self._sinks if only in (None, sink.name))
                generation = shareable(generation)
                self._start(generation, sinks)
                if not analysed:
                    generation = self._analyst.whole(generation)
                self._finish(generation, sinks)

    def _route(self, record: Struct, only: str | None) -> None:
        if isinstance(record, Run):
            self._analyst.know(record)
        record = record if self._content else safe_part(record)
        sinks = [sink for sink in self._sinks if isinstance(record, sink.takes)]
        _each([sink for sink in sinks if only in (None, sink.name)], lambda sink: sink.take(record))

    def _end(self, case: Case, sinks: Sequence[Sink]) -> None:
        if self._analyst.awaits_retry(case):
            self._held[case.generation.id] = case
            self._later(RETRY_SECONDS, Due(case.generation))
        else:
            self._conclude(case, sinks)

    def _conclude(self, case: Case, sinks: Sequence[Sink], awaited_seconds: float = 0) -> None:
        generation, chat = self._analyst.conclude(case, awaited_seconds), case.request.chat
        if chat and self._content and not generation.redacted:
            _each(sinks, lambda sink: sink.chatted(generation, chat, case.request.reply))
        self._finish(generation, sinks)

    def _start(self, generation: Generation, sinks: Sequence[Sink]) -> None:
        self._passed[generation.id] = []
        view = self._view(generation, [])
        _each(sinks, lambda sink: sink.start(view))

    def _progress(self, generation: Generation, sinks: Sequence[Sink]) -> None:
        passed = self._passed[generation.id]
        tokens = self._visible(generation.tokens[len(passed) :])
        passed += tokens
        view = self._view(generation, passed)
        _each(sinks, lambda sink: sink.progress(view, tokens))

    def _finish(self, generation: Generation, sinks: Sequence[Sink]) -> None:
        self._progress(generation, sinks)
        passed = self._passed.pop(generation.id)
        # Over HTTP, the server's final counts settle the n_past of tokens that were passed on.
        if generation.capture == "http":
            passed = self._visible(generation.tokens)
        view = self._view(generation, passed)
        _each(sinks, lambda sink: sink.finish(view))

    def _visible(self, tokens: list[Token]) -> list[Token]:
        return tokens if self._content else safe_part(tokens)

    def _view(self, generation: Generation, tokens: list[Token]) -> Generation:
        """`tokens` are already redacted, so that a stream pays only once for each."""
        if self._content and not generation.redacted:  # A source may ask for that too.
            return generation
        return replace(redact(replace(generation, tokens=[])), tokens=tokens.copy())


def _each(sinks: Sequence[Sink], call: Callable[[Sink], None]) -> None:
    for sink in sinks:
        with health.guard(sink.name):
            call(sink)
