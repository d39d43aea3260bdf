"""A request on its way to one of the tapped processes, which may first have to be started."""

import asyncio
import time
from contextlib import suppress

from yarl import URL

from npast.protocol import frames
from npast.record import Generation
from npast.sources.http.exchange import LOADED, Exchange, Request
from npast.sources.http.upstream import Facts
from npast.sources.tap.engines import Engine
from npast.sources.tap.tap import Tap

_LATE_SECONDS = 2
_SWAPPED = "It waited for a swap: another model was unloaded, and its own was loaded."


class Visit(Exchange):
    def __init__(self, tap: Tap, request: Request) -> None:
        self._tap = tap
        self._engine: Engine | None = None
        self._sent_ns = self._arrived_ns = time.monotonic_ns()
        self._found = asyncio.Event()  # Or never will be.
        self._others = [engine for engine in tap.engines if engine.reader.loaded and engine.alive]
        self._swapped = False
        super().__init__(request)
        self.tag = self._own_tag = tap.await_request(self._arrived)

    def additions_may_explain(self, status: int) -> bool:
        """llama-server passes over the header, so it is no cause if one has seen the request."""
        self._tap.poll()
        return self._engine is None and super().additions_may_explain(status)

    def _arrived(self, engine: Engine, frame: frames.Arrived) -> None:
        self._engine, self._arrived_ns = engine, frame.time_ns
        self._swapped = any(other is not engine and not other.alive for other in self._others)
        self._others = []
        if engine.upstream is None and frame.port:
            front = self._upstream
            own = URL.build(scheme="http", host=frame.host, port=frame.port)
            engine.upstream = front if frame.port == front.url.port else front.beside(own)
        self._found.set()

    async def _ask_facts(self) -> Facts:
        """Of the process itself. A swapper may not know, or may load a model to find out."""
        swapper = self._request.swapper
        await self._found.wait()
        facts = await self._ask_engine()
        if self._upstream.may_swap and await swapper.identify(self.headers):
            await swapper.is_loaded(self.model, self.headers)  # It then knows the name.
            return swapper.named(facts, self.model)
        return facts

    async def _ask_engine(self) -> Facts:
        if (engine := self._engine) is None:
            return self.facts
        facts = await engine.upstream.facts(self.headers) if engine.upstream else Facts()
        if not facts.name and self._upstream.router:
            facts = await self._upstream.facts(self.headers, self.model)
        known = Facts() if self._request.swapper.found else self.facts  # That has only a name.
        return next((found for found in (facts, known) if found.name), engine.facts)

    async def finish(self) -> None:
        self._tap.poll()
        try:
            if self.ending[0] == "cancelled" and not self._tap.stopped:
                # The server may take it up all the same, and then its task must go to no other.
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._found.wait(), _LATE_SECONDS)
            else:
                self._tap.forget(self._own_tag)
        finally:
            self._found.set()
            await super().finish()

    async def _complete(self) -> None:
        for answer in self.answers:
            if self.ending[0] in ("ok", "cancelled") or answer.begun:
                self._add_load(answer.generation)

    def _add_load(self, generation: Generation) -> None:
        """A router holds a request until the model is up. A sleeping server takes it at once."""
        loaded = self._engine and self._engine.reader.loaded
        if loaded and loaded.time_ns > self._sent_ns:
            ready_ns = max(loaded.time_ns, self._arrived_ns)
            generation.timings.load_ms = (ready_ns - self._sent_ns) / 1e6
            generation.notes.append(_SWAPPED if self._swapped else LOADED)
