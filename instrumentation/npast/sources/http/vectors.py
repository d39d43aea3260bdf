"""Embeddings and reranking: a prompt is read, and nothing is sampled."""

import re

from npast.protocol.json_access import Json
from npast.protocol.llama_server.answer import Answer
from npast.protocol.llama_server.paths import VECTOR_ROUTES
from npast.record import Generation
from npast.sources.http.exchange import Exchange

# The count stands before or after megabytes of numbers, which are not worth parsing.
_COUNT = re.compile(rb'[{,]"(?:prompt_tokens|prompt_eval_count)":(\d{1,9})[,}]')
_END_BYTES = 1024


class VectorExchange(Exchange):
    async def passed_whole(self, data: bytes) -> bytes:
        if found := _COUNT.search(data[:_END_BYTES]) or _COUNT.search(data[-_END_BYTES:]):
            self.answers[0].generation.prompt.count = int(found[1])
        return data

    def _shape(self, body: Json) -> tuple[list[object], int]:
        return [None], 1

    def _describe(self, generation: Generation, settings: bool = True) -> None:
        super()._describe(generation, settings=False)

    def _answer(self) -> Answer:
        answer = super()._answer()
        answer.generation.operation = VECTOR_ROUTES[self.route]
        return answer
