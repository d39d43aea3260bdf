"""What npast asks of Ollama on its own account. No question may load a model, or run one."""

import asyncio
import re
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from npast.native import gpu
from npast.protocol.json_access import Json, mapping, mappings, natural, string
from npast.protocol.ollama.requests import full_name, load_key, unloads
from npast.record import Runtime
from npast.sources.http.upstream import Facts, Headers, Upstream

_RENDERS_SINCE = [0, 12, 11]  # An older one would take a question for a request, and answer it.
_STARTS_LLAMA_SERVER_SINCE = [0, 30]
_LULL_SECONDS = 0.5


def _numbers(version: str) -> list[int]:
    return list(map(int, re.findall(r"\d{1,9}", version)[:3]))


def why_untapped(version: str) -> str | None:
    if _numbers(version) < _STARTS_LLAMA_SERVER_SINCE:
        return f"Ollama {version} has its engine linked in"
    return None


class Unanswered(Exception):
    """Ollama was not asked, or did not say."""


class Ollama:
    """`local` is whether it runs on this machine."""

    def __init__(self, upstream: Upstream, version: str, local: bool) -> None:
        self.version = version
        self.renders = _numbers(version) >= _RENDERS_SINCE
        self.starts_llama_server = why_untapped(version) is None
        self.names: dict[str, str] = {}  # As Ollama spells those that it has had loaded.
        self.first_kept: dict[str, int] = {}  # For each model, in the last chat that did not fit.
        self.checking = asyncio.Lock()  # One prompt at a time, in the order of the answers.
        self._upstream = upstream
        self._local = local
        self._trained: dict[str, int | None] = {}
        self._open: Counter[str] = Counter()
        self._stirred = 0.0  # When a request last came or went.

    @asynccontextmanager
    async def serving(self, body: Json) -> AsyncIterator[None]:
        key = load_key(body)
        self._open[key] += 1
        self._stirred = time.monotonic()
        try:
            yield
        finally:
            self._open -= Counter([key])
            self._stirred = time.monotonic()

    async def lull(self, at_latest: float) -> None:
        """An agent's next turn follows an answer at once, and must have the tokeniser first."""
        while (now := time.monotonic()) < at_latest:
            if now >= (quiet := self._stirred + _LULL_SECONDS):
                return
            await asyncio.sleep(min(quiet, at_latest) - now)

    async def loaded(self, model: object, headers: Headers) -> Facts:
        """Without a name if the model is not loaded."""
        for entry in mappings((await self._upstream.ask("/api/ps", headers)).get("models")):
            if (name := string(entry.get("name"))) and full_name(name) == full_name(model):
                self.names[full_name(name)] = name
                runtime = Runtime(version=self.version, gpus=gpu.names() if self._local else ())
                runtime.n_ctx = natural(entry.get("context_length")) or None
                runtime.gpu_layers = 0 if entry.get("size_vram") == 0 else None
                runtime.n_ctx_train = await self._trained_for(name, entry.get("digest"), headers)
                return Facts(name, runtime)
        return Facts()

    async def _trained_for(self, name: str, digest: object, headers: Headers) -> int | None:
        if (key := str(digest)) not in self._trained:
            shown = await self._upstream.ask("/api/show", headers, {"model": name})
            info = mapping(shown.get("model_info"))
            size = info.get(f"{info.get('general.architecture')}.context_length")
            self._trained[key] = natural(size) or None
        return self._trained[key]

    async def render(self, path: str, body: Json, headers: Headers, n_ctx: int | None) -> str:
        """Only while the model is loaded as `body` wants it, and nothing is about to end that."""
        facts = await self.loaded(body.get("model"), headers)
        stays = not unloads(body) and self._open.keys() <= {load_key(body)}
        if not (self.renders and facts.name and facts.runtime.n_ctx == n_ctx and stays):
            raise Unanswered
        # Its `keep_alive` would replace that of a later request.
        quiet = {"stream": False, "logprobs": False, "top_logprobs": 0, "keep_alive": None}
        said = await self._upstream.ask(path, headers, body | quiet | {"_debug_render_only": True})
        if (text := string(mapping(said.get("_debug_info")).get("rendered_template"))) is None:
            raise Unanswered
        return text
