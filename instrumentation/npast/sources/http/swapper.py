"""What npast asks of llama-swap on its own account. No question may make it load a model."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from urllib.parse import quote

from npast.protocol.json_access import mapping, mappings, string, strings
from npast.sources.http.client import Question, Response
from npast.sources.http.messages import GuardedQuestion
from npast.sources.http.upstream import Facts, Headers, Upstream

AskGuarded = Callable[[GuardedQuestion], Awaitable[Response | None]]


def model_prefix(id: str) -> str:
    """The path that leads to a model's own routes."""
    return f"/upstream/{quote(id, safe='')}"


class Swapper:
    """It stands for any server until `identify` has found out whether that is llama-swap."""

    def __init__(self, front: Upstream, ask_guarded: AskGuarded | None = None) -> None:
        self.found: bool | None = None
        self._front = front
        self._ask_guarded = ask_guarded
        self._ids: dict[str | None, str] = {}  # For each name that it has listed.
        self._servers: dict[str, Upstream] = {}
        self._ready: set[str] = set()  # The models that were loaded when it was last asked.
        self._asked_ns = 0

    async def identify(self, headers: Headers) -> bool:
        if self.found is None:
            response = await self._front.fetch("/running", headers)
            if response.is_up and response.status not in (401, 403):
                self.found = isinstance(response.json.get("running"), list)
        return bool(self.found)

    async def is_loaded(self, name: str | None, headers: Headers) -> bool | None:
        """`None` if it runs no model by that name."""
        if name not in self._ids:
            await self._read_names(headers)
        asked_ns = time.monotonic_ns()
        running = mappings((await self._front.ask("/running", headers)).get("running"))
        states = {id: entry.get("state") for entry in running if (id := string(entry.get("model")))}
        for id in states:  # Only here does it name a model that is unlisted.
            self._ids[id] = id
        ready = {id for id, state in states.items() if state == "ready"}
        self._ready, self._asked_ns = ready, asked_ns
        return self._ids[name] in ready if name in self._ids else None

    def server_of(self, name: str | None) -> Upstream | None:
        """A model's own routes. They go unasked whenever a question could cause a swap."""
        if (id := self._ids.get(name)) is None:
            return None
        if id not in self._servers:
            front, guard = self._front, partial(self._ask_if_loaded, id)
            prefix = front.prefix + model_prefix(id)
            self._servers[id] = Upstream(front.url, front.key, prefix, guard=guard)
        return self._servers[id]

    def known(self, name: str | None) -> Facts:
        server = self.server_of(name)
        return self.named(server.known(None) if server else Facts(), name)

    def named(self, facts: Facts, name: str | None) -> Facts:
        """Under the swapper's id for the model, since two may share a file."""
        return replace(facts, name=self._ids.get(name, facts.name))

    async def _ask_if_loaded(self, id: str, question: Question) -> Response | None:
        if id not in self._ready or self._ask_guarded is None:
            return None
        names = frozenset(name or "" for name, one in self._ids.items() if one in self._ready)
        return await self._ask_guarded(GuardedQuestion(question, names, self._asked_ns))

    async def _read_names(self, headers: Headers) -> None:
        for entry in mappings((await self._front.ask("/v1/models", headers)).get("data")):
            about = mapping(mapping(entry.get("meta")).get("llamaswap"))
            # The other types stand for some other model, or for one on another machine.
            if (id := string(entry.get("id"))) and about.get("type", "model") == "model":
                self._ids |= dict.fromkeys([id, *strings(about.get("aliases"))], id)
