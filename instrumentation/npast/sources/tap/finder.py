"""Find which tapped process got a request, by the tag in its header. It may have to start first."""

import asyncio

from yarl import URL

from npast.protocol import frames
from npast.record import Generation
from npast.sources.http.exchange import LOADED, Exchange, ModelFinder
from npast.sources.http.upstream import Facts, Upstream
from npast.sources.tap.engines import TappedProcess
from npast.sources.tap.tap import Arrival, Tap

_LATE_SECONDS = 2
_SWAPPED = "It waited for a swap: another model was unloaded, and its own was loaded."


class TappedModel(ModelFinder):
    def __init__(self, exchange: Exchange, tap: Tap, tag: int) -> None:
        super().__init__(exchange)
        self.engine: TappedProcess | None = None
        self.listeners: list[Arrival] = []  # They hear of the request's arrival at its engine.
        self._tap, self._tag = tap, tag
        self._arrived_ns = self._request.sent_ns
        # Set once the engine that took the request is known, or cannot be found.
        self._found = asyncio.Event()
        self._others = [engine for engine in tap.engines if engine.reader.loaded and engine.ring]
        self._swapped = False
        tap.await_request(tag, self._arrived)

    async def find(self) -> Facts:
        """It asks the process itself. A swapper may not know, or may load a model to find out."""
        swapper, headers, model = self._front.swapper, self._request.headers, self._request.model
        await self._found.wait()
        facts = await self._ask_engine()
        if self._front.backend.may_swap and await swapper.identify(headers):
            await swapper.is_loaded(model, headers)  # It then knows the name.
            return swapper.named(facts, model)
        return facts

    @property
    def pid(self) -> int | None:
        return self.engine.pid if self.engine else None

    def closed(self) -> None:
        if self._exchange.ending[0] == "cancelled" and not self._tap.stopped:
            # The server may take it up all the same, and then its task must go to no other.
            asyncio.get_running_loop().call_later(_LATE_SECONDS, self._found.set)
        else:
            self._tap.forget(self._tag)
            self.listeners.clear()
            self._found.set()

    async def complete(self) -> None:
        for answer in self._exchange.answers:
            if self._exchange.ending[0] in ("ok", "cancelled") or answer.begun:
                self._add_load(answer.generation)

    def _arrived(self, engine: TappedProcess, frame: frames.Arrived) -> None:
        self.engine, self._arrived_ns = engine, frame.time_ns
        self._swapped = any(other is not engine and not other.alive for other in self._others)
        self._others = []
        if engine.upstream is None and frame.port:
            front = self._front.upstream
            own = URL.build(scheme="http", host=frame.host, port=frame.port)
            engine.upstream = front if frame.port == front.url.port else Upstream(own, front.key)
        self._found.set()
        while self.listeners:
            self.listeners.pop()(engine, frame)

    async def _ask_engine(self) -> Facts:
        front, headers, known = self._front, self._request.headers, self._exchange.facts
        if (engine := self.engine) is None:
            return known
        facts = await engine.upstream.facts(headers) if engine.upstream else Facts()
        if not facts.name and front.upstream.router:
            facts = await super().find()
        known = Facts() if front.swapper.found else known  # A swapper's has only a name.
        return next((found for found in (facts, known) if found.name), engine.facts)

    def _add_load(self, generation: Generation) -> None:
        """A router holds a request until the model is up. A sleeping server takes it at once."""
        loaded, sent_ns = self.engine and self.engine.reader.loaded, self._request.sent_ns
        if loaded and loaded.time_ns > sent_ns:
            generation.timings.load_ms = (max(loaded.time_ns, self._arrived_ns) - sent_ns) / 1e6
            generation.notes.append(_SWAPPED if self._swapped else LOADED)
