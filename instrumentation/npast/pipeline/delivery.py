"""The far end of the recorder's queue: analysis, redaction, and then each sink."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

from msgspec.structs import replace

from npast.analysis.divergence import LastPrompts
from npast.analysis.findings import diagnose
from npast.pipeline import health
from npast.pipeline.messages import Finished, Grew, Message, Replayed, Started
from npast.pipeline.pacing import breathe
from npast.pipeline.redact import redact, safe_part, shareable
from npast.pipeline.sink import Sink
from npast.record import VECTOR_OPERATIONS, Generation, Token

_TOKENS_A_BREATH = 16


class Delivery:
    """For one thread."""

    def __init__(self, sinks: tuple[Sink, ...], content: bool, paced: bool) -> None:
        self._sinks = sinks
        self._content = content
        self._pause = breathe if paced else lambda: None
        self._prompts = LastPrompts()
        self._passed: dict[str, list[Token]] = {}  # As the sinks got them.

    def handle(self, messages: list[Message]) -> None:
        for message in messages:
            self._pause()
            with health.guard("pipeline"):
                sinks = self._sinks
                if message.generation.operation in VECTOR_OPERATIONS:
                    sinks = tuple(sink for sink in sinks if sink.takes_vectors)
                match message:
                    case Started(generation):
                        self._start(generation, sinks)
                    case Grew(generation):
                        self._progress(generation, sinks)
                    case Finished(generation):
                        self._finish(self._analysed(generation), sinks)
                    case Replayed(generation, analysed, sinks):
                        generation = shareable(generation)
                        self._start(generation, sinks)
                        self._finish(generation if analysed else self._analysed(generation), sinks)

    def _analysed(self, generation: Generation) -> Generation:
        if generation.operation in VECTOR_OPERATIONS:
            return generation
        with health.guard("findings"):
            divergence = generation.prompt.divergence or self._prompts.follow(generation)
            prompt = replace(generation.prompt, divergence=divergence)
            generation = replace(generation, prompt=prompt)
            findings = generation.findings or diagnose(generation, self._around_check)
            generation = replace(generation, findings=findings)
        return generation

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
