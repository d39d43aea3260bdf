"""Find what Ollama took out of a prompt. It tells nobody, but it will render a prompt on request,
with or without making it fit."""

from collections.abc import Awaitable, Callable

from npast.protocol.llama_server.refused import CHARACTERS_A_TOKEN, START_ONLY, kept_tokens
from npast.protocol.loose import Json, mapping, mappings, string
from npast.protocol.ollama.requests import as_native, is_native
from npast.record import Generation, Loss
from npast.sources.http.ollama.server import Ollama, Unanswered
from npast.sources.http.upstream import Headers

_UNCHECKED = (
    "Ollama could not be asked for this prompt without the risk of loading a model, or did not "
    "answer, so whether it left out a part is not known."
)
_MARK = "npast-measures-this"
_ADDED_TOKENS = 8  # BOS and the like. Any other token takes a byte at least.
_PARTS = 256  # How finely a cut is measured.
_NEARLY_FULL = 0.97


class PromptCheck:
    """For a request that Ollama has taken."""

    def __init__(self, ollama: Ollama, generation: Generation, headers: Headers) -> None:
        self._ollama, self._generation, self._headers = ollama, generation, headers
        self._n_ctx = generation.runtime.n_ctx

    async def run(self, route: str, body: Json) -> None:
        try:
            if not (native := as_native(route, body)) or not self._n_ctx:
                raise Unanswered
            self._path, self._body = native
            await self._check(self._n_ctx, exact=is_native(route))
        except Unanswered:
            self._generation.notes.append(_UNCHECKED)

    async def _check(self, n_ctx: int, exact: bool) -> None:
        prompt, messages = self._generation.prompt, mappings(self._body.get("messages"))
        whole = kept = await self._render(truncate=False)
        may_lose = self._body.get("truncate") is not False
        if may_lose and len(messages) > 1 and len(whole.encode()) + _ADDED_TOKENS > n_ctx:
            kept = await self._render()
        loss = Loss(sent_characters=len(whole))
        if len(kept) < len(whole):
            loss.messages = await self._count_dropped(messages, kept)
            loss.message_characters = len(whole) - len(kept)
            # Our translation of a request can be a little longer than Ollama's own.
            if not exact and (prompt.count or n_ctx) >= _NEARLY_FULL * n_ctx and loss.messages < 3:
                raise Unanswered
            prompt.loss = loss
        prompt.text = kept
        if len(kept) > CHARACTERS_A_TOKEN * kept_tokens(n_ctx):
            prompt.text = kept[: kept_tokens(n_ctx)]
            self._generation.notes.append(START_ONLY)
        if may_lose and (prompt.count or 0) >= n_ctx - 1 and await self._is_refused_whole(kept):
            prompt.truncated, prompt.loss = True, loss
            loss.cut_characters = await self._measure_cut(kept)

    async def _count_dropped(self, messages: list[Json], kept: str) -> int:
        """Ollama keeps the system messages, and the others from some point on."""

        async def is_short_enough(start: int) -> bool:
            rest = [m for at, m in enumerate(messages) if at >= start or m.get("role") == "system"]
            return len(await self._render(truncate=False, messages=rest)) <= len(kept)

        start = await _first(1, len(messages) - 1, is_short_enough)
        return sum(message.get("role") != "system" for message in messages[:start])

    async def _is_refused_whole(self, text: str) -> bool:
        """A prompt that fills the context may just fit. Then this costs one cached token."""
        options = mapping(self._body.get("options")) | {"num_predict": 1}
        body = self._plain(prompt=text, raw=True, truncate=False, options=options)
        said = await self._ollama.ask_model("/api/generate", body, self._headers, self._n_ctx, 400)
        return "context" in str(said.get("error"))

    async def _measure_cut(self, text: str) -> int | None:
        """Ollama has no tokeniser to ask, but it drops a first message unless the second fits."""

        async def rendered(end: str) -> str:
            messages = [{"role": "user", "content": content} for content in (_MARK, end)]
            return await self._rendered("/api/chat", self._plain(messages=messages))

        async def fits(parts: int) -> bool:
            return _MARK in await rendered(text[len(text) * parts // _PARTS :])

        if _MARK in text or _MARK not in (frame := await rendered("")):
            return None
        cut = len(text) * await _first(0, _PARTS, fits) // _PARTS - len(frame)
        return cut if cut > len(frame) else None  # Or the frame's own tokens blur it.

    def _plain(self, **fields: object) -> Json:
        return {name: self._body.get(name) for name in ("model", "options", "keep_alive")} | fields

    async def _render(self, **changes: object) -> str:
        return await self._rendered(self._path, self._body | changes)

    async def _rendered(self, path: str, body: Json) -> str:
        body = body | {"_debug_render_only": True}
        said = await self._ollama.ask_model(path, body, self._headers, self._n_ctx)
        if (text := string(mapping(said.get("_debug_info")).get("rendered_template"))) is None:
            raise Unanswered
        return text


async def _first(low: int, high: int, holds: Callable[[int], Awaitable[bool]]) -> int:
    """The first number for which it holds, given that it does from there on, and for `high`."""
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if await holds(middle) else (middle + 1, high)
    return low
