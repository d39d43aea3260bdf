"""Capture from the responses alone, having asked the server for probabilities."""

import asyncio
from collections.abc import Mapping

from npast.pipeline.recorder import Recorder
from npast.protocol.llama_server.chats import as_chat
from npast.protocol.llama_server.requests import Additions, operation
from npast.protocol.llama_server.tokens import HttpTokens
from npast.protocol.llama_server.updates import Update
from npast.protocol.loose import Json, string
from npast.record import NO_PIECES, Pieces, spell
from npast.sources.http.exchange import Exchange
from npast.sources.http.upstream import Upstream

_OTHER_PROMPT = (
    "The server counted {} prompt tokens, and its own routes gave {} for this request, so the "
    "prompt is shown as text and may differ from what the model read."
)


class HttpExchange(Exchange):
    def __init__(
        self,
        recorder: Recorder,
        upstream: Upstream,
        route: str,
        body: Json,
        headers: Mapping[str, str],
    ) -> None:
        super().__init__(recorder, upstream, route, body, headers)
        self.additions = Additions.wanted(route, body, recorder.top_k)
        self._tokens = [HttpTokens(a, self.facts.pieces, recorder.top_k) for a in self.answers]

    def _updated(self, index: int, update: Update, time_ns: int) -> None:
        self._tokens[index].add(update, time_ns)

    async def _learn(self) -> None:
        # With content off the prompt is still needed: findings are made before it is removed.
        await asyncio.gather(super()._learn(), self._recover_prompts())

    async def _recover_prompts(self) -> None:
        prompts, upstream = self.prompts, self._upstream
        if self.route == "/infill":  # No route shows how the server joins its parts.
            parts = (self.body.get(name) for name in ("input_prefix", "prompt", "input_suffix"))
            before, typed, after = (string(part) or "" for part in parts)
            for answer in self.answers:
                answer.generation.prompt.text = f"{before}{typed}…{after}"
            return
        if operation(self.route) == "chat":
            chat = as_chat(self.route, self.body)
            prompts = [(await upstream.ask("/apply-template", self.headers, chat)).get("prompt")]
        for at, content in enumerate(prompts[: len(self.answers)]):
            pieces = await upstream.tokenize(content, self.headers, self.model) if content else []
            self.facts.pieces.update({p.id: p for p in pieces if p.id is not None and p.text})
            for answer in self.answers[at * self.per_prompt : (at + 1) * self.per_prompt]:
                answer.generation.prompt.tokens = Pieces.of(pieces)
                answer.generation.prompt.text = None if pieces else string(content)

    async def _complete(self) -> None:
        for answer, tokens in zip(self.answers, self._tokens, strict=True):
            generation, prompt = answer.generation, answer.generation.prompt
            recovered = prompt.tokens
            if prompt.count is None and answer.begun:
                prompt.count = len(recovered) or None
            elif prompt.count and prompt.count < (generation.runtime.n_ctx or 0) <= len(recovered):
                prompt.original_count = len(recovered)  # An older server cuts what does not fit.
                prompt.tokens, prompt.text = NO_PIECES, spell(recovered)
            elif recovered and prompt.count not in (None, len(recovered)):
                generation.notes.append(_OTHER_PROMPT.format(prompt.count, len(recovered)))
                prompt.tokens, prompt.text = NO_PIECES, spell(recovered)
            tokens.close(generation.end_ns)
            # The server does not say when it began, but it does say how long the prompt took.
            first_ns = generation.tokens[0].time_ns if generation.tokens else None
            if first_ns and generation.start_ns and generation.timings.prompt_ms is not None:
                began_ns = first_ns - int(generation.timings.prompt_ms * 1e6)
                generation.admitted_ns = max(began_ns, generation.start_ns)
