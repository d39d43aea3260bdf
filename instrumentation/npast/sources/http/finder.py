"""Find a request's model through the server's own routes, and how long it waited for that."""

import asyncio
import time
from contextlib import suppress

from npast.record import Generation
from npast.sources.http.exchange import LOADED, Exchange, ModelFinder
from npast.sources.http.swapper import Swapper
from npast.sources.http.upstream import Facts, Upstream

_LOAD_POLL_SECONDS = 0.1


class LoadWatcher(ModelFinder):
    """No response says that its request waited for a model, so a router or swapper is watched."""

    def __init__(self, exchange: Exchange) -> None:
        super().__init__(exchange)
        self.server = self._front.upstream  # The one that has the model's own routes.
        self._loaded_ns: int | None = None  # When a model that it waited for was seen to be up.

    async def find(self) -> Facts:
        swapper, headers, model = self._front.swapper, self._request.headers, self._request.model
        if await swapper.identify(headers):
            await self._await_load(swapper)
            if server := swapper.server_of(model):
                self.server = server
                await server.facts(headers)
            return swapper.known(model)
        if self._front.upstream.router:
            await self._await_load(self._front.upstream)
        return await super().find()

    async def complete(self) -> None:
        for answer in self._exchange.answers:
            if self._loaded_ns and (answer.begun or self._exchange.ending[0] == "cancelled"):
                _add_load(answer.generation, self._loaded_ns)

    async def _await_load(self, loader: Swapper | Upstream) -> None:
        headers, model, closed = (
            self._request.headers,
            self._request.model,
            self._exchange.is_closed,
        )
        loaded = await loader.is_loaded(model, headers)
        if loaded is not False:
            return
        while loaded is False and not closed.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(closed.wait(), _LOAD_POLL_SECONDS)
            loaded = await loader.is_loaded(model, headers)
        self._loaded_ns = self._loaded_ns or self._exchange.epoch_ns + time.monotonic_ns()


def _add_load(generation: Generation, seen_ns: int) -> None:
    """The model was up when npast saw that it was, or when the engine is known to have begun."""
    first_ns = generation.tokens[0].time_ns if generation.tokens else None
    began_ns = generation.admitted_ns if generation.timings.prompt_ms is not None else first_ns
    ready_ns = min(seen_ns, began_ns or seen_ns, generation.end_ns or seen_ns)
    generation.admitted_ns = max(generation.admitted_ns or 0, ready_ns)
    generation.timings.load_ms = (ready_ns - (generation.start_ns or ready_ns)) / 1e6
    generation.notes.append(LOADED)
