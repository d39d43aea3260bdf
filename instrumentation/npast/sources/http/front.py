"""The server that the relay forwards to: llama-server, its router, llama-swap or Ollama."""

import asyncio
from collections.abc import Iterable

from prometheus_client import Metric

from npast.sources.http.messages import Backend
from npast.sources.http.ollama.server import Ollama, ollama_version
from npast.sources.http.swapper import AskGuarded, Swapper
from npast.sources.http.upstream import Facts, Headers, Upstream

_FIRST_POLL_SECONDS, _SLOWEST_POLL_SECONDS = 0.2, 5


class Front:
    def __init__(self, backend: Backend, ask_guarded: AskGuarded) -> None:
        self.backend = backend
        self.upstream = Upstream(
            backend.url, backend.key, backend.prefix, cache_type=backend.cache_type
        )
        self.swapper = Swapper(self.upstream, ask_guarded)
        self.ollama: Ollama | None = None
        self.ollama_version: str | None = None  # Empty once it is known to be no Ollama.
        self._ask_guarded = ask_guarded

    def recognise(self, version: str | None) -> None:
        if version and not self.ollama:
            self.ollama = Ollama(self.upstream, version, self._ask_guarded)
        self.ollama_version = self.ollama_version or version

    def known(self, model: str | None) -> Facts:
        """The latest facts about a model, without asking."""
        return (self.swapper if self.swapper.found else self.upstream).known(model)

    async def identify(self) -> str | None:
        """Wait until it is up, and find out what it is. Gives its model, if it has just one."""
        pause = _FIRST_POLL_SECONDS
        while not (await self.upstream.fetch("/props", {})).is_up:
            await asyncio.sleep(pause)
            pause = min(pause * 1.1, _SLOWEST_POLL_SECONDS)
        if name := (await self.upstream.facts({})).name:
            self.recognise("")
            self.swapper.found = False
        else:
            self.recognise(await ollama_version(self.upstream))
            await self.swapper.identify({})
        return name

    async def metrics(self, scraper: Headers) -> Iterable[Metric]:
        if self.ollama:
            return []
        swapped = await self.swapper.identify(scraper)
        return await self.upstream.metrics(scraper, may_sleep=not swapped)
