"""The proxy for a server with the tap inside: requests go unchanged, and tokens come from there."""

import asyncio
import time
from array import array
from collections.abc import Mapping
from functools import partial
from typing import Any

import click

from npast.pipeline import health
from npast.protocol.loose import Json, natural
from npast.record import Generation
from npast.sources.http.exchange import Exchange
from npast.sources.tap import filling
from npast.sources.tap.matching import Seeker
from npast.sources.tap.reader import TapReader
from npast.sources.tap.ring import Ring, why_no_tap
from npast.web.proxy.app import Proxy

_POLL_SECONDS = 0.1


def say_over_http(reason: str) -> None:
    click.echo(f"npast: capturing over HTTP, which hides some tokens: {reason}", err=True)


def open_tap(top_k: int) -> tuple[Ring | None, dict[str, str]]:
    """The ring, and the variables that put the tap into a server; or neither, having said why."""
    if reason := why_no_tap():
        say_over_http(reason)
        return None, {}
    ring = Ring()
    return ring, ring.environment(top_k)


class TappedProxy(Proxy):
    def __init__(self, ring: Ring, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.reader = TapReader()
        self._ring = ring
        self._usable = True

    def new_exchange(self, route: str, body: Json, headers: Mapping[str, str]) -> Exchange:
        if self._usable and self._ring.attached:
            return _TappedExchange(self, route, body, headers)
        return super().new_exchange(route, body, headers)

    async def attend(self) -> None:
        await asyncio.gather(self._check_engine(), self._keep_polling())

    async def _check_engine(self) -> None:
        await super().attend()
        if self.upstream.router:
            self.give_up("a router runs its models in other processes")
        elif not self._ring.attached:
            self.give_up("this program is static, or its libllama is not one that the tap knows")

    async def _keep_polling(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            self.poll()

    def poll(self) -> None:
        with health.guard("tap"):
            self.reader.read(self._ring.take(), time.time_ns())
            self.reader.settle(time.time_ns(), bool(self.engine_stopped))

    def give_up(self, reason: str) -> None:
        if self._usable:
            self._usable = False
            say_over_http(reason)


class _TappedExchange(Exchange):
    def __init__(
        self, proxy: TappedProxy, route: str, body: Json, headers: Mapping[str, str]
    ) -> None:
        self._proxy = proxy
        super().__init__(proxy.recorder, proxy.upstream, route, body, headers)
        # A prompt of ids is never tokenised.
        prompts = {
            hash(array("i", ids).tobytes())
            for ids in self.prompts
            if isinstance(ids, list) and all(natural(id) is not None for id in ids)
        }
        self.port_listener = partial(proxy.reader.listen, prompts=prompts)
        self._seekers = [Seeker(answer, time.time_ns(), prompts) for answer in self.answers]
        self._done = [asyncio.Event() for _ in self._seekers]
        for seeker, done in zip(self._seekers, self._done, strict=True):
            proxy.reader.expect(seeker, done.set)

    def _describe(self, generation: Generation, settings: bool = True) -> None:
        super()._describe(generation, settings)
        generation.capture, generation.prob_kind = "engine", "raw"
        filling.describe(generation, self._proxy.reader.runs.model)

    async def _complete(self) -> None:
        for seeker in self._seekers:
            seeker.ended_ns = seeker.answer.generation.end_ns
            if self.ending[0] == "rejected":
                seeker.answer.error = seeker.answer.error or self.ending[1]
        self._proxy.poll()
        for done in self._done:
            await done.wait()
        model = self._proxy.reader.runs.model
        for answer in self.answers:
            filling.describe(answer.generation, model)
        if model is None and any(answer.count for answer in self.answers):
            self._proxy.give_up("this build samples in a way that the tap does not know")
