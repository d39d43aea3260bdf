"""What npast asks of llama-swap on its own account. No question may make it load a model."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from urllib.parse import quote

from npast.protocol.json_access import mapping, mappings, string, strings
from npast.sources.http.upstream import Facts, Headers, Upstream

_QUESTION_SECONDS = 0.5


def model_prefix(id: str) -> str:
    """The path that leads to a model's own routes."""
    return f"/upstream/{quote(id, safe='')}"


class Swapper:
    """It stands for any server until `identify` has found out whether that is llama-swap."""

    def __init__(self, front: Upstream) -> None:
        self.found: bool | None = None
        self._front = front
        self._ids: dict[str | None, str] = {}  # For each name that it has listed.
        self._servers: dict[str, Upstream] = {}
        self._open: Counter[str | None] = Counter()  # Requests, by the name that they give.
        # The models that are loaded, as long as no open request is about to change that.
        self._settled: set[str] = set()

    async def identify(self, headers: Headers) -> bool:
        if self.found is None:
            response = await self._front.fetch("/running", headers)
            if response.is_up and response.status not in (401, 403):
                self.found = isinstance(response.json.get("running"), list)
        return bool(self.found)

    @asynccontextmanager
    async def serving(self, name: str | None) -> AsyncIterator[None]:
        """Around each request that npast passes on."""
        self._open[name] += 1
        try:
            if self._ids.get(name) not in self._settled:
                self._settled = set()
                await self._let_questions_end()
            yield
        finally:
            self._open -= Counter([name])

    async def _let_questions_end(self) -> None:
        """Before a swap. A question that the request overtook would swap the old model back in."""
        deadline = time.monotonic() + _QUESTION_SECONDS
        while any(server.open_questions for server in self._servers.values()):
            if time.monotonic() > deadline:  # By now it has arrived, and the swapper waits for it.
                return
            await asyncio.sleep(0.002)

    async def is_loaded(self, name: str | None, headers: Headers) -> bool | None:
        """`None` if it runs no model by that name."""
        if name not in self._ids:
            await self._read_names(headers)
        running = mappings((await self._front.ask("/running", headers)).get("running"))
        states = {id: entry.get("state") for entry in running if (id := string(entry.get("model")))}
        for id in states:  # Only here does it name a model that is unlisted.
            self._ids[id] = id
        ready = {id for id, state in states.items() if state == "ready"}
        self._settled = ready if all(self._ids.get(one) in ready for one in self._open) else set()
        return self._ids[name] in ready if name in self._ids else None

    def server_of(self, name: str | None) -> Upstream | None:
        """A model's own routes. They go unasked whenever a question could cause a swap."""
        if (id := self._ids.get(name)) is None:
            return None
        if id not in self._servers:
            server = self._front.beside(self._front.url, self._front.prefix + model_prefix(id))
            server.may_ask = lambda: id in self._settled
            self._servers[id] = server
        return self._servers[id]

    def known(self, name: str | None) -> Facts:
        server = self.server_of(name)
        return self.named(server.known(None) if server else Facts(), name)

    def named(self, facts: Facts, name: str | None) -> Facts:
        """Under the swapper's id for the model, since two may share a file."""
        return replace(facts, name=self._ids.get(name, facts.name))

    async def _read_names(self, headers: Headers) -> None:
        for entry in mappings((await self._front.ask("/v1/models", headers)).get("data")):
            about = mapping(mapping(entry.get("meta")).get("llamaswap"))
            # The other types stand for some other model, or for one on another machine.
            if (id := string(entry.get("id"))) and about.get("type", "model") == "model":
                self._ids |= dict.fromkeys([id, *strings(about.get("aliases"))], id)
