"""Capture from the responses alone, having asked the server for probabilities."""

from functools import partial
from typing import Any

from npast.protocol.llama_server.answer import Answer
from npast.protocol.llama_server.chats import as_chat, has_media
from npast.protocol.llama_server.refused import CHARACTERS_A_TOKEN, START_ONLY, kept_tokens
from npast.protocol.llama_server.requests import Additions, operation
from npast.protocol.llama_server.tokens import HttpTokens
from npast.protocol.llama_server.updates import Update
from npast.protocol.loose import string
from npast.record import NO_PIECES, Pieces, spell
from npast.sources.http.exchange import Exchange, Request

_OTHER_PROMPT = (
    "The server counted {} prompt tokens, and its own routes gave {} for this request, so the "
    "prompt is shown as text and may differ from what the model read."
)
_MEDIA = "Its prompt holds images or audio, which have no tokens, so it is shown as text."


class HttpExchange(Exchange):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        top_k = request.recorder.top_k
        self.additions = Additions.wanted(self.route, self.body, top_k)
        self._tokens = [HttpTokens(answer, self.facts.pieces, top_k) for answer in self.answers]

    def _updated(self, index: int, update: Update, time_ns: int) -> None:
        answer = self.answers[index]
        if answer.begun:
            answer.generation.admitted_ns = answer.generation.admitted_ns or time_ns
        self._tokens[index].add(update, time_ns)

    async def _learn(self) -> None:
        # With content off the prompt is still needed: findings are made before it is removed.
        await super()._learn()
        prompts = self.prompts
        if operation(self.route) == "chat":
            chat = as_chat(self.route, self.body)
            rendered = await self._upstream.ask("/apply-template", self.headers, chat)
            prompts = [rendered.get("prompt")]
        for at, content in enumerate(prompts[: len(self.answers)]):
            tokens, text, notes = await self._recover(content)
            for answer in self.answers[at * self.per_prompt : (at + 1) * self.per_prompt]:
                answer.generation.prompt.tokens, answer.generation.prompt.text = tokens, text
                answer.generation.notes += notes

    async def _recover(self, content: Any) -> tuple[Pieces, str | None, list[str]]:
        """A prompt's tokens, or else its text, and a note if that is only its start."""
        kept = kept_tokens(self.facts.runtime.n_ctx)
        tokens, text = NO_PIECES, string(content)
        if self.route == "/infill":  # No route shows how the server joins its parts.
            parts = (self.body.get(name) for name in ("input_prefix", "prompt", "input_suffix"))
            before, typed, after = (string(part) or "" for part in parts)
            content, text = None, f"{before}{typed}…{after}"
        if text and len(text) > CHARACTERS_A_TOKEN * kept:
            return NO_PIECES, text[:kept], [START_ONLY]
        if has_media(self.body):
            return NO_PIECES, text, [_MEDIA]
        if content:
            known = self.facts.pieces
            tokens = await self._upstream.prompt_tokens(content, self.headers, self.model, known)
        if len(tokens) > kept and self.facts.runtime.n_ctx:
            return tokens[:kept], None, [START_ONLY]
        return tokens, None if tokens else text, []

    async def _complete(self) -> None:
        for answer, tokens in zip(self.answers, self._tokens, strict=True):
            await self._apart(answer, partial(_settle, answer, tokens))


def _settle(answer: Answer, tokens: HttpTokens) -> None:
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
    answer.infer_admission()
