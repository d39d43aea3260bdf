"""One traced request to Ollama."""

import asyncio
from functools import partial
from typing import Any

from msgspec.structs import replace

from npast.pipeline import health
from npast.protocol.json_access import Json, decode, mapping
from npast.protocol.llama_server.answer import Answer
from npast.protocol.llama_server.updates import Update
from npast.protocol.ollama import requests, responses
from npast.protocol.ollama.requests import OllamaAdditions
from npast.record import Generation, Runtime
from npast.sources.http.exchange import Exchange, Request
from npast.sources.http.ollama.prompts import PromptCheck
from npast.sources.http.ollama.server import Ollama
from npast.sources.http.upstream import Facts
from npast.sources.http.vectors import VectorExchange


class _ToOllama(Exchange):
    def __init__(self, ollama: Ollama, request: Request) -> None:
        self._ollama = ollama
        self._answered = asyncio.Event()  # Only then is its model loaded, as it asked.
        super().__init__(request)

    def admit(self) -> None:
        """Ollama does not say how many requests it runs at once."""

    @property
    def _taken(self) -> bool:
        return self.answers[0].begun or self.ending[0] == "ok"

    async def _ask_facts(self) -> Facts:
        await self._answered.wait()
        if not self._taken:
            return self.facts
        facts = await self._ollama.loaded(self.model, self.headers)
        # It has been unloaded, or runs elsewhere. Ollama took the name, so it is fit for a label.
        name = requests.full_name(self.model)
        return facts if facts.name else Facts(name, Runtime(version=self._ollama.version))

    def _closed(self) -> None:
        self._answered.set()

    def _describe(self, generation: Generation, settings: bool = True) -> None:
        generation.engine, generation.runtime = "ollama", replace(self.facts.runtime)
        generation.model = self.facts.name or self._ollama.names.get(requests.full_name(self.model))

    def _shape(self, body: Json) -> tuple[list[Any], int]:
        return [None], 1


class OllamaVectors(_ToOllama, VectorExchange):
    pass


class OllamaExchange(_ToOllama):
    additions: OllamaAdditions

    def __init__(self, ollama: Ollama, request: Request) -> None:
        super().__init__(ollama, request)
        self.additions = OllamaAdditions.wanted(self.route, self.body, self._recorder.n_probs)

    def passed(self, events: bytes) -> bytes:
        if requests.is_native(self.route):
            return b"".join(self._passed(line, decode(line)) for line in events.splitlines(True))
        return super().passed(events).replace(b"data: \n\n", b"")

    def _passed(self, data: bytes, part: Any, failure: bool = False) -> bytes:
        with health.guard("proxy"):
            if isinstance(part, dict):
                self._read(part)
                return self.additions.stripped(data, part) if self.additions else data
        return data

    def _read_updates(self, part: Any) -> list[Update]:
        if load_ms := responses.milliseconds(mapping(part).get("load_duration")):
            self.answers[0].generation.timings.load_ms = load_ms
        return responses.read_ollama(part)

    def _updated(self, index: int, update: Update, time_ns: int) -> None:
        responses.add_tokens(self.answers[0], update, self._recorder.top_k, time_ns)
        self._note_begun()

    def _note_begun(self) -> None:
        # Not from here for a whole response, which may be read on another thread.
        if self.answers[0].begun and self.answers[0].generation.settings.stream:
            self._answered.set()

    def _answer(self) -> Answer:
        answer = super()._answer()
        answer.generation.operation = requests.ROUTES[self.route]
        answer.generation.settings = requests.settings_of(self.route, self.body)
        return answer

    async def _complete_tokens(self) -> None:
        answer = self.answers[0]
        await self._apart(answer, partial(responses.complete_tokens, answer))
        answer.infer_admission()
        answer.explain_ending()

    async def _complete(self) -> None:
        answer = self.answers[0]
        await self._complete_tokens()
        if answer.generation.finish_reason == "stop" and "arguments" in answer.texts_by_kind:
            answer.generation.finish_reason = "tool_calls"
        if answer.begun:
            await PromptCheck(self._ollama, answer.generation, self.headers).run(
                self.route, self.body
            )
