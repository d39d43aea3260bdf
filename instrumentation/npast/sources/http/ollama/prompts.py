"""Find what Ollama took out of a prompt. It tells nobody, but it will render a prompt on request,
with or without making it fit. Only the first needs its tokeniser, and neither touches its cache."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import msgspec

from npast.protocol.json_access import Json, mappings
from npast.protocol.llama_server.long_prompts import CHARACTERS_A_TOKEN, START_ONLY, kept_tokens
from npast.protocol.ollama.requests import as_native
from npast.protocol.ollama.routes import CHAT, GENERATE
from npast.protocol.routes import Route
from npast.record import Generation, Truncation
from npast.sources.http.ollama.server import Ollama, Unanswered
from npast.sources.http.upstream import Headers

_UNCHECKED = (
    "Ollama could not be asked for this prompt without the risk of loading a model, or did not "
    "answer, so whether it left out a part is not known."
)
_BRIMFUL = "The prompt fills the context. Whether Ollama cut a few tokens from it is not known."
_MARK = "npast-measures-this"
_ADDED_TOKENS = 8  # BOS and the like. Any other token takes a byte at least.
_AROUND_A_MESSAGE = 1024  # In tokens, with room for an image.
_NUM_KEEP = 4
_PARTS = 256  # How finely a cut is measured.
_NEARLY_FULL = 0.97
_LONG_CHARACTERS = 20_000  # Fewer are tokenised in no time.
_PATIENT_SECONDS, _MOST_SECONDS = 3, 60


class PromptCheck:
    """For a request that Ollama has taken."""

    def __init__(self, ollama: Ollama, generation: Generation, headers: Headers) -> None:
        self._ollama, self._generation, self._headers = ollama, generation, headers
        self._n_ctx, self._count = generation.runtime.n_ctx or 0, generation.prompt.count or 0
        self._patient_until = time.monotonic() + _PATIENT_SECONDS
        self._long = False

    async def run(self, route: Route, body: Json) -> None:
        try:
            if (native := as_native(route, body)) is None or not self._n_ctx:
                raise Unanswered
            self._path, self._body = (CHAT if route.operation == "chat" else GENERATE).name, native
            self._messages = mappings(self._body.get("messages"))
            async with asyncio.timeout(_MOST_SECONDS), self._ollama.checking:
                await self._check(exact=route.api == "native")
        except (Unanswered, TimeoutError):
            self._generation.notes.append(_UNCHECKED)

    async def _check(self, exact: bool) -> None:
        prompt, n_ctx = self._generation.prompt, self._n_ctx
        whole = kept = await self._render(self._path, self._body | {"truncate": False})
        self._long, loss = len(whole) > _LONG_CHARACTERS, Truncation(sent_characters=len(whole))
        may_lose = self._body.get("truncate") is not False
        may_lose = may_lose and len(whole.encode()) + _ADDED_TOKENS > n_ctx
        if may_lose and self._may_have_dropped():
            kept, loss.messages = await self._find_dropped(whole)
        if len(kept) < len(whole):
            loss.message_characters = len(whole) - len(kept)
            # Our translation of a request can be a little longer than Ollama's own.
            if not exact and (self._count or n_ctx) >= _NEARLY_FULL * n_ctx and loss.messages < 3:
                raise Unanswered
            prompt.loss = loss
        prompt.text = None if prompt.tokens else kept  # The tap may have seen it.
        if len(prompt.text or "") > CHARACTERS_A_TOKEN * kept_tokens(n_ctx):
            prompt.text = kept[: kept_tokens(n_ctx)]
            self._generation.notes.append(START_ONLY)
        if may_lose and self._has_count_of_cut() and (cut := await self._measure_cut(kept)):
            prompt.truncated, prompt.loss, loss.cut_characters = True, loss, cut

    def _has_count_of_cut(self) -> bool:
        """It cuts to the context's size. With llama-server it halves what follows `num_keep`."""
        if not self._ollama.starts_llama_server:
            return self._count >= self._n_ctx
        keep = self._generation.settings.n_keep
        keep = _NUM_KEEP if keep is None else keep if keep >= 0 else self._n_ctx
        return 0 <= self._count - (self._n_ctx - max((self._n_ctx - keep) // 2, 1)) <= 1

    def _may_have_dropped(self) -> bool:
        """It drops no message that it has room for. A template may put the tools inside one."""
        older = [message for message in self._messages[:-1] if message.get("role") != "system"]
        if not older:
            return False
        largest = max(map(_size, older)) + _size(self._body.get("tools")) + _AROUND_A_MESSAGE
        return not self._count or self._count + largest > self._n_ctx or self._has_count_of_cut()

    async def _find_dropped(self, whole: str) -> tuple[str, int]:
        """What was kept, and how many messages were not."""
        # Ollama tokenises all the rest for each that it drops, so begin where the last turn ended.
        model, last = self._generation.model or "", len(self._messages) - 1
        known = min(self._ollama.first_kept.get(model, 1), last) - 1
        kept = await self._fitted(self._path, self._from(known))
        if known and kept == await self._unfitted(known):
            known, kept = 0, await self._fitted(self._path, self._body)
        if len(kept) >= len(whole):
            return whole, 0

        async def is_short_enough(start: int) -> bool:
            return len(await self._unfitted(start)) <= len(kept)

        start = await _first(known + 1, last, is_short_enough)
        self._ollama.first_kept[model] = start
        return kept, sum(message.get("role") != "system" for message in self._messages[:start])

    def _from(self, start: int) -> Json:
        """Ollama keeps the system messages, and the others from some point on."""
        system = [message for message in self._messages[:start] if message.get("role") == "system"]
        return self._body | {"messages": system + self._messages[start:]}

    async def _measure_cut(self, text: str) -> int | None:
        """Ollama has no tokeniser to ask, but it drops a first message unless the second fits."""
        same = {name: self._body.get(name) for name in ("model", "options", "keep_alive", "shift")}

        async def rendered(end: str) -> str:
            messages = [{"role": "user", "content": content} for content in (_MARK, end)]
            return await self._fitted(CHAT.name, same | {"messages": messages})

        async def fits(parts: int) -> bool:
            return _MARK in await rendered(text[len(text) * parts // _PARTS :])

        if _MARK in text or _MARK not in (frame := await rendered("")):
            raise Unanswered
        over = 0 if await fits(0) else len(text) * await _first(1, _PARTS, fits) // _PARTS
        if self._count < _NEARLY_FULL * self._n_ctx:
            # A prompt that has this count and was not cut fits with room to spare.
            if not over:
                return None
            if len(frame.encode()) + self._count > self._n_ctx:
                raise Unanswered
        elif over <= 2 * len(frame) + len(text) // _PARTS:  # The frame's own tokens blur it.
            self._generation.notes.append(_BRIMFUL)
            return None
        fitting = min(len(text) - over + len(frame), len(text))
        return len(text) - fitting * self._count // self._n_ctx

    async def _unfitted(self, start: int) -> str:
        return await self._render(self._path, self._from(start) | {"truncate": False})

    async def _fitted(self, path: str, body: Json) -> str:
        if self._long:
            await self._ollama.lull(self._patient_until)
        return await self._render(path, body)

    async def _render(self, path: str, body: Json) -> str:
        return await self._ollama.render(path, body, self._headers, self._n_ctx)


def _size(value: object) -> int:
    return len(msgspec.json.encode(value))


async def _first(low: int, high: int, holds: Callable[[int], Awaitable[bool]]) -> int:
    """The first number for which it holds, given that it does from there on, and for `high`."""
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if await holds(middle) else (middle + 1, high)
    return low
