"""Capture from the responses alone, having asked the server for probabilities."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Any

from npast.protocol.json_access import string
from npast.protocol.llama_server.answer import Answer
from npast.protocol.llama_server.chats import as_chat, has_media
from npast.protocol.llama_server.long_prompts import CHARACTERS_A_TOKEN, START_ONLY, kept_tokens
from npast.protocol.llama_server.requests import Additions, operation
from npast.protocol.llama_server.tokens import HttpTokens
from npast.protocol.llama_server.updates import Update
from npast.record import NO_PIECES, Generation, Pieces, spell
from npast.sources.http.exchange import LOADED, Exchange, Request
from npast.sources.http.swapper import Swapper
from npast.sources.http.upstream import Facts, Upstream

_OTHER_PROMPT = (
    "The server counted {} prompt tokens, and its own routes gave {} for this request, so the "
    "prompt is shown as text and may differ from what the model read."
)
_MEDIA = "Its prompt holds images or audio, which have no tokens, so it is shown as text."
_RESUMABLE = (
    "With X-Conversation-Id, the client may resume this stream at a byte of the server's own "
    "copy, so npast could not ask for probabilities. `npast run` has them."
)
_UNASKED = "To ask for its prompt's tokens might have made llama-swap load the model again."
_LOAD_POLL_SECONDS = 0.1


class HttpExchange(Exchange):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        top_k = request.recorder.top_k
        self._server = self._upstream  # The one that has the model's own routes.
        self._ended = asyncio.Event()
        self._loaded_ns: int | None = None  # When a model that it waited for was seen to be up.
        if self.headers.get("x-conversation-id") and self.facts.resumes is not False:
            self._note(_RESUMABLE)
        else:
            self.additions = Additions.wanted(self.route, self.body, request.recorder.n_probs)
        self._tokens = [HttpTokens(answer, self.facts.pieces, top_k) for answer in self.answers]

    def _updated(self, index: int, update: Update, time_ns: int) -> None:
        answer = self.answers[index]
        if answer.begun:
            answer.generation.admitted_ns = answer.generation.admitted_ns or time_ns
        self._tokens[index].add(update, time_ns)

    def _closed(self) -> None:
        self._ended.set()

    async def _ask_facts(self) -> Facts:
        swapper = self._request.swapper
        if await swapper.identify(self.headers):
            await self._await_load(swapper)
            if server := swapper.server_of(self.model):
                self._server = server
                await server.facts(self.headers)
            return swapper.known(self.model)
        if self._upstream.router:
            await self._await_load(self._upstream)
        return await super()._ask_facts()

    async def _await_load(self, loader: Swapper | Upstream) -> None:
        """No response says that its request waited for a model, so that is watched."""
        loaded = await loader.is_loaded(self.model, self.headers)
        if loaded is not False:
            return
        while loaded is False and not self._ended.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ended.wait(), _LOAD_POLL_SECONDS)
            loaded = await loader.is_loaded(self.model, self.headers)
        self._loaded_ns = self._loaded_ns or self._now_ns()

    async def _learn(self) -> None:
        # With content off the prompt is still needed: findings are made before it is removed.
        await super()._learn()
        prompts = self.prompts
        if operation(self.route) == "chat":
            chat = as_chat(self.route, self.body)
            rendered = await self._server.ask("/apply-template", self.headers, chat)
            prompts = [rendered.get("prompt")]
        for at, content in enumerate(prompts[: len(self.answers)]):
            tokens, text, notes = await self._recover(content)
            notes = notes or ([] if tokens or self._server.may_ask() else [_UNASKED])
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
            tokens = await self._server.prompt_tokens(content, self.headers, self.model, known)
        if len(tokens) > kept and self.facts.runtime.n_ctx:
            return tokens[:kept], None, [START_ONLY]
        return tokens, None if tokens else text, []

    async def _complete(self) -> None:
        for answer, tokens in zip(self.answers, self._tokens, strict=True):
            await self._apart(answer, partial(_settle, answer, tokens))
            if self._loaded_ns and (answer.begun or self.ending[0] == "cancelled"):
                _add_load(answer.generation, self._loaded_ns)


def _add_load(generation: Generation, seen_ns: int) -> None:
    """The model was up when npast saw that it was, or when the engine is known to have begun."""
    first_ns = generation.tokens[0].time_ns if generation.tokens else None
    began_ns = generation.admitted_ns if generation.timings.prompt_ms is not None else first_ns
    ready_ns = min(seen_ns, began_ns or seen_ns, generation.end_ns or seen_ns)
    generation.admitted_ns = max(generation.admitted_ns or 0, ready_ns)
    generation.timings.load_ms = (ready_ns - (generation.start_ns or ready_ns)) / 1e6
    generation.notes.append(LOADED)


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
