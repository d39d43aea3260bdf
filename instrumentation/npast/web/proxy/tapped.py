"""The proxy for servers with the tap inside."""

import asyncio
from collections.abc import Mapping
from typing import Any

import click

from npast.protocol.llama_server.paths import VECTOR_ROUTES
from npast.sources.http.exchange import Exchange, Request
from npast.sources.http.ollama.server import why_untapped
from npast.sources.tap.exchange import TappedExchange, TappedVectors
from npast.sources.tap.ollama import TappedOllama
from npast.sources.tap.ring import COPY_REQUESTS, NoTap, Ring, open_rings, tap_environment
from npast.sources.tap.tap import Tap
from npast.web.proxy.app import Proxy

STATIC = "this program is static, or its libllama is not one that the tap knows"


def say_over_http(reason: str) -> None:
    click.echo(
        f"npast: capturing over HTTP, which hides some tokens: {reason}. See `npast doctor`.",
        err=True,
    )


def open_tap(top_k: int, swapped: bool) -> tuple[list[Ring], dict[str, str]]:
    """The rings, and the variables that put the tap into servers; or neither, having said why."""
    try:
        rings = open_rings()
    except NoTap as reason:
        say_over_http(str(reason))
        return [], {}
    return rings, tap_environment(rings, top_k) | (COPY_REQUESTS if swapped else {})


class TappedProxy(Proxy):
    def __init__(self, rings: list[Ring], *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self._tap = Tap(rings, self.recorder, say_over_http)

    def new_exchange(self, request: Request) -> Exchange:
        tap, upstream = self._tap, self.upstream
        if ollama := self.recogniser.ollama:
            tap.keeps_unclaimed = False
            if not tap.given_up and request.route not in VECTOR_ROUTES:
                return TappedOllama(tap, ollama, request)
            return super().new_exchange(request)
        # A swapper starts its first server only when it is asked for a model.
        may_come = upstream.may_swap and not upstream.known(None).name
        if tap.given_up or not (may_come or tap.attached):
            return super().new_exchange(request)
        if (model := str(request.model)) in tap.unseen_models:
            exchange = super().new_exchange(request)
            exchange.tag = tap.watch_for(model)
            return exchange
        return (TappedVectors if request.route in VECTOR_ROUTES else TappedExchange)(tap, request)

    def follows(self, headers: Mapping[str, str]) -> bool:
        """A rescoring's step is not recorded, but must claim its token, or that is a stray."""
        return self._tap.keeps_unclaimed or super().follows(headers)

    def engine_ended(self) -> None:
        self._tap.stopped = True

    async def attend(self) -> None:
        try:
            await asyncio.gather(self._check_engine(), self._tap.keep_polling())
        finally:
            self._tap.poll()  # For what no request waits on.

    async def _check_engine(self) -> None:
        await super().attend()
        is_server = self.upstream.router or self.upstream.known(None).name
        if ollama := self.recogniser.ollama:
            if reason := why_untapped(ollama.version):
                self._tap.give_up(reason)
        elif (is_server or not self.upstream.may_swap) and not self._tap.attached:
            self._tap.give_up(STATIC)
