"""The far end of the recorder's queue: analysis, redaction, and then each sink."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from msgspec.structs import replace

from npast.analysis.conversations.linker import Linker
from npast.analysis.conversations.memory import Archive
from npast.analysis.divergence import LastPrompts
from npast.analysis.findings import examine
from npast.analysis.findings.aborted import may_be_retried
from npast.analysis.findings.case import Case
from npast.pipeline import health
from npast.pipeline.messages import Due, Finished, Grew, Message, Replayed, Started
from npast.pipeline.pacing import breathe
from npast.pipeline.redact import redact, safe_part, shareable
from npast.pipeline.sink import Sink
from npast.protocol.chat import Dialogue
from npast.record import VECTOR_OPERATIONS, Generation, Token

_TOKENS_A_BREATH = 16
RETRY_SECONDS = 3  # The usual client libraries retry within two.


class Delivery:
    """For one thread."""

    def __init__(
        self,
        sinks: tuple[Sink, ...],
        content: bool,
        paced: bool,
        archive: Archive | None,
        later: Callable[[float, Message], None],
    ) -> None:
        """`later` queues a message after so many seconds."""
        self._sinks = sinks
        self._content = content
        self._pause = breathe if paced else lambda: None
        self._prompts = LastPrompts()
        self._linker = Linker(archive, self._pause)
        self._later = later
        self._held: dict[str, Case] = {}
        self._passed: dict[str, list[Token]] = {}  # As the sinks got them.

    def handle(self, messages: list[Message]) -> None:
        for message in messages:
            self._pause()
            with health.guard("pipeline"):
                sinks = self._sinks
                if message.generation.operation in VECTOR_OPERATIONS:
                    sinks = tuple(sink for sink in sinks if sink.takes_vectors)
                match message:
                    case Started(generation, dialogue):
                        self._linker.start(generation, dialogue)
                        self._start(self._running(generation), sinks)
                    case Grew(generation):
                        self._progress(self._running(generation), sinks)
                    case Finished(generation):
                        self._end(self._case(generation), sinks)
                    case Due(generation) if case := self._held.pop(generation.id, None):
                        case.setting.awaited_seconds = RETRY_SECONDS
                        self._conclude(case, sinks)
                    case Replayed(generation, analysed, sinks):
                        generation = shareable(generation)
                        self._start(generation, sinks)
                        if analysed:
                            self._finish(generation, sinks)
                        else:
                            self._linker.start(generation, Dialogue())
                            self._conclude(self._case(generation), sinks)

    def release(self) -> None:
        """Pass on all that is held back, once the queue's thread has ended."""
        while self._held:
            with health.guard("pipeline"):
                self._conclude(self._held.popitem()[1], self._sinks)

    def _running(self, generation: Generation) -> Generation:
        with health.guard("conversations"):
            generation = self._linker.running(generation)
        return generation

    def _case(self, generation: Generation) -> Case:
        with health.guard("findings"):
            divergence = generation.prompt.divergence or self._prompts.follow(generation)
            generation = replace(
                generation, prompt=replace(generation.prompt, divergence=divergence)
            )
        case = Case(generation, self._around_check)
        with health.guard("conversations"):
            self._linker.ended(case)
        return case

    def _end(self, case: Case, sinks: Sequence[Sink]) -> None:
        if may_be_retried(case) and not self._linker.retry_of(case.generation.id):
            self._held[case.generation.id] = case
            self._later(RETRY_SECONDS, Due(case.generation))
        else:
            self._conclude(case, sinks)

    def _conclude(self, case: Case, sinks: Sequence[Sink]) -> None:
        generation, chat = case.generation, case.setting.chat
        if not generation.findings and generation.operation not in VECTOR_OPERATIONS:
            with health.guard("findings"):
                if may_be_retried(case):
                    case.setting.retried_by = self._linker.retry_of(generation.id)
                generation = replace(generation, findings=examine(case))
        if chat and self._content:
            for sink in sinks:
                with health.guard(sink.name):
                    sink.chatted(generation, chat, case.setting.told)
        self._finish(generation, sinks)

    def _around_check(self) -> AbstractContextManager[None]:
        self._pause()
        return health.guard("findings")

    def _start(self, generation: Generation, sinks: Sequence[Sink]) -> None:
        self._passed[generation.id] = []
        view = self._view(generation, [])
        for sink in sinks:
            with health.guard(sink.name):
                sink.start(view)

    def _progress(self, generation: Generation, sinks: Sequence[Sink]) -> None:
        passed = self._passed[generation.id]
        tokens = self._visible(generation.tokens[len(passed) :])
        passed += tokens
        view = self._view(generation, passed)
        for sink in sinks:
            with health.guard(sink.name):
                sink.progress(view, tokens)

    def _finish(self, generation: Generation, sinks: Sequence[Sink]) -> None:
        self._progress(generation, sinks)
        passed = self._passed.pop(generation.id)
        # Over HTTP, the server's final counts settle the n_past of tokens that were passed on.
        if generation.capture == "http":
            passed = self._visible(generation.tokens)
        view = self._view(generation, passed)
        for sink in sinks:
            with health.guard(sink.name):
                sink.finish(view)

    def _visible(self, tokens: list[Token]) -> list[Token]:
        if self._content:
            return tokens
        redacted = []
        for start in range(0, len(tokens), _TOKENS_A_BREATH):
            self._pause()
            redacted += safe_part(tokens[start : start + _TOKENS_A_BREATH])
        return redacted

    def _view(self, generation: Generation, tokens: list[Token]) -> Generation:
        """`tokens` are already redacted, so that a stream pays only once for each."""
        if self._content:
            return generation
        return replace(redact(replace(generation, tokens=[])), tokens=tokens.copy())
