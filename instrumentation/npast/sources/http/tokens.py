"""Tokens from llama-server's response, which the relay has asked to list probabilities."""

from typing import Any

from npast.protocol.json_access import string
from npast.protocol.llama_server.answer import Answer
from npast.protocol.llama_server.chats import as_chat, has_media
from npast.protocol.llama_server.long_prompts import CHARACTERS_A_TOKEN, START_ONLY, kept_tokens
from npast.protocol.llama_server.tokens import HttpTokens
from npast.protocol.llama_server.updates import Update
from npast.record import NO_PIECES, Pieces, spell
from npast.sources.http.exchange import Exchange, TokenSource
from npast.sources.http.finder import LoadWatcher

_OTHER_PROMPT = (
    "The server counted {} prompt tokens, and its own routes gave {} for this request, so the "
    "prompt is shown as text and may differ from what the model read."
)
_MEDIA = "Its prompt holds images or audio, which have no tokens, so it is shown as text."
_UNASKED = "To ask for its prompt's tokens might have made llama-swap load the model again."


class ResponseTokens(TokenSource):
    def __init__(self, exchange: Exchange, finder: LoadWatcher) -> None:
        super().__init__(exchange)
        self._finder = finder
        pieces = finder.known().pieces
        self._tokens = [HttpTokens(answer, pieces, exchange.top_k) for answer in exchange.answers]

    def updated(self, index: int, update: Update, time_ns: int) -> None:
        answer = self._exchange.answers[index]
        if answer.begun:
            answer.generation.admitted_ns = answer.generation.admitted_ns or time_ns
        self._tokens[index].add(update, time_ns)

    async def learn(self) -> None:
        """With content off the prompt is still needed: findings are made before it is removed."""
        exchange, request, server = self._exchange, self._request, self._finder.server
        prompts, each, unasked = exchange.prompts, exchange.per_prompt, server.unasked
        if request.route.operation == "chat":
            chat = as_chat(request.route.name, request.body)
            prompts = [(await server.ask("/apply-template", request.headers, chat)).get("prompt")]
        for at, content in enumerate(prompts[: len(exchange.answers)]):
            tokens, text, notes = await self._recover(content)
            notes = notes or ([_UNASKED] if server.unasked > unasked and not tokens else [])
            for answer in exchange.answers[at * each : (at + 1) * each]:
                answer.generation.prompt.tokens, answer.generation.prompt.text = tokens, text
                answer.generation.notes += notes

    async def complete(self) -> None:
        for answer, tokens in zip(self._exchange.answers, self._tokens, strict=True):
            _settle(answer, tokens)

    async def _recover(self, content: Any) -> tuple[Pieces, str | None, list[str]]:
        """A prompt's tokens, or else its text, and a note if that is only its start."""
        request, facts = self._request, self._exchange.facts
        kept = kept_tokens(facts.runtime.n_ctx)
        tokens, text = NO_PIECES, string(content)
        if request.route.fills_in:  # No route shows how the server joins its parts.
            parts = (request.body.get(name) for name in ("input_prefix", "prompt", "input_suffix"))
            before, typed, after = (string(part) or "" for part in parts)
            content, text = None, f"{before}{typed}…{after}"
        if text and len(text) > CHARACTERS_A_TOKEN * kept:
            return NO_PIECES, text[:kept], [START_ONLY]
        if has_media(request.body):
            return NO_PIECES, text, [_MEDIA]
        if content:
            server, headers = self._finder.server, request.headers
            tokens = await server.prompt_tokens(content, headers, request.model, facts.pieces)
        if len(tokens) > kept and facts.runtime.n_ctx:
            return tokens[:kept], None, [START_ONLY]
        return tokens, None if tokens else text, []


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
