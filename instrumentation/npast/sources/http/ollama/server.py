"""What npast asks of Ollama on its own account. No question may load a model."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from npast.native import gpu
from npast.protocol.loose import Json, mapping, mappings, natural, string
from npast.protocol.ollama.requests import full_name, load_key, unloads
from npast.record import Runtime
from npast.sources.http.upstream import Facts, Headers, Upstream

_RENDERS_SINCE = [0, 12, 11]  # An older one would take a question for a request, and answer it.


class Unanswered(Exception):
    """Ollama was not asked, or did not say."""


class Ollama:
    """`local` is whether it runs on this machine."""

    def __init__(self, upstream: Upstream, version: str, local: bool) -> None:
        self.version = version
        self.renders = list(map(int, re.findall(r"\d{1,9}", version)[:3])) >= _RENDERS_SINCE
        self.names: dict[str, str] = {}  # As Ollama spells those that it has had loaded.
        self._upstream = upstream
        self._local = local
        self._trained: dict[str, int | None] = {}
        self._open: Counter[str] = Counter()

    @contextmanager
    def serving(self, body: Json) -> Iterator[None]:
        key = load_key(body)
        self._open[key] += 1
        try:
            yield
        finally:
            self._open -= Counter([key])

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

    async def ask_model(
        self, path: str, body: Json, headers: Headers, n_ctx: int | None, status: int = 200
    ) -> Json:
        """Only while the model is loaded as `body` wants it, and nothing is about to end that."""
        facts = await self.loaded(body.get("model"), headers)
        stays = not unloads(body) and self._open.keys() <= {load_key(body)}
        if not (self.renders and facts.name and facts.runtime.n_ctx == n_ctx and stays):
            raise Unanswered
        quiet = {"stream": False, "logprobs": False, "top_logprobs": 0}
        return await self._upstream.ask(path, headers, body | quiet, status)
